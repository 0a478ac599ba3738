#include "io/hub.h"

#include <algorithm>
#include <cctype>
#include <cstdlib>
#include <fstream>

#include "core/error.h"
#include "io/tensors/safetensors.h"

namespace tachy::io {
namespace {

namespace fs = std::filesystem;

struct ModelId {
  std::string owner;
  std::string model;
  std::string revision = "main";
};

// Such a word cannot lead out of a folder, and needs no quotes in a shell.
bool is_word(const std::string& text) {
  const auto allowed = [](unsigned char c) { return std::isalnum(c) != 0 || c == '-' || c == '_' || c == '.'; };
  return !text.empty() && text.size() <= 96 && text[0] != '.' && text[0] != '-' && std::ranges::all_of(text, allowed);
}

std::optional<ModelId> parse_id(const std::string& name) {
  const size_t slash = name.find('/');
  if (slash == std::string::npos) return std::nullopt;
  const size_t at = name.find('@', slash);
  ModelId id{name.substr(0, slash), name.substr(slash + 1, at - slash - 1)};
  if (at != std::string::npos) id.revision = name.substr(at + 1);
  return is_word(id.owner) && is_word(id.model) && is_word(id.revision) ? std::optional(id) : std::nullopt;
}

fs::path cache_folder() {
  const fs::path home = path_from_environment("XDG_CACHE_HOME", "~/.cache") / "huggingface";
  const fs::path hub = path_from_environment("HF_HOME", home) / "hub";
  return path_from_environment("HF_HUB_CACHE", path_from_environment("HUGGINGFACE_HUB_CACHE", hub));
}

}  // namespace

fs::path path_from_environment(const char* variable, const std::string& otherwise) {
  const char* value = std::getenv(variable);
  std::string path = value != nullptr && *value != '\0' ? value : otherwise;
  if (const char* home = std::getenv("HOME"); home != nullptr && path.starts_with("~/")) path.replace(0, 1, home);
  return path;
}

std::optional<fs::path> find_model(const std::string& name) {
  std::error_code unreadable;
  if (fs::is_directory(name, unreadable)) return name;
  const std::optional<ModelId> id = parse_id(name);
  if (!id) return std::nullopt;
  const fs::path repository = cache_folder() / fmt::format("models--{}--{}", id->owner, id->model);
  std::string commit = id->revision;  // Unless it is a branch or a tag, which has a file that names its commit.
  std::ifstream(repository / "refs" / id->revision) >> commit;
  const fs::path snapshot = repository / "snapshots" / commit;
  return is_word(commit) && fs::is_directory(snapshot, unreadable) ? std::optional(snapshot) : std::nullopt;
}

fs::path require_model(const std::string& name) {
  if (const auto folder = find_model(name)) return *folder;
  const std::optional<ModelId> id = parse_id(name);
  if (!id) throw Error("{} is not a folder; expected a checkpoint folder on this machine, or a hub id", name);
  throw Error("{} is not a folder, nor a model in the hub's cache at {}. If it is a hub id, run `hf download {}/{}{}`",
              name, cache_folder().string(), id->owner, id->model,
              id->revision == "main" ? "" : " --revision " + id->revision);
}

fs::path require_weights(const std::string& name) {
  if (name.ends_with(".pth") || name.ends_with(".pt")) {
    throw Error("{} is a PyTorch pickle; convert it to safetensors, as docs/guides/vision.md shows", name);
  }
  std::error_code unreadable;
  const bool is_file = name.ends_with(".safetensors") || fs::is_regular_file(name, unreadable);
  return is_file ? fs::path(name) : find_weights(require_model(name));
}

}  // namespace tachy::io
