#include "models/sam3/config.h"

#include <algorithm>

#include "engine/settings.h"

namespace tachy::sam3 {
namespace {

constexpr int64_t kMostLayers = 512;
constexpr int64_t kLongestGrid = 256;

std::vector<float> floats_in(const io::Json& list, double lowest) {
  std::vector<float> values;
  for (const io::Json& item : list.items()) values.push_back(static_cast<float>(item.number(lowest, 1e6)));
  return values;
}

int64_t read_heads(const io::Json& json, int64_t width, int64_t usual) {
  const int64_t heads = size_or(json, "num_attention_heads", usual);
  if (width % heads != 0) throw json["num_attention_heads"].unexpected("a divisor of hidden_size");
  return heads;
}

Stack read_stack(const io::Json& json, int64_t width, const Stack& usual) {
  // The detector's parts take either name.
  const int64_t layers = size_or(json, "num_layers", usual.layers, kMostLayers);
  const std::optional<io::Json> activation = json.find("hidden_act");
  return {.layers = size_or(json, "num_hidden_layers", layers, kMostLayers),
          .heads = read_heads(json, width, usual.heads),
          .hidden = size_or(json, "intermediate_size", usual.hidden),
          .has_gelu = activation ? name_among(*activation, {"gelu", "relu"}) == "gelu" : usual.has_gelu};
}

Backbone read_backbone(const io::Json& json) {
  require(json, "SAM3", {{"model_type", R"("sam3_vit_model")"}, {"num_channels", "3"}});
  json.refuse_if_set({"head_dim", "rope_scaling"});
  Backbone b;
  b.width = size_or(json, "hidden_size", b.width);
  b.stack = read_stack(json, b.width, b.stack);
  if (b.width % (4 * b.stack.heads) != 0) throw json["num_attention_heads"].unexpected("a divisor of hidden_size / 4");
  const int64_t table_pixels = size_or(json, "pretrain_image_size", b.table_side * b.patch);
  b.patch = size_or(json, "patch_size", b.patch, 64);
  b.side = size_or(json, "image_size", b.side, 4096);
  if (b.side % b.patch != 0 || b.grid() > kLongestGrid) {
    throw json["image_size"].unexpected(fmt::format("a whole number of patches, and at most {}", kLongestGrid));
  }
  b.table_side = table_pixels / b.patch;
  if (b.table_side == 0) throw json["pretrain_image_size"].unexpected("at least one patch");
  b.window = size_or(json, "window_size", b.window, kLongestGrid);
  if (const auto layers = json.find("global_attn_indexes")) {
    b.global_layers.clear();
    for (const io::Json& layer : layers->items()) b.global_layers.insert(layer.integer(0, kMostLayers));
  }
  b.epsilon = number_or(json, "layer_norm_eps", b.epsilon);
  b.theta = number_or(json, "rope_theta", b.theta);
  if (const auto rope = json.find("rope_parameters")) {
    for (const char* key : {"rope_type", "type"}) {
      if (const auto type = rope->find(key)) name_among(*type, {"axial", "default"});
    }
    b.theta = number_or(*rope, "rope_theta", b.theta);
  }
  return b;
}

// What is left out has CLIP's default, and not SAM3's.
nn::ClipConfig read_text(const io::Json& json) {
  require(json, "SAM3", {{"model_type", R"("clip_text_model")"}});
  const int64_t width = size_or(json, "hidden_size", 512);
  const std::optional<io::Json> activation = json.find("hidden_act");
  return {.vocabulary = size_or(json, "vocab_size", 49'408, 1 << 24),
          .rows = size_or(json, "max_position_embeddings", 77, 1024),
          .layers = size_or(json, "num_hidden_layers", 12, kMostLayers),
          .width = width,
          .heads = read_heads(json, width, 8),
          .hidden = size_or(json, "intermediate_size", 2048),
          .epsilon = number_or(json, "layer_norm_eps", 1e-5F),
          .quick_gelu = !activation || name_among(*activation, {"quick_gelu", "gelu"}) == "quick_gelu"};
}

io::Json processor_settings(const std::filesystem::path& folder) {
  const std::filesystem::path whole = folder / "processor_config.json";
  const std::filesystem::path own = folder / "preprocessor_config.json";
  if (!exists(own)) return io::Json::read(whole)["image_processor"];
  const std::optional<io::Json> part = exists(whole) ? io::Json::read(whole).find("image_processor") : std::nullopt;
  return part ? *part : io::Json::read(own);
}

Preprocessing read_preprocessing(const io::Json& json, int64_t side) {
  if (const auto type = json.find("image_processor_type")) {
    name_among(*type, {"Sam3ImageProcessor", "Sam3ImageProcessorFast"});
  }
  require(json, "SAM3", {{"do_resize", "true"}});
  json.refuse_if_set({"do_pad", "do_center_crop"});
  if (json.find("size") || side != Backbone().side) {
    json["size"].refuse_if_set({"shortest_edge", "longest_edge", "max_height", "max_width"});
    for (const char* key : {"height", "width"}) {
      if (json["size"][key].integer(1, kWidest) == side) continue;
      throw json["size"][key].unexpected(fmt::format("{}, the image_size of config.json", side));
    }
  }
  Preprocessing p;
  if (const auto filter = json.find("resample"); filter && filter->integer(2, 3) == 3) p.filter = io::Filter::bicubic;
  p.factor = flag_or(json, "do_rescale", true) ? number_or(json, "rescale_factor", p.factor) : 1;
  if (!flag_or(json, "do_normalize", true)) return {p.filter, p.factor, {0, 0, 0}, {1, 1, 1}};
  const auto read_colours = [&](const char* key, double lowest, std::vector<float>& colours) {
    if (json.find(key)) colours = floats_in(json[key], lowest);
    if (colours.size() != 3) throw json[key].unexpected("a number each for red, green and blue");
  };
  read_colours("image_mean", -1e6, p.mean);
  read_colours("image_std", 1e-6, p.deviation);
  return p;
}

}  // namespace

// The reference reads no `layer_norm_eps` but those of the backbone and the text, and never scales a layer.
Config read_config(const std::filesystem::path& folder) {
  const io::Json file = io::Json::read(folder / "config.json");
  const io::Json json = file.find("detector_config").value_or(file);
  const auto part = [&](const io::Json& whole, const std::string& key) {
    return whole.find(key).value_or(
        io::Json::parse("{}", fmt::format("{} of {}", key, (folder / "config.json").string())));
  };
  Config c;
  const io::Json vision = part(json, "vision_config");
  c.backbone = read_backbone(part(vision, "backbone_config"));
  if (const auto scales = vision.find("scale_factors");
      scales && floats_in(*scales, 0) != std::vector{4.F, 2.F, 1.F, .5F}) {
    throw scales->unexpected("[4, 2, 1, 0.5], as in SAM3");
  }
  c.width = size_or(vision, "fpn_hidden_size", c.width);
  if (c.width % 8 != 0) throw vision["fpn_hidden_size"].unexpected("a multiple of 8");
  if (const auto text = json.find("text_config")) c.text = read_text(*text);

  const auto of_same_width = [&](const std::string& key) {
    io::Json settings = part(json, key);
    if (size_or(settings, "hidden_size", Config().width) == c.width) return settings;
    throw settings["hidden_size"].unexpected(fmt::format("{}, as fpn_hidden_size is", c.width));
  };
  const io::Json geometry = of_same_width("geometry_encoder_config");
  c.geometry = read_stack(geometry, c.width, c.geometry);
  c.roi_side = size_or(geometry, "roi_size", c.roi_side, 32);
  c.encoder = read_stack(of_same_width("detr_encoder_config"), c.width, c.encoder);
  const io::Json decoder = of_same_width("detr_decoder_config");
  c.decoder = read_stack(decoder, c.width, c.decoder);
  c.queries = size_or(decoder, "num_queries", c.queries, 4096);
  c.mask_heads = read_heads(of_same_width("mask_decoder_config"), c.width, c.mask_heads);
  c.preprocessing = read_preprocessing(processor_settings(folder), c.backbone.side);
  return c;
}

}  // namespace tachy::sam3
