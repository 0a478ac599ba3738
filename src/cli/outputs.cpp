#include "cli/outputs.h"

#include <CLI/App.hpp>
#include <filesystem>
#include <set>

#include "core/error.h"
#include "io/file.h"
#include "io/hub.h"
#include "runtime/source.h"

namespace tachy::cli {
namespace {

namespace fs = std::filesystem;
using Names = std::set<std::string>;

const Names kOutputFlags{"--out", "--plot", "--trace"};
// Results are often sorted into folders named after these, as in `--precision fp8 --out fp8/calibration.json`.
const Names kSettingFlags{"--device", "--domain", "--kernels", "--precision", "--prompt", "--size", "--system"};
const Names kModelFlags{"MODEL", "--model"};
// No checkpoint, recording or video is made of these, so a result that is kept beside one may be written again.
const Names kResultExtensions{".html", ".npy", ".svg"};
// Below a model's folder: params/ or assets/OWNER/ROBOT/, in a training step's folder. Links may form a loop.
constexpr int kModelDepth = 4;

// Any argument but an output, a setting or a number, so that a new flag is safe without being listed.
bool may_name_an_input(const CLI::Option& option) {
  const std::string type = option.get_type_name();
  const bool is_number = type.starts_with("INT") || type.starts_with("UINT") || type.starts_with("FLOAT");
  return !is_number && !kOutputFlags.contains(option.get_name()) && !kSettingFlags.contains(option.get_name());
}

bool is_same_file(const fs::path& one, const fs::path& other) {
  std::error_code absent;
  return fs::equivalent(one, other, absent);
}

// By the file and not by its path, since a folder of the hub's cache holds only links.
bool holds(const fs::path& folder, const fs::path& file, int depth) {
  std::error_code unreadable;
  for (const fs::path& entry : fs::directory_iterator(folder, unreadable)) {
    if (is_same_file(entry, file) || (depth > 0 && holds(entry, file, depth - 1))) return true;
  }
  return false;
}

// What an argument may name, as "FILE", "NAME=FILE" or "FILE=STRENGTH", or as a model.
std::vector<fs::path> paths_in(const std::string& text, bool is_model) {
  std::vector<fs::path> paths{text, text.substr(text.find('=') + 1), text.substr(0, text.rfind('='))};
  if (const auto folder = is_model ? io::find_model(text) : std::nullopt) {
    paths = {*folder};
  } else if (is_model && text == kDemo) {
    paths = {demo_folder()};
  }
  return paths;
}

void refuse_if_input(const std::string& flag, const fs::path& output, const CLI::Option& input) {
  const bool is_model = kModelFlags.contains(input.get_name());
  const bool may_be_part = !kResultExtensions.contains(fs::canonical(output).extension());
  for (const std::string& text : input.results()) {
    for (const fs::path& path : paths_in(text, is_model)) {
      const bool is_input = is_same_file(path, output);
      if (!is_input && !(may_be_part && holds(path, output, is_model ? kModelDepth : 0))) continue;
      throw Error("{} {} would overwrite {}the input {} {}; write to another file", flag, output.string(),
                  is_input ? "" : "a file of ", input.get_name(), text);
    }
  }
}

}  // namespace

void refuse_inputs_as_outputs(const CLI::App& command) {
  const auto is_output = [](const CLI::Option* option) { return kOutputFlags.contains(option->get_name()); };
  std::set<fs::path> outputs;
  for (const CLI::Option* option : command.get_options(is_output)) {
    const fs::path output = option->empty() ? option->get_default_str() : option->results().back();
    if (output.empty()) continue;
    std::error_code unreadable;  // Writing then fails, and says why.
    if (!outputs.insert(fs::weakly_canonical(fs::absolute(output), unreadable)).second && !unreadable) {
      throw Error("{} {} names another output of this command too; expected two files", option->get_name(),
                  output.string());
    }
    if (!fs::is_regular_file(output, unreadable)) continue;
    for (const CLI::Option* other : command.get_options()) {
      if (may_name_an_input(*other)) refuse_if_input(option->get_name(), output, *other);
    }
    io::mark_as_output(output);
  }
}

}  // namespace tachy::cli
