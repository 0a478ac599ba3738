#include "models/moss_sound/config.h"

#include <array>
#include <charconv>

#include "engine/qwen3_config.h"
#include "engine/settings.h"
#include "io/tensors/quantization_config.h"
#include "nn/audio/weight_norm.h"

namespace tachy::moss_sound {
namespace {

constexpr int64_t kMostLatents = 16'384;  // The length of the reference's rotary table.
constexpr int64_t kMostBlocks = 8;

// DAC numbers its layers: "model.1.block.2.block.0.alpha" is "block.0.res_unit1.snake1.alpha".
std::string usual_name(const std::string& stored) {
  constexpr std::string_view kLayers = "vae.decoder.model.";
  constexpr std::array kInBlock{"snake1", "conv_t1", "res_unit1", "res_unit2", "res_unit3"};
  constexpr std::array kInUnit{"snake1", "conv1", "snake2", "conv2"};
  std::string name = nn::usual_weight_norm_name(stored);
  if (!name.starts_with(kLayers)) return name;
  int layer = 0;
  std::string_view rest(std::from_chars(name.data() + kLayers.size(), name.data() + name.size(), layer).ptr);
  std::string usual = fmt::format("vae.decoder.block.{}", layer - 1);
  const auto take = [&](const auto& names) {
    for (size_t i = 0; i < names.size(); ++i) {
      const std::string step = fmt::format(".block.{}.", i);
      if (!rest.starts_with(step)) continue;
      usual += fmt::format(".{}", names.at(i));
      rest.remove_prefix(step.size() - 1);
      return true;
    }
    return false;
  };
  if (!take(kInBlock)) return name;
  take(kInUnit);
  return usual + std::string(rest);
}

bool is_unused(const std::string& name) {
  return name.starts_with("vae.encoder.") || name.starts_with("vae.quant_conv.") ||
         name == "text_encoder.lm_head.weight" || name.ends_with(".inv_freq");
}

nn::SnakeDecoder find_decoder(const Checkpoint& weights) {
  const auto upsampler = [](size_t block) { return fmt::format("vae.decoder.block.{}.conv_t1.weight_v", block); };
  std::vector<int64_t> strides;
  do {
    const std::string name = upsampler(strides.size());
    const Shape& shape = weights.tensor(name).shape;
    if (shape.size() != 3 || shape[2] < 4 || shape[2] > 64 || strides.size() == kMostBlocks) {
      throw Error("{}: tensor {} has shape {}, which suits no DAC", weights.origin(), name, to_string(shape));
    }
    strides.push_back(shape[2] / 2);
  } while (weights.tensors().contains(upsampler(strides.size())));
  return Config::dac(strides, weights.tensor(upsampler(0)).shape[0]);
}

}  // namespace

nn::SnakeDecoder Config::dac(const std::vector<int64_t>& strides, int64_t width) {
  std::vector<int64_t> widths(strides.size() + 1);
  for (size_t i = 0; i < widths.size(); ++i) widths[i] = width >> i;
  return {.strides = strides,
          .widths = widths,
          .channels = 1,
          .has_beta = false,
          .has_last_bias = true,
          .pads_odd_strides = true,
          .names = {.in = "model.0",
                    .last_snake = fmt::format("model.{}", strides.size() + 1),
                    .out = fmt::format("model.{}", strides.size() + 2)}};
}

std::unique_ptr<Checkpoint> read_weights(const std::filesystem::path& folder) {
  const std::filesystem::path converted = io::find_weights(folder / "vae", "diffusion_pytorch_model");
  const std::filesystem::path pickle = folder / "vae/vae_128d_48k.pth";
  if (exists(pickle) && !exists(converted) && !exists(folder / io::kQuantizationFile)) {
    throw Error(
        "{} is a pickle, and loading one can run code. If you trust it, convert it once, in that folder: python -c "
        "\"import safetensors.torch as s, torch; s.save_file(torch.load('vae_128d_48k.pth', 'cpu', "
        "weights_only=True)['state_dict'], 'diffusion_pytorch_model.safetensors')\"",
        pickle.string());
  }
  const std::vector<std::string> parts{"text_encoder", "transformer", "vae"};
  auto weights = std::make_unique<Checkpoint>(folder, parts, io::OtherTypes::convert_f16, usual_name);
  weights->drop(is_unused);
  return weights;
}

Config read_config(const std::filesystem::path& folder, const Checkpoint& weights) {
  const io::Json index = io::Json::read(folder / "model_index.json");
  const io::Json json = io::Json::read(folder / "transformer/config.json");
  require(json, "MOSS-SoundEffect 2",
          {{"patch_size", "[1]", false},
           {"freq_dim", "256", false},
           {"has_image_input", "false", false},
           {"vae_type", R"("dac")"}});
  const auto size = [&](const std::string& key) { return json[key].integer(1, kWidest); };
  const Config usual;
  Config c{.text = read_qwen3_config(io::Json::read(folder / "text_encoder/config.json")),
           .latent_width = size("in_dim"),
           .width = size("dim"),
           .hidden = size("ffn_dim"),
           .heads = size("num_heads"),
           .layers = json["num_layers"].integer(1, 512),
           .epsilon = static_cast<float>(json["eps"].number(0, 1)),
           .decoder = find_decoder(weights),
           .sample_rate = size_or(index, "sample_rate", usual.sample_rate, 384'000),
           .seconds = size_or(index, "max_inference_seconds", usual.seconds)};
  if (size("out_dim") != c.latent_width) throw json["out_dim"].unexpected("the same as in_dim");
  if (size("text_dim") != c.text.width) throw json["text_dim"].unexpected("the text encoder's hidden_size");
  if (c.width % (2 * c.heads) != 0) throw json["num_heads"].unexpected("a number that leaves heads of an even width");
  if (c.latents() < 1 || c.latents() > kMostLatents) {
    throw Error("{}: sample_rate and max_inference_seconds make {} latents; expected 1 to {}",
                (folder / "model_index.json").string(), c.latents(), kMostLatents);
  }
  return c;
}

}  // namespace tachy::moss_sound
