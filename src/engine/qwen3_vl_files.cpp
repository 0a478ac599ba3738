#include "engine/qwen3_vl_files.h"

#include <cmath>

#include "engine/settings.h"
#include "nn/axes.h"

namespace tachy {
namespace {

using io::Json;

constexpr auto kQwenVl = "Qwen3-VL";
constexpr int64_t kMostQwenLayers = 256;
constexpr int64_t kMostQwenHeads = 256;

void read_vision(const Json& vision, nn::Qwen3VlConfig& c) {
  require(vision, kQwenVl,
          {{"hidden_act", R"("gelu_pytorch_tanh")"},
           {"in_channels", "3"},
           {"spatial_merge_size", "2"},
           {"temporal_patch_size", "2"}});
  if (const auto rope = vision.find("rope_parameters"); rope && number_or(*rope, "rope_theta", 1e4) != 1e4) {
    throw(*rope)["rope_theta"].unexpected("10000");
  }
  const int64_t heads = size_or(vision, "num_heads", 16, kMostQwenHeads);
  const int64_t width = vision["hidden_size"].integer(1, kWidest);
  if (width % (4 * heads) != 0) throw vision["hidden_size"].unexpected("heads whose size is a multiple of 4");
  c.vision = {vision["depth"].integer(1, kMostQwenLayers), heads, width / heads};
  c.vision_hidden = vision["intermediate_size"].integer(1, kWidest);
  c.patch = size_or(vision, "patch_size", 16, 64);
  c.table_side = static_cast<int64_t>(std::sqrt(size_or(vision, "num_position_embeddings", 2304)));
  c.deepstack.clear();
  for (const Json& layer : vision["deepstack_visual_indexes"].items()) {
    c.deepstack.push_back(layer.integer(0, c.vision.depth - 1));
  }
}

void read_language(const Json& text, nn::Qwen3VlConfig& c) {
  require(text, kQwenVl, {{"hidden_act", R"("silu")"}, {"attention_bias", "false"}});
  c.text = {size_or(text, "num_hidden_layers", 32, kMostQwenLayers),
            size_or(text, "num_attention_heads", 32, kMostQwenHeads), size_or(text, "head_dim", 128, 256)};
  if (c.text.head_dim % 2 != 0) throw text["head_dim"].unexpected("an even number");
  c.width = text["hidden_size"].integer(1, kWidest);
  c.hidden = text["intermediate_size"].integer(1, kWidest);
  c.kv_heads = size_or(text, "num_key_value_heads", 32, kMostQwenHeads);
  c.vocabulary = size_or(text, "vocab_size", c.vocabulary, nn::kWholeFloats);
  c.epsilon = number_or(text, "rms_norm_eps", 1e-6F);
  // transformers 5 has renamed these settings, and moved the base among them.
  const Json rope = text.find("rope_parameters") ? text["rope_parameters"] : text["rope_scaling"];
  require(rope, kQwenVl, {{"rope_type", R"("default")"}, {"type", R"("default")"}});
  c.theta = static_cast<float>((rope.find("rope_theta") ? rope : text)["rope_theta"].number(1, 1e12));
  if (const auto sections = rope.find("mrope_section")) {
    if (sections->items().size() != 3) throw sections->unexpected("three counts");
    c.spatial_pairs = {sections->items()[1].integer(0, kWidest), sections->items()[2].integer(0, kWidest)};
  }
}

std::vector<float> read_colour(const Json& list, double lowest) {
  std::vector<float> colour;
  for (const Json& channel : list.items()) colour.push_back(static_cast<float>(channel.number(lowest, 10)));
  if (colour.size() != 3) throw list.unexpected("a number for each of three channels");
  return colour;
}

}  // namespace

nn::Qwen3VlConfig read_qwen3_vl_config(const Json& json) {
  require(json, kQwenVl, {{"model_type", R"("qwen3_vl")", false}});
  nn::Qwen3VlConfig config;
  read_vision(json["vision_config"], config);
  read_language(json["text_config"], config);
  return config;
}

nn::Qwen3VlProcessor read_qwen3_vl_processor(const std::filesystem::path& folder, int64_t patch) {
  // A whole processor keeps its settings in a file of its own.
  const std::filesystem::path whole = folder / "processor_config.json";
  const auto inner = exists(whole) ? Json::read(whole).find("image_processor") : std::nullopt;
  const Json settings = inner ? *inner : Json::read(folder / "preprocessor_config.json");
  require(settings, kQwenVl,
          {{"do_resize", "true"},
           {"do_rescale", "true"},
           {"do_normalize", "true"},
           {"resample", "3"},
           {"merge_size", "2"},
           {"temporal_patch_size", "2"}});
  if (size_or(settings, "patch_size", 14) != patch) throw settings["patch_size"].unexpected("the model's");
  if (number_or(settings, "rescale_factor", 1 / 255.0F) != 1 / 255.0F)
    throw settings["rescale_factor"].unexpected("1/255");
  const auto pixels = [&](const char* key, const char* edge) {
    return (settings.find(key) ? settings[key] : settings["size"][edge]).integer(1, INT32_MAX);
  };
  return {pixels("min_pixels", "shortest_edge"), pixels("max_pixels", "longest_edge"),
          read_colour(settings["image_mean"], -10), read_colour(settings["image_std"], 1e-3)};
}

io::Tensors take_qkv_apart(Checkpoint& weights) {
  constexpr std::string_view kFused = ".attn.qkv.";
  const auto is_fused = [&](const std::string& name) { return name.find(kFused) != std::string::npos; };
  io::Tensors parts;
  for (const auto& [name, tensor] : weights.tensors()) {
    if (!is_fused(name) || unquantised(weights, name).shape.empty() || tensor.shape[0] % 3 != 0) continue;
    for (int i = 0; i < 3; ++i)
      parts[std::string(name).replace(name.find("qkv"), 3, 1, "qkv"[i])] = part_of(tensor, i, 3);
  }
  weights.drop(is_fused);
  return parts;
}

const HostTensor& unquantised(const Checkpoint& weights, const std::string& name) {
  const HostTensor& tensor = weights.tensor(name);
  if (tensor.dtype == DType::f32 || tensor.dtype == DType::bf16) return tensor;
  throw Error("{}: tensor {} is {}; expected f32 or bf16. Load the original, and choose a --precision",
              weights.origin(), name, to_string(tensor.dtype));
}

HostTensor part_of(const HostTensor& whole, int64_t index, int64_t count) {
  HostTensor part{whole.dtype, whole.shape, {whole.data, whole.data.get() + index * (whole.bytes() / count)}};
  part.shape[0] /= count;
  return part;
}

}  // namespace tachy
