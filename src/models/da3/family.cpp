// Depth Anything 3 as a depth estimator: its configuration, and how it resizes images.
#include <algorithm>
#include <cmath>

#include "engine/checkpoint.h"
#include "engine/settings.h"
#include "io/image/opencv_resize.h"
#include "io/tensors/safetensors.h"
#include "models/da3/da3.h"

namespace tachy::da3 {
namespace {

constexpr int64_t kUsualResolution = 504;
constexpr double kTrainedFocal = 300;
constexpr auto kBackbone = "model.backbone.pretrained";
constexpr auto kHead = "model.head";

constexpr auto kResolution =
    Option::integer("resolution", "Scale each image's longer side to this (default: 504)", kPatch, 2048)
        .shown_as("PIXELS");

io::Image resized(io::Image image, int64_t height, int64_t width) {
  if (height > image.height || width > image.width) return io::resize_by_cubic(image, height, width);
  if (height < image.height || width < image.width) return io::shrink_by_area(image, height, width);
  return image;
}

// As the reference's `upper_bound_resize`: first the longer side, and then both to the nearest whole patches.
io::Image fit(io::Image image, int64_t resolution) {
  const double scale = static_cast<double>(resolution) / static_cast<double>(std::max(image.height, image.width));
  const int64_t height = std::llrint(static_cast<double>(image.height) * scale);
  const int64_t width = std::llrint(static_cast<double>(image.width) * scale);
  const auto in_patches = [](int64_t side) { return (side + kPatch / 2) / kPatch * kPatch; };
  if (in_patches(std::min(height, width)) == 0) {
    throw Error("the image is {}x{}, which is too narrow for a patch at a --resolution of {}; crop it", image.width,
                image.height, resolution);
  }
  return resized(resized(std::move(image), height, width), in_patches(height), in_patches(width));
}

depth::Network::Maps estimate(Value levels, nn::WeightSource& weights, const Config& c) {
  const nn::Weights w(levels.graph(), weights);
  return decode(encode(levels, w / kBackbone, c), w / kHead, c);
}

// The reference ignores this part of config.json, and keeps a copy of it in its own code for each `model_name`.
void read_settings(const io::Json& json, Config& c) {
  constexpr auto kModel = "DA3METRIC-LARGE";
  json.refuse_if_set({"cam_dec", "cam_enc", "gs_head", "gs_adapter"});
  require(json["net"], kModel,
          {{"alt_start", "-1"}, {"qknorm_start", "-1"}, {"rope_start", "-1"}, {"cat_token", "false", false}});
  name_among(json["net"]["name"], {"vits", "vitb", "vitl"});
  require(json["head"], kModel,
          {{"patch_size", "14"},
           {"output_dim", "1"},
           {"activation", R"("exp")"},
           {"pos_embed", "false"},
           {"down_ratio", "1"},
           {"head_name", R"("depth")"},
           {"use_sky_head", "true"},
           {"sky_name", R"("sky")"},
           {"sky_activation", R"("relu")"},
           {"use_ln_for_heads", "false"},
           {"norm_type", R"("idt")"},
           {"fusion_block_inplace", "false"}});
  const io::Json taps = json["net"]["out_layers"];
  if (taps.items().size() != kLevels) throw taps.unexpected("four layers");
  std::ranges::transform(taps.items(), c.taps.begin(), [](const io::Json& tap) { return tap.integer(0, kWidest); });
}

Config read_config(const io::Json& json, const Checkpoint& weights) {
  Config c{.layers = 0};
  if (const std::optional<io::Json> settings = json.find_set("config")) read_settings(*settings, c);
  const auto outputs = [&](const std::string& layer, int64_t unit = 1) {
    const Shape& shape = weights.tensor(layer + ".weight").shape;
    if (!shape.empty() && shape[0] > 0 && shape[0] % unit == 0) return shape[0];
    throw Error("{}: tensor {}.weight has shape {}; expected a multiple of {} outputs", weights.origin(), layer,
                to_string(shape), unit);
  };
  c.width = outputs(fmt::format("{}.norm", kBackbone), kHeadDim);
  c.features = outputs(fmt::format("{}.scratch.layer1_rn", kHead), 2);
  for (size_t i = 0; i < kLevels; ++i) c.channels.at(i) = outputs(fmt::format("{}.projects.{}", kHead, i));
  while (weights.tensors().contains(fmt::format("{}.blocks.{}.norm1.weight", kBackbone, c.layers))) ++c.layers;
  std::ranges::sort(c.taps);
  if (c.taps.back() < c.layers && std::ranges::adjacent_find(c.taps) == c.taps.end()) return c;
  throw Error(
      "{} has {} layers, and out_layers must be four different ones of them. Use the config.json that belongs "
      "to these weights",
      weights.origin(), c.layers);
}

bool recognises(const std::filesystem::path& path) {
  if (!is_regular_file(path / "config.json")) return false;
  const std::optional<io::Json> name = io::Json::read(path / "config.json").find("model_name");
  return name && name->is_string() && name->string().starts_with("da3");
}

std::unique_ptr<Model> open_estimator(const Source& source, const Options& options) {
  Config c;
  depth::Network network{.focal = kTrainedFocal, .weights = std::make_shared<nn::RandomWeights>(1)};
  if (!source.is_preset()) {
    const io::Json json = io::Json::read(source.path / "config.json");
    if (name_among(json["model_name"], {"da3metric-large", "da3mono-large"}) == "da3mono-large") network.focal.reset();
    const auto weights = std::make_shared<Checkpoint>(io::find_weights(source.path), io::OtherTypes::convert);
    c = read_config(json, *weights);
    weights->check_against(
        [&](Graph& graph) { estimate(graph.input("levels", DType::u8, {1, kPatch, kPatch, 3}), *weights, c); });
    network.weights = weights;
  }
  const int64_t resolution = options.integer(kResolution).value_or(kUsualResolution);
  network.fit = [resolution](io::Image image) { return fit(std::move(image), resolution); };
  network.estimate = [c](Value levels, nn::WeightSource& weights) { return estimate(levels, weights, c); };
  network.description = {fmt::format("encoder    {} layers, {} wide; head {} wide", c.layers, c.width, c.features),
                         fmt::format("images     {} pixels on the longer side, in patches of {}", resolution, kPatch)};
  return depth::make_estimator(std::move(network), options);
}

}  // namespace

extern const Family kFamily{"Depth Anything 3", depth::kTask, recognises, open_estimator, {"da3"}, {kResolution}};

}  // namespace tachy::da3
