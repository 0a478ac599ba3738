// DINOv3 as an image encoder.
#include <numbers>
#include "engine/settings.h"
#include "models/dinov3/dinov3.h"
#include "nn/layers.h"
#include "nn/transformer/rotary.h"
#include "tasks/vision/embedder.h"

namespace tachy::dinov3 {
namespace {

// Half of a head's pairs turn with a patch's centre down the image and half with it across, both from -1 to 1. The
// other tokens lie at 0, and do not turn.
nn::Rotary patch_rotary(Graph& graph, int64_t down, int64_t across, const Config& c) {
  const auto centre = [](int64_t i, int64_t count) {
    return static_cast<float>(2 * i + 1) / static_cast<float>(count) - 1;
  };
  std::vector<float> centres(2 * (1 + c.registers));
  for (int64_t i = 0; i < down * across; ++i)
    centres.insert(centres.end(), {centre(i / across, down), centre(i % across, across)});
  const Value positions = reshape(nn::constant(graph, centres), {1, std::ssize(centres) / 2, 2});
  const int64_t half = c.width / c.heads / 2;
  return nn::Rotary::by_axis(positions * (2 * std::numbers::pi_v<float>), {half, half}, c.theta);
}

Value layer(Value x, const nn::Weights& w, const nn::Rotary& rotary, const Config& c) {
  const auto dense = [&](Value in, const std::string& part, const std::string& name, int64_t width) {
    return (c.biased.contains(name) ? nn::linear : nn::project)(in, w / part / name, width);
  };
  const auto rotated = [&](Value in, const std::string& name) {
    const nn::Weights own = w / "attention" / name;
    return c.biased.contains(name) ? rotary.linear(in, own, c.heads) : rotary.project(in, own, c.heads);
  };

  Value h = nn::layer_norm(x, w / "norm1", c.epsilon);
  const Value q = rotated(h, "q_proj");
  const Value k = rotated(h, "k_proj");
  h = attention(q, {{k, dense(h, "attention", "v_proj", c.width)}}, rotary.head_dim());
  x = x + dense(h, "attention", "o_proj", c.width) * w.parameter("layer_scale1.lambda1", {c.width});

  h = nn::layer_norm(x, w / "norm2", c.epsilon);
  Value active = apply(c.activation, {dense(h, "mlp", c.gated ? "gate_proj" : "up_proj", c.hidden)});
  if (c.gated) active = active * dense(h, "mlp", "up_proj", c.hidden);
  return x + dense(active, "mlp", "down_proj", c.width) * w.parameter("layer_scale2.lambda1", {c.width});
}

bool recognises(const std::filesystem::path& path) { return model_type(path) == "dinov3_vit"; }

std::unique_ptr<Model> open_encoder(const Source& source, const Options& options) {
  const Config c = source.is_preset() ? Config() : read_config(io::Json::read(source.path / "config.json"));
  const ImageEncoder encoder{
      .encode = [c](Value images, nn::WeightSource& weights) { return with_class_token(tokens(images, weights, c)); },
      .patch = c.patch,
      .description = fmt::format("{} layers, {} wide, MLP {}", c.depth, c.width, c.hidden),
      .processor = {"DINOv3ViTImageProcessor", io::Filter::bilinear, false},
      .is_unused = [](const std::string& name) { return name == "embeddings.mask_token"; },
      // transformers has the layers both with this prefix and without.
      .rename =
          [](const std::string& name) { return name.substr(name.starts_with("model.") ? name.find('.') + 1 : 0); }};
  return make_embedder(encoder, source, options);
}

}  // namespace

Config read_config(const io::Json& json) {
  const auto size = [&](const std::string& key) { return json[key].integer(1, kWidest); };
  const std::string activation = name_among(json["hidden_act"], {"gelu", "silu"});
  Config c{.width = size("hidden_size"),
           .hidden = size("intermediate_size"),
           .depth = size("num_hidden_layers"),
           .heads = size("num_attention_heads"),
           .patch = size("patch_size"),
           .registers = json["num_register_tokens"].integer(0, kWidest),
           .epsilon = static_cast<float>(json["layer_norm_eps"].number(0, 1)),
           .theta = static_cast<float>(json["rope_theta"].number(1, 1e9)),
           .activation = activation == "gelu" ? Fn::gelu_erf : Fn::silu,
           .gated = json["use_gated_mlp"].boolean(),
           .biased = {}};
  if (c.width % (4 * c.heads) != 0) throw json["num_attention_heads"].unexpected("a divisor of hidden_size / 4");
  for (const auto& [key, name] :
       {std::pair{"query_bias", "q_proj"}, {"key_bias", "k_proj"}, {"value_bias", "v_proj"}, {"proj_bias", "o_proj"}}) {
    if (json[key].boolean()) c.biased.insert(name);
  }
  if (json["mlp_bias"].boolean()) c.biased.insert({"gate_proj", "up_proj", "down_proj"});
  return c;
}

Value tokens(Value images, nn::WeightSource& weights, const Config& config) {
  Graph& graph = images.graph();
  const nn::Weights w(graph, weights);
  const Graph::Scope scope(graph, "vision");
  const auto learned = [&](const std::string& name, int64_t count) {
    return concat(std::vector(images.dim(0), cast(w.parameter(name, {1, count, config.width}), DType::f32)), 0);
  };
  std::vector<Value> parts{learned("embeddings.cls_token", 1)};
  if (config.registers > 0) parts.push_back(learned("embeddings.register_tokens", config.registers));
  parts.push_back(nn::embed_patches(images, w / "embeddings.patch_embeddings", config.patch, config.width));
  const nn::Rotary rotary = patch_rotary(graph, images.dim(1) / config.patch, images.dim(2) / config.patch, config);
  Value x = concat(parts, 1);
  for (int64_t i = 0; i < config.depth; ++i) x = layer(x, w / "layer" / i, rotary, config);
  return nn::layer_norm(x, w / "norm", config.epsilon);
}

extern const Family kFamily{"DINOv3", embedding::kTask, recognises, open_encoder, {"dinov3-small"}};

}  // namespace tachy::dinov3
