#include "runtime/model_kind.h"

#include <map>

#include "core/error.h"
#include "io/json.h"

namespace tachy {
namespace {

struct Use {
  const char* noun;
  const char* ways;
};

const std::map<ModelKind, Use> kUses{
    {ModelKind::other, {"a robot policy", ""}},
    {ModelKind::language,
     {"a language model",
      "`tachy chat`, `tachy serve` or `tachy.load_chat`, whose precision quantises it as it loads"}},
    {ModelKind::video, {"a video model", "`tachy infer-actions` or `tachy.load_video_model`"}},
    {ModelKind::pictures, {"a text-to-image model", "`tachy draw`, `tachy serve` or `tachy.load_painter`"}},
    {ModelKind::features, {"an image encoder", "`tachy embed`"}}};

// Empty if the file or the key is missing.
std::string setting(const std::filesystem::path& file, const std::string& key) {
  if (!is_regular_file(file)) return "";
  const std::optional<io::Json> value = io::Json::read(file).find(key);
  return value ? value->string() : "";
}

}  // namespace

ModelKind kind_of(const std::filesystem::path& folder) {
  const std::string pipeline = setting(folder / "model_index.json", "_class_name");
  if (pipeline.starts_with("Flux")) return ModelKind::pictures;
  if (pipeline.starts_with("Cosmos")) return ModelKind::video;
  // transformers writes this key, and LeRobot and openpi do not.
  const std::string type = setting(folder / "config.json", "model_type");
  if (type.empty() || !pipeline.empty()) return ModelKind::other;
  if (type.starts_with("pi0")) {
    throw Error(
        "{} is transformers' own port of a robot policy (model_type {:.100}), which has other tensor names and is not "
        "supported. Use the LeRobot or openpi checkpoint that it was converted from",
        folder.string(), io::json_string(type));
  }
  return type.starts_with("dino") ? ModelKind::features : ModelKind::language;
}

void refuse_other_kinds(const std::filesystem::path& folder, ModelKind wanted) {
  const ModelKind found = kind_of(folder);
  if (found == wanted || found == ModelKind::other) return;
  throw Error("{} is {}, and this takes {}. Use {}", folder.string(), kUses.at(found).noun, kUses.at(wanted).noun,
              kUses.at(found).ways);
}

}  // namespace tachy
