#include "models/birefnet/folder.h"

#include <algorithm>
#include <boost/algorithm/string/predicate.hpp>
#include <cmath>

#include "engine/settings.h"
#include "io/file.h"
#include "io/hub.h"

namespace tachy::birefnet {
namespace {

namespace fs = std::filesystem;
using matting::Resolution;

// `tachy quantize` keeps neither a folder's name nor its code, so its copy holds what those said in this tensor: the
// width, the height, `stacks_by_column`, and `other_region` or 0.
constexpr auto kSettings = "tachy.settings";
constexpr int64_t kLongestSide = 1 << 14;

struct Published {
  std::string_view name;
  int64_t width = 1024;
  int64_t height = 1024;
  std::string_view usage;  // What its handler.py calls it, if that tells its size.
};
constexpr auto kPublished = std::to_array<Published>({{"BiRefNet_HR", 2048, 2048, "General-HR"},
                                                      {"BiRefNet_HR-matting", 2048, 2048, "Matting-HR"},
                                                      {"BiRefNet_lite-2K", 2560, 1440, "General-Lite-2K"},
                                                      {"BiRefNet_512x512", 512, 512, "General-reso_512"},
                                                      {"BiRefNet_dynamic", 0, 0},
                                                      {"BiRefNet_dynamic-matting", 0, 0},
                                                      {"BiRefNet_lite"},
                                                      {"BiRefNet_lite-matting"},
                                                      {"BiRefNet-matting"},
                                                      {"BiRefNet-portrait"},
                                                      {"BiRefNet-legacy"},
                                                      {"BiRefNet-COD"},
                                                      {"BiRefNet-HRSOD"},
                                                      {"BiRefNet-DIS5K"},
                                                      {"BiRefNet-DIS5K-TR_TEs"}});

bool file_holds(const fs::path& file, std::string_view text) {
  return is_regular_file(file) && !is_empty(file) && io::map_file(file).bytes().find(text) != std::string_view::npos;
}

// A folder's or a file's own name, or that of the repository whose snapshot it is in the hub's cache.
std::string name_of(fs::path path) {
  path = absolute(path).lexically_normal();
  if (!is_directory(path) && path.stem() != "model") return path.stem();
  if (!is_directory(path) || !path.has_filename()) path = path.parent_path();
  if (path.parent_path().filename() != "snapshots") return path.filename();
  const std::string repository = path.parent_path().parent_path().filename();
  const size_t dashes = repository.rfind("--");
  return dashes == std::string::npos ? repository : repository.substr(dashes + 2);
}

// The makers publish none, but RMBG-2.0 and other fine-tunes do.
std::optional<Resolution> read_preprocessor(const fs::path& file) {
  if (!exists(file)) return std::nullopt;
  const io::Json json = io::Json::read(file);
  require(json, "BiRefNet",
          {{"do_normalize", "true"},
           {"do_rescale", "true"},
           {"do_resize", "true"},
           {"resample", "2"},
           {"image_mean", "[0.485,0.456,0.406]"},
           {"image_std", "[0.229,0.224,0.225]"}});
  json.refuse_if_set({"do_pad", "do_center_crop"});
  if (std::abs(number_or(json, "rescale_factor", 1.0F / 255) * 255 - 1) > 1e-4) {
    throw json["rescale_factor"].unexpected("1/255");
  }
  const auto size = json.find("size");
  if (!size) return std::nullopt;
  return Resolution{(*size)["width"].integer(1, kLongestSide), (*size)["height"].integer(1, kLongestSide),
                    "as preprocessor_config.json says"};
}

// Any variant may lie in a folder that is called just "BiRefNet", so that name counts last.
Resolution published_resolution(const fs::path& path, const fs::path& folder) {
  const std::string name = name_of(path);
  const auto size_of = [](const Published& model) {
    return Resolution{model.width, model.height, fmt::format("as {} was trained", model.name)};
  };
  for (const Published& model : kPublished) {
    if (boost::iequals(name, model.name, std::locale::classic())) return size_of(model);
  }
  if (boost::iequals(name, "BiRefNet", std::locale::classic())) {
    const auto* named = std::ranges::find_if(kPublished, [&](const Published& model) {
      return !model.usage.empty() && file_holds(folder / "handler.py", fmt::format("\nusage = '{}'", model.usage));
    });
    return size_of(named == kPublished.end() ? Published{"BiRefNet"} : *named);
  }
  throw Error(
      "{} does not say at what resolution it was trained, and has no published model's name; give --resolution WxH. "
      "Most BiRefNets take 1024x1024, the HR ones 2048x2048, and lite-2K 2560x1440",
      path.string());
}

SwinConfig find_backbone(const Checkpoint& weights) {
  const auto table = [](int64_t stage, int64_t block) {
    return fmt::format("bb.layers.{}.blocks.{}.attn.relative_position_bias_table", stage, block);
  };
  if (!weights.tensors().contains(table(0, 0))) {
    throw Error("{} has no Swin backbone; BiRefNets on PVT, DINOv3, ResNet or VGG are not supported", weights.origin());
  }
  SwinConfig c{.width = element_count(weights.tensor("bb.patch_embed.proj.bias").shape), .depths = {}};
  c.window = (std::lround(std::sqrt(weights.matrix_shape(table(0, 0))[0])) + 1) / 2;
  for (int64_t stage = 0; stage < kStages; ++stage) {
    while (weights.tensors().contains(table(stage, c.depths.at(stage)))) ++c.depths.at(stage);
    c.heads.at(stage) = weights.matrix_shape(table(stage, 0))[1];
    if (c.width < 4 || c.window > 32 || (c.width << stage) % c.heads.at(stage) != 0) {
      throw Error("{}: tensor {} does not suit a width of {}; save or download it again", weights.origin(),
                  table(stage, 0), c.width << stage);
    }
  }
  return c;
}

// transformers runs the folder's own code, whose revisions differ in two ways that no tensor shows.
void read_revision(const fs::path& folder, Config& c) {
  const fs::path code = folder / "birefnet.py";
  if (!exists(code) && file_holds(folder / "config.json", "birefnet.BiRefNet\"")) {
    throw Error(
        "{} is missing. tachy does not run it, but reads from it in which order this model stacks blocks of the image; "
        "download it from the repository that the model comes from",
        code.string());
  }
  c.stacks_by_column = file_holds(code, "self.get_patches_batch(");
  if (c.stacks_by_column && file_holds(code, "= image2patches(")) {
    throw Error(
        "{} names both get_patches_batch and image2patches, which order blocks differently; remove the one that it "
        "does not run",
        code.string());
  }
  if (file_holds(code, "float(-100.0)")) c.swin.other_region = -100;
}

// Training wraps the model for torch.compile and for several GPUs.
std::string usual_name(const std::string& name) {
  std::string_view rest = name;
  for (const std::string_view prefix : {"module.", "_orig_mod."}) {
    if (rest.starts_with(prefix)) rest.remove_prefix(prefix.size());
  }
  return std::string(rest);
}

// Only training reads these.
bool is_unused(const std::string& name) {
  return name.ends_with(".num_batches_tracked") || name.ends_with(".relative_position_index") ||
         name.starts_with("decoder.conv_ms_spvn_") || name.starts_with("decoder.gdt_convs_pred_") ||
         name.starts_with("cls_head.") || name == kSettings;
}

}  // namespace

Folder read_folder(const fs::path& path, const std::optional<Resolution>& given) {
  const auto weights = std::make_shared<Checkpoint>(io::require_weights(path), io::OtherTypes::convert, usual_name);
  const fs::path folder = is_directory(path) ? path : path.parent_path();
  Config c{find_backbone(*weights), weights->tensors().contains("squeeze_module.0.bn_in.weight")};
  std::optional<Resolution> size = read_preprocessor(folder / "preprocessor_config.json");
  if (weights->tensors().contains(kSettings)) {
    const std::vector<float> kept = io::to_floats(weights->tensor(kSettings));
    const auto is_side = [](float side) { return side >= 0 && side <= kLongestSide; };
    if (kept.size() != 4 || !is_side(kept[0]) || !is_side(kept[1]) || (kept[0] < 1) != (kept[1] < 1) ||
        !(kept[3] <= 0)) {
      throw Error("{}: tensor {} is damaged; quantise the model again", weights->origin(), kSettings);
    }
    size = {static_cast<int64_t>(kept[0]), static_cast<int64_t>(kept[1]), "as when it was quantised"};
    c.stacks_by_column = kept[2] != 0;
    if (kept[3] != 0) c.swin.other_region = kept[3];
  } else {
    read_revision(folder, c);
  }
  weights->drop(is_unused);
  weights->check_against([&](Graph& graph) { alpha(graph.input("image", DType::f32, {64, 64, 3}), *weights, c); });

  const Resolution resolution = given ? *given : size ? *size : published_resolution(path, folder);
  const std::vector settings{static_cast<float>(resolution.width), static_cast<float>(resolution.height),
                             c.stacks_by_column ? 1.0F : 0.0F, c.swin.other_region.value_or(0)};
  weights->extras.tensors[kSettings] = HostTensor::from(DType::f32, {4}, settings);
  return {weights, c, resolution};
}

}  // namespace tachy::birefnet
