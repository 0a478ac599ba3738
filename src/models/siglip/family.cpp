// SigLIP as an image encoder: transformers' SiglipVisionModel, alone or as a part of a SiglipModel.
#include "engine/settings.h"
#include "nn/layers.h"
#include "nn/transformer/siglip.h"
#include "tasks/vision/embedder.h"

namespace tachy::siglip {
namespace {

// The defaults are transformers', and google/siglip-base-patch16-224's.
struct Config {
  nn::SiglipConfig tower{.width = 768, .hidden = 3072, .depth = 12, .heads = 12, .patch = 16};
  int64_t side = 224;
};

Config read_config(const io::Json& json) {
  require(json, "SigLIP",
          {{"hidden_act", R"("gelu_pytorch_tanh")"}, {"num_channels", "3"}, {"vision_use_head", "true"}});
  const Config usual;
  return {{.width = size_or(json, "hidden_size", usual.tower.width),
           .hidden = size_or(json, "intermediate_size", usual.tower.hidden),
           .depth = size_or(json, "num_hidden_layers", usual.tower.depth),
           .heads = size_or(json, "num_attention_heads", usual.tower.heads),
           .patch = size_or(json, "patch_size", usual.tower.patch),
           .epsilon = number_or(json, "layer_norm_eps", usual.tower.epsilon)},
          size_or(json, "image_size", usual.side)};
}

// Attention pooling: a learned query, the probe, attends to the tokens [images, patches, width]. Gives [images, width].
Value pool(Value tokens, const nn::Weights& w, const nn::SiglipConfig& c) {
  const Graph::Scope scope(tokens.graph(), "head");
  const Value probe = cast(w.parameter("probe", {1, 1, c.width}), tokens.dtype());
  const Value probes = concat(std::vector(tokens.dim(0), probe), 0);
  // One matrix makes queries, keys and values. It is applied whole, so that it can be stored quantised.
  const Value qkv = nn::linear(concat({probes, tokens}, 1), w / "attention.in_proj", 3 * c.width);
  const auto part = [&](int64_t index, int64_t first_row, int64_t end_row) {
    return slice(slice(qkv, 1, first_row, end_row), 2, index * c.width, (index + 1) * c.width);
  };
  const KeyValues patches{part(1, 1, qkv.dim(1)), part(2, 1, qkv.dim(1))};
  const Value x = nn::linear(attention(part(0, 0, 1), {patches}, c.width / c.heads), w / "attention.out_proj", c.width);
  const Value h = nn::linear(nn::layer_norm(x, w / "layernorm", c.epsilon), w / "mlp.fc1", c.hidden);
  return reshape(x + nn::linear(apply(c.activation, {h}), w / "mlp.fc2", c.width), {tokens.dim(0), c.width});
}

ImageEncoder::Embeddings encode(Value images, nn::WeightSource& weights, const nn::SiglipConfig& c) {
  const nn::Weights w(images.graph(), weights);
  const Graph::Scope scope(images.graph(), "vision");
  const int64_t side = images.dim(1) / c.patch * c.patch;  // Pixels beyond the last whole patch are ignored.
  const Value tokens = nn::siglip(slice(slice(images, 1, 0, side), 2, 0, side), w, c);
  return {tokens, pool(tokens, w / "head", c)};
}

// transformers saves the tower both with this prefix and without. torch's attention spells "in_proj.bias" with a "_".
std::string usual_name(std::string name) {
  constexpr std::string_view kPrefix = "vision_model.";
  if (name.starts_with(kPrefix)) name.erase(0, kPrefix.size());
  if (name.starts_with("head.attention.in_proj_")) name[name.rfind('_')] = '.';
  return name;
}

bool is_unused(const std::string& name) {
  return name.starts_with("text_model.") || name.starts_with("logit_") || name == "embeddings.position_ids";
}

bool recognises(const std::filesystem::path& path) {
  const std::string type = model_type(path);
  return type == "siglip" || type == "siglip_vision_model";
}

std::unique_ptr<Model> open_encoder(const Source& source, const Options& options) {
  Config config;
  if (!source.is_preset()) {
    const io::Json file = io::Json::read(source.path / "config.json");
    config = read_config(file.find("vision_config").value_or(file));
  }
  const nn::SiglipConfig c = config.tower;
  const ImageEncoder encoder{
      .encode = [c](Value images, nn::WeightSource& weights) { return encode(images, weights, c); },
      .patch = c.patch,
      .description = fmt::format("{} layers, {} wide, MLP {}", c.depth, c.width, c.hidden),
      .processor = {"SiglipImageProcessor"},
      .is_unused = is_unused,
      .rename = usual_name,
      .only_side = config.side};
  return make_embedder(encoder, source, options);
}

}  // namespace

extern const Family kFamily{"SigLIP", embedding::kTask, recognises, open_encoder, {"siglip-base"}};

}  // namespace tachy::siglip
