// DINOv2 as an image encoder.
#include "engine/settings.h"
#include "models/dinov2/dinov2.h"
#include "nn/layers.h"
#include "nn/spatial/resampling.h"
#include "nn/transformer/encoder.h"
#include "tasks/vision/embedder.h"

namespace tachy::dinov2 {
namespace {

// The class token and the patches, each with its position. The stored positions are stretched over the image.
Value embed(Value images, const nn::Weights& w, const Config& c) {
  const Value positions = w.parameter("position_embeddings", {1, 1 + c.grid * c.grid, c.width});
  const Value first = w.parameter("cls_token", {1, 1, c.width}) + slice(positions, 1, 0, 1);
  const Value grid = nn::interpolate(reshape(slice(positions, 1, 1, positions.dim(1)), {c.grid, c.grid, c.width}),
                                     images.dim(1) / c.patch, images.dim(2) / c.patch, nn::Interpolation::bicubic);
  const Value patches = nn::embed_patches(images, w / "patch_embeddings.projection", c.patch, c.width);
  return concat({concat(std::vector(images.dim(0), first), 0), patches + reshape(grid, {patches.dim(1), c.width})}, 1);
}

bool recognises(const std::filesystem::path& path) { return model_type(path) == "dinov2"; }

std::unique_ptr<Model> open_encoder(const Source& source, const Options& options) {
  const Config c = source.is_preset() ? Config() : read_config(io::Json::read(source.path / "config.json"));
  const ImageEncoder encoder{
      .encode = [c](Value images, nn::WeightSource& weights) { return with_class_token(tokens(images, weights, c)); },
      .patch = c.patch,
      .description = fmt::format("{} layers, {} wide, MLP {}", c.depth, c.width, c.hidden),
      .processor = {"BitImageProcessor"},
      .is_unused = [](const std::string& name) { return name == "embeddings.mask_token"; }};
  return make_embedder(encoder, source, options);
}

}  // namespace

Config read_config(const io::Json& json) {
  const auto size = [&](const std::string& key) { return json[key].integer(1, kWidest); };
  name_among(json["hidden_act"], {"gelu"});
  Config c{.width = size("hidden_size"),
           .hidden = size("hidden_size") * size("mlp_ratio"),
           .depth = size("num_hidden_layers"),
           .heads = size("num_attention_heads"),
           .patch = size("patch_size"),
           .grid = json["image_size"].integer(size("patch_size"), kWidest) / size("patch_size"),
           .epsilon = static_cast<float>(json["layer_norm_eps"].number(0, 1)),
           .gated = json.find_set("use_swiglu_ffn").has_value()};
  if (c.width % c.heads != 0) throw json["num_attention_heads"].unexpected("a divisor of hidden_size");
  if (c.gated) c.hidden = round_up(c.hidden * 2 / 3, 8);
  return c;
}

Value tokens(Value images, nn::WeightSource& weights, const Config& config) {
  const nn::EncoderLayer layer{.epsilon = config.epsilon,
                               .attention = {.head_dim = config.width / config.heads,
                                             .norm = "norm1",
                                             .queries = "attention.attention.query",
                                             .keys = "attention.attention.key",
                                             .values = "attention.attention.value",
                                             .out = "attention.output.dense",
                                             .scale = "layer_scale1.lambda1"},
                               .mlp = {.hidden = config.hidden,
                                       .activation = config.gated ? Fn::silu : Fn::gelu_erf,
                                       .norm = "norm2",
                                       .up = config.gated ? "mlp.weights_in" : "mlp.fc1",
                                       .down = config.gated ? "mlp.weights_out" : "mlp.fc2",
                                       .scale = "layer_scale2.lambda1",
                                       .gated = config.gated}};
  const nn::Weights w(images.graph(), weights);
  const Graph::Scope scope(images.graph(), "vision");
  Value x = embed(images, w / "embeddings", config);
  for (int64_t i = 0; i < config.depth; ++i) x = nn::encoder_layer(x, w / "encoder.layer" / i, layer);
  return nn::layer_norm(x, w / "layernorm", config.epsilon);
}

extern const Family kFamily{"DINOv2", embedding::kTask, recognises, open_encoder, {"dinov2-small"}};

}  // namespace tachy::dinov2
