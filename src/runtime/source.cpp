#include "runtime/source.h"

#include <dlfcn.h>
#include <link.h>

#include "io/hub.h"
#include "io/json.h"
#include "runtime/model_kind.h"
#include "tasks/policy/formats/lerobot.h"
#include "tasks/policy/formats/openpi.h"
#include "tasks/policy/formats/tokenizer_source.h"

namespace tachy {
namespace {

namespace fs = std::filesystem;

bool is_lerobots(const fs::path& folder) {
  return fs::exists(folder / "policy_preprocessor.json") ||
         (fs::exists(folder / "config.json") && io::Json::read(folder / "config.json").find("type"));
}

PolicySpec read_folder(const fs::path& folder, const std::optional<std::string>& robot) {
  if (is_lerobots(folder)) return read_lerobot_folder(folder, robot);
  const fs::path raw = folder / "pretrained_model";
  const fs::path averaged = folder / "pretrained_model_ema";
  if (is_lerobots(raw) && fs::is_directory(averaged)) {
    throw Error(
        "{} holds two policies: {} has the raw weights, and {} their moving average, which training evaluated. Name "
        "the one to run",
        folder.string(), raw.string(), averaged.string());
  }
  for (const fs::path& saved : {raw, averaged}) {
    if (is_lerobots(saved)) return read_lerobot_folder(saved, robot);
  }
  refuse_other_kinds(folder, ModelKind::other);
  if (fs::exists(folder / "model.safetensors") || fs::exists(folder / "model.safetensors.index.json")) {
    return read_openpi_folder(folder, robot);
  }
  if (fs::exists(folder / "params/_METADATA") || fs::exists(folder / "_METADATA")) {
    throw Error(
        "{} is an Orbax checkpoint, which only the Python package converts. Install it with its `orbax` extra; then "
        "use its `tachy` command or `tachy.load`, or pass this program the folder that `tachy.orbax.convert` returns",
        folder.string());
  }
  throw Error(
      "{} has neither config.json nor model.safetensors; expected a LeRobot checkpoint folder, such as "
      "checkpoints/last, or an openpi one, which holds assets/",
      folder.string());
}

// The library that holds this code, or else the program.
fs::path own_file() {
  Dl_info info{};
  void* map = nullptr;
  dladdr1(reinterpret_cast<void*>(&own_file), &info, &map, RTLD_DL_LINKMAP);
  const char* name = static_cast<const link_map*>(map)->l_name;
  return fs::canonical(*name != '\0' ? name : "/proc/self/exe");
}

}  // namespace

fs::path demo_folder() {
  const fs::path file = own_file();
  // Beside a build's program, above bin/ and lib/, or above lib/ARCHITECTURE/.
  for (const char* up : {".", "..", "../.."}) {
    const fs::path folder = file.parent_path() / up / "share/tachy/demo";
    if (fs::is_directory(folder)) return fs::canonical(folder);
  }
  throw Error("the demo policy is missing; expected share/tachy/demo beside the folder of {}", file.string());
}

PolicySpec read_policy(const std::string& model, const SourceOptions& options) try {
  const bool is_demo = model == kDemo && !fs::is_directory(model);
  PolicySpec spec = read_folder(is_demo ? demo_folder() : io::require_model(model), options.robot);
  choose_tokenizer(spec, options.tokenizer);
  return spec;
} catch (const fs::filesystem_error& error) {
  throw Error("cannot read {:.300}: {}", error.path1().string(), error.code().message());
}

Processor open_policy(const std::string& model, const SourceOptions& options) {
  return {read_policy(model, options), options.tokenizer};
}

}  // namespace tachy
