#include "cli/outputs.h"

#include <CLI/App.hpp>
#include <filesystem>
#include <set>

#include "core/error.h"
#include "io/file.h"
#include "registry/registry.h"

namespace tachy::cli {
namespace {

namespace fs = std::filesystem;

// No checkpoint, recording or video is made of these, so a result that is kept beside one may be written again.
const std::set<std::string> kResultExtensions{".html", ".npy", ".svg"};
// Below a model's folder: params/ or assets/OWNER/ROBOT/, in a training step's folder. Links may form a loop.
constexpr int kModelDepth = 4;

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

struct Input {
  std::string flag;
  std::string text;
  fs::path path;
  int depth = 0;  // Of the folders below it that count too.
};

std::vector<Input> inputs_of(const OptionTable& table, const Invocation& call) {
  std::vector<Input> inputs;
  if (call.source) inputs.push_back({"MODEL", call.source->name, call.source->path, kModelDepth});
  for (const Option& option : table) {
    if (option.kind != Option::Kind::path && option.kind != Option::Kind::data) continue;
    const std::string flag = option.spellings().front();
    for (const std::string& text : call.options.texts(option)) {
      if (option.name == "model") inputs.push_back({flag, text, find_source(text).path, kModelDepth});
      // It may be "FILE", "NAME=FILE" or "FILE=STRENGTH".
      for (const std::string& path : {text, text.substr(text.find('=') + 1), text.substr(0, text.rfind('='))}) {
        inputs.push_back({flag, text, path});
      }
    }
  }
  return inputs;
}

}  // namespace

void refuse_inputs_as_outputs(const OptionTable& table, const Invocation& call) {
  std::set<fs::path> outputs;
  for (const Option& option : table) {
    const fs::path output = option.kind == Option::Kind::output ? call.options.text(option).value_or("") : "";
    if (output.empty()) continue;
    const std::string flag = option.spellings().front();
    std::error_code unreadable;  // Writing then fails, and says why.
    if (!outputs.insert(fs::weakly_canonical(fs::absolute(output), unreadable)).second && !unreadable) {
      throw Error("{} {} names another output of this command too; expected two files", flag, output.string());
    }
    if (!fs::is_regular_file(output, unreadable)) continue;
    const bool may_be_part = !kResultExtensions.contains(fs::canonical(output).extension());
    for (const Input& input : inputs_of(table, call)) {
      const bool is_input = is_same_file(input.path, output);
      if (!is_input && !(may_be_part && holds(input.path, output, input.depth))) continue;
      throw Error("{} {} would overwrite {}the input {} {}; write to another file", flag, output.string(),
                  is_input ? "" : "a file of ", input.flag, input.text);
    }
    io::mark_as_output(output);
  }
}

}  // namespace tachy::cli
