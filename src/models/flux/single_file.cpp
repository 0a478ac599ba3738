#include "models/flux/single_file.h"

#include <algorithm>
#include <array>
#include <boost/algorithm/string/replace.hpp>
#include <cmath>

#include "core/error.h"
#include "models/flux/original_names.h"

namespace tachy::flux {
namespace {

using Replacement = std::pair<std::string_view, std::string_view>;

constexpr std::string_view kTransformer = "transformer.";

// The first that starts a name says which part it is of.
constexpr auto kPartPrefixes = std::to_array<Replacement>({{"model.diffusion_model.", kTransformer},
                                                           {"diffusion_model.", kTransformer},
                                                           {kTransformer, kTransformer},
                                                           {"vae.", "vae."},
                                                           {"first_stage_model.", "vae."},
                                                           {"text_encoders.clip_l.transformer.", "text_encoder."},
                                                           {"text_encoders.t5xxl.transformer.", "text_encoder_2."},
                                                           {"text_encoders.qwen3_4b.transformer.", "text_encoder."},
                                                           {"text_encoders.qwen3_8b.transformer.", "text_encoder."},
                                                           {"", kTransformer}});

// In this order. The original decoder counts its stages from the pixels.
constexpr auto kAutoencoderNames = std::to_array<Replacement>({{".mid.block_1.", ".mid_block.resnets.0."},
                                                               {".mid.block_2.", ".mid_block.resnets.1."},
                                                               {".attn_1.norm.", ".attn_1.group_norm."},
                                                               {".attn_1.q.", ".attn_1.to_q."},
                                                               {".attn_1.k.", ".attn_1.to_k."},
                                                               {".attn_1.v.", ".attn_1.to_v."},
                                                               {".attn_1.proj_out.", ".attn_1.to_out.0."},
                                                               {".mid.attn_1.", ".mid_block.attentions.0."},
                                                               {".up.0.", ".up_blocks.3."},
                                                               {".up.1.", ".up_blocks.2."},
                                                               {".up.2.", ".up_blocks.1."},
                                                               {".up.3.", ".up_blocks.0."},
                                                               {".down.", ".down_blocks."},
                                                               {".block.", ".resnets."},
                                                               {".downsample.", ".downsamplers.0."},
                                                               {".upsample.", ".upsamplers.0."},
                                                               {".nin_shortcut.", ".conv_shortcut."},
                                                               {".norm_out.", ".conv_norm_out."},
                                                               {".encoder.quant_conv.", ".quant_conv."},
                                                               {".decoder.post_quant_conv.", ".post_quant_conv."}});

// Markers of quantisation, which the tensors' types repeat; activations' scales, which are computed at run time; and
// what ComfyUI keeps beside a text encoder.
bool is_needless(const std::string& name) {
  const auto endings = {"scaled_fp8", ".comfy_quant", ".scale_input", ".input_scale", ".logit_scale", ".spiece_model"};
  return std::ranges::any_of(endings, [&](const char* ending) { return name.ends_with(ending); });
}

std::string part_name(const std::string& stored) {
  const auto* prefix =
      std::ranges::find_if(kPartPrefixes, [&](const auto& each) { return stored.starts_with(each.first); });
  std::string name = std::string(prefix->second) + stored.substr(prefix->first.size());
  if (name.starts_with("vae.")) {
    for (const auto& [theirs, ours] : kAutoencoderNames) boost::replace_first(name, theirs, ours);
  }
  return usual_text_name(name);
}

// Takes the tensor that holds a weight's scale from the others. Gives f32 [rows, 1], which is ones if there is none.
HostTensor take_row_scales(const std::string& name, int64_t rows, io::Tensors& tensors, const std::string& place) {
  const std::string module = name.substr(0, name.rfind('.'));
  auto found = tensors.extract(module + ".scale_weight");
  if (!found) found = tensors.extract(module + ".weight_scale");
  std::vector<float> scales{1};
  if (found) {
    const HostTensor& stored = found.mapped();
    scales = io::to_floats(stored);
    const bool fits = scales.size() == 1 || stored.shape == Shape{rows, 1} || stored.shape == Shape{rows};
    const auto is_scale = [](float scale) { return std::isfinite(scale) && scale >= 0; };
    if (!fits || (stored.dtype != DType::f32 && stored.dtype != DType::bf16) ||
        !std::ranges::all_of(scales, is_scale)) {
      throw Error(
          "{} has scales {} {}; expected a finite, positive float for the tensor or for each row. Use the bf16 file",
          place, to_string(stored.dtype), to_string(stored.shape));
    }
  }
  scales.resize(rows, scales[0]);
  return HostTensor::from(DType::f32, {rows, 1}, std::move(scales));
}

// Only a matrix stays FP8.
HostTensor checked(HostTensor tensor, const std::string& place) {
  if (tensor.dtype == DType::i8 || tensor.dtype == DType::u8) {
    throw Error(
        "{} is {}, as in an INT8, NVFP4 or NF4 checkpoint; expected floats or FP8. Use the bf16 file and --precision",
        place, to_string(tensor.dtype));
  }
  if (tensor.dtype != DType::e4m3) return tensor;
  // A GPU's expansion of codes would not pass NaN on.
  if (std::ranges::any_of(tensor.as<uint8_t>(), [](uint8_t code) { return (code & 0x7F) == 0x7F; })) {
    throw Error("{} holds NaN; download or convert the model again", place);
  }
  return tensor.shape.size() == 2 ? tensor : HostTensor::from(DType::f32, tensor.shape, io::to_floats(tensor));
}

// The layer's parts are the names of whole tensors.
JoinedLayer pieces_of(const std::string& name, const std::map<std::string, JoinedLayer>& originals) {
  const size_t dot = name.rfind('.');
  const size_t start = kTransformer.size();
  const auto found =
      name.starts_with(kTransformer) && dot > start ? originals.find(name.substr(start, dot - start)) : originals.end();
  if (found == originals.end()) return {{name}};
  JoinedLayer layer = found->second;
  for (std::string& part : layer.parts) part += name.ends_with(".scale") ? ".weight" : name.substr(dot);
  return layer;
}

io::Tensors read_parts(const std::filesystem::path& file) {
  if (file.extension() == ".gguf") throw Error("{} is a GGUF file; use a safetensors one", file.string());
  if (!is_single_file(file)) {
    throw Error("{} holds no whole FLUX transformer. If it is a LoRA, pass it as --lora", file.string());
  }
  io::Tensors tensors;
  for (auto [stored, tensor] : io::read_safetensors(file, io::OtherTypes::convert)) {
    if (is_needless(stored)) continue;
    const std::string name = part_name(stored);
    // The original autoencoder's attention is made of 1×1 convolutions.
    if (name.find(".mid_block.attentions.") != std::string::npos && tensor.shape.size() == 4 && tensor.shape[2] == 1 &&
        tensor.shape[3] == 1) {
      tensor.shape.resize(2);
    }
    if (!tensors.emplace(name, checked(tensor, fmt::format("{}: tensor {:.200}", file.string(), stored))).second) {
      throw Error("{}: tensor {:.200} is there under two names; keep one", file.string(), stored);
    }
  }
  for (const auto& [name, other] : kTextTies) {
    if (auto tied = tensors.extract(other)) tensors.emplace(name, tied.mapped());
  }
  return tensors;
}

}  // namespace

bool is_single_file(const std::filesystem::path& path) {
  return std::ranges::any_of(io::read_tensor_names(path), [](const std::string& stored) {
    const std::string name = part_name(stored);
    return name == "transformer.img_in.weight" || name == "transformer.x_embedder.weight";
  });
}

io::ModelWeights read_single_file(const std::filesystem::path& file, const TransformerConfig& config) {
  const std::map<std::string, JoinedLayer> originals = original_layers(config);
  const auto place = [&](const std::string& name) { return fmt::format("{}: tensor {:.200}", file.string(), name); };
  io::Tensors tensors = read_parts(file);
  io::Tensors scales;
  for (const auto& [name, tensor] : io::Tensors(tensors)) {
    if (tensor.dtype != DType::e4m3 || tensor.bytes() == 0 || !tensors.contains(name)) continue;
    scales[name] = take_row_scales(name, tensor.shape[0], tensors, place(name));
  }

  io::ModelWeights weights;
  for (const auto& [name, tensor] : tensors) {
    const JoinedLayer layer = pieces_of(name, originals);
    const std::vector<HostTensor> pieces =
        tensor.shape.empty() && layer.parts.size() == 1 ? std::vector{tensor} : layer.split(tensor, place(name));
    for (size_t i = 0; i < pieces.size(); ++i) {
      if (!weights.tensors.emplace(layer.parts[i], pieces[i]).second) {
        throw Error("{} is there under two names; keep one", place(name));
      }
      if (!scales.contains(name)) continue;
      weights.matrices[layer.parts[i]] = {pieces[i], layer.split(scales.at(name), place(name))[i], tensor.shape[1]};
    }
  }
  return weights;
}

}  // namespace tachy::flux
