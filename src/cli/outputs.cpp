// Keeps every command from writing over what it reads.
#include <filesystem>
#include <set>
#include "cli/parser.h"

#include "core/error.h"
#include "io/file.h"
#include "io/hub.h"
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

void refuse_if_input(const FileArgument& output, const FileArgument& input) {
  const std::string& text = input.text;
  const bool is_model = input.flag == "MODEL" || input.flag == "--model";
  // It may be "FILE", "NAME=FILE" or "FILE=STRENGTH".
  std::vector<fs::path> paths{text, text.substr(text.find('=') + 1), text.substr(0, text.rfind('='))};
  if (is_model) paths = {io::find_model(text).value_or(text == kDemo ? demo_folder() : paths.front())};
  const bool may_be_part = !kResultExtensions.contains(fs::canonical(output.text).extension());
  for (const fs::path& path : paths) {
    const bool is_input = is_same_file(path, output.text);
    if (!is_input && !(may_be_part && holds(path, output.text, is_model ? kModelDepth : 0))) continue;
    throw Error("{} {} would overwrite {}the input {} {}; write to another file", output.flag, output.text,
                is_input ? "" : "a file of ", input.flag, text);
  }
}

}  // namespace

void refuse_inputs_as_outputs(const std::vector<FileArgument>& inputs, const std::vector<FileArgument>& outputs) {
  std::set<fs::path> seen;
  for (const FileArgument& output : outputs) {
    if (output.text.empty()) continue;
    std::error_code unreadable;  // Writing then fails, and says why.
    if (!seen.insert(fs::weakly_canonical(fs::absolute(output.text), unreadable) / "").second && !unreadable) {
      throw Error("{} {} names another output of this command too; expected two files", output.flag, output.text);
    }
    if (!fs::is_regular_file(output.text, unreadable)) continue;
    for (const FileArgument& input : inputs) refuse_if_input(output, input);
    io::mark_as_output(output.text);
  }
}

}  // namespace tachy::cli
