#include "registry/registry.h"

#include <dlfcn.h>
#include <fmt/ranges.h>
#include <link.h>

#include <algorithm>
#include <array>

#include "io/hub.h"
#include "io/json.h"
#include "tasks/policy/formats/lerobot.h"

// One line for each folder of models/. The first family that recognises a model has it, so those that must read a
// file's tensors come last.
#define TACHY_FAMILIES(FAMILY) \
  FAMILY(ace_step)             \
  FAMILY(act)                  \
  FAMILY(cosmos3)              \
  FAMILY(da3)                  \
  FAMILY(decoder)              \
  FAMILY(diffusion)            \
  FAMILY(dinov2)               \
  FAMILY(dinov3)               \
  FAMILY(flux)                 \
  FAMILY(groot)                \
  FAMILY(h3)                   \
  FAMILY(moss_sound)           \
  FAMILY(music3)               \
  FAMILY(pi0_fast)             \
  FAMILY(pi05)                 \
  FAMILY(sam3)                 \
  FAMILY(siglip)               \
  FAMILY(smolvla)              \
  FAMILY(stable_audio)         \
  FAMILY(xvla)                 \
  FAMILY(birefnet)             \
  FAMILY(esrgan)

namespace tachy {

#define TACHY_DECLARE(folder)  \
  namespace folder {           \
  extern const Family kFamily; \
  }
#define TACHY_ADDRESS(folder) &folder::kFamily,
TACHY_FAMILIES(TACHY_DECLARE)

namespace {

namespace fs = std::filesystem;

constexpr std::array kFamilies{TACHY_FAMILIES(TACHY_ADDRESS)};

// The library that holds this code, or else the program.
fs::path own_file() {
  Dl_info info{};
  void* map = nullptr;
  dladdr1(reinterpret_cast<void*>(&own_file), &info, &map, RTLD_DL_LINKMAP);
  const char* name = static_cast<const link_map*>(map)->l_name;
  return fs::canonical(*name != '\0' ? name : "/proc/self/exe");
}

fs::path locate(const std::string& name) {
  if (name == kDemo && !fs::is_directory(name)) return demo_folder();
  const std::optional<fs::path> folder = io::find_model(name);
  const fs::path extension = fs::path(name).extension();
  const bool is_file = extension == ".safetensors" || extension == ".pth" || extension == ".pt";
  return folder ? *folder : is_file || fs::is_regular_file(name) ? io::require_weights(name) : io::require_model(name);
}

Error unknown(const fs::path& path) {
  std::string claim = "Its tensors are of no known model";
  if (is_directory(path)) claim = "It has no config.json or model_index.json that names one";
  for (const auto& [place, value] : {std::pair{"config.json has the model_type", model_type(path)},
                                     {"model_index.json has the _class_name", pipeline_class(path)},
                                     {"config.json has the type", lerobot_type(path)}}) {
    if (!value.empty()) claim = fmt::format("Its {} {:.100}", place, io::json_string(value));
  }
  std::vector<std::string> known(kFamilies.size());
  std::ranges::transform(kFamilies, known.begin(), [](const Family* family) {
    return fmt::format("{} (`tachy {}`)", family->name, family->task.command);
  });
  return Error("{} is not a model that tachy runs. {}. Those that run are: {}", path.string(), claim,
               fmt::join(known, "; "));
}

}  // namespace

std::span<const Family* const> families() { return kFamilies; }

fs::path demo_folder() {
  const fs::path file = own_file();
  // Beside a build's program, above bin/ and lib/, or above lib/ARCHITECTURE/.
  for (const char* up : {".", "..", "../.."}) {
    const fs::path folder = file.parent_path() / up / "share/tachy/demo";
    if (fs::is_directory(folder)) return fs::canonical(folder);
  }
  throw Error("the demo policy is missing; expected share/tachy/demo beside the folder of {}", file.string());
}

Source find_source(const std::string& name, const Task* wanted) try {
  const fs::path path = locate(name);
  const auto* found = std::ranges::find_if(kFamilies, [&](const Family* family) { return family->recognises(path); });
  if (found == kFamilies.end()) throw unknown(path);
  const Task& task = (*found)->task;
  if (wanted == nullptr || wanted == &task) return {**found, name, path};
  throw Error("{} is {}, and this takes {}. Use `tachy {}`, `tachy serve` or `tachy.load_model`", path.string(),
              task.noun, wanted->noun, task.command);
} catch (const fs::filesystem_error& error) {
  throw Error("cannot read {:.300}: {}", error.path1().string(), error.code().message());
}

Source find_source_or_preset(const std::string& name) {
  for (const Family* family : kFamilies) {
    if (std::ranges::count(family->presets, name) > 0) return {*family, name, {}};
  }
  return find_source(name);
}

}  // namespace tachy
