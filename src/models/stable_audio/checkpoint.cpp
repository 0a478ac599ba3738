#include "models/stable_audio/checkpoint.h"

#include <algorithm>
#include <array>

#include "io/tensors/quantization_config.h"
#include "models/stable_audio/pipeline.h"
#include "nn/audio/weight_norm.h"

namespace tachy::stable_audio {
namespace {

using Renaming = std::pair<std::string_view, std::string_view>;

// Stability's, and diffusers'. They apply in this order.
constexpr auto kRenamings = std::to_array<Renaming>(
    {{"conditioner.conditioners.prompt.padding_embedding", "transformer.prompt_padding_embedding"},
     {"conditioner.conditioners.seconds_total.embedder.embedding.1.", "duration_embedder.linear."},
     {"model.model.transformer.layers.", "transformer.transformer_blocks."},
     {"model.model.transformer.project_", "transformer.proj_"},
     {"model.model.transformer.", "transformer."},
     {"model.model.", "transformer."},
     {"pretransform.model.", "vae."},
     {"vae.decoder.layers.1.", "vae.decoder.proj."},
     {"vae.decoder.layers.3.", "vae.decoder.blocks.0."},
     {"text_encoder.model.", "text_encoder."},
     {".ff.ff.0.proj.", ".ff.proj_in."},
     {".ff.ff.2.", ".ff.proj_out."}});
constexpr auto kDecoderRenamings =
    std::to_array<Renaming>({{".pre_norm.", ".norm_attn."}, {".ff_norm.", ".norm_ff."}, {".self_attn.", ".attn."}});

std::string usual_name(std::string name) {
  const auto rename = [&](const Renaming& each) {
    if (const size_t at = name.find(each.first); at != std::string::npos)
      name.replace(at, each.first.size(), each.second);
  };
  std::ranges::for_each(kRenamings, rename);
  if (name.starts_with("vae.")) std::ranges::for_each(kDecoderRenamings, rename);
  return nn::usual_weight_norm_name(name);
}

// They serve to encode audio, to inpaint it, or to decode text.
bool is_unused(const std::string& name, const Config& config) {
  const auto starts = {"vae.encoder.",         "vae.bottleneck.bias",   "vae.bottleneck.scal",
                       "vae.bottleneck.noise", "text_encoder.decoder.", "text_encoder.lm_head."};
  const char* inpainting = config.transformer.inpaints ? ".to_local_embed.0.weight" : ".to_local_embed.";
  return std::ranges::any_of(starts, [&](const char* start) { return name.starts_with(start); }) ||
         name.find(inpainting) != std::string::npos;
}

std::unique_ptr<Checkpoint> read_files(const std::filesystem::path& folder, const Config& config) {
  constexpr auto kOthers = io::OtherTypes::convert;
  if (config.layout == Layout::diffusers) {
    const std::vector<std::string> parts{"text_encoder", "duration_embedder", "transformer", "vae"};
    return std::make_unique<Checkpoint>(folder, parts, kOthers, usual_name);
  }
  auto weights = std::make_unique<Checkpoint>(io::find_weights(folder), kOthers, usual_name);
  weights->extras.subfolders = {config.tokenizer};
  // `tachy quantize` saves all the parts in one file.
  if (exists(folder / io::kQuantizationFile)) return weights;
  const std::filesystem::path file = io::find_weights(folder / config.tokenizer);
  io::ModelWeights text;
  for (const auto& [name, tensor] : io::read_weights(file, kOthers))
    text.tensors[usual_name("text_encoder." + name)] = tensor;
  weights->replace(text, file.string());
  return weights;
}

}  // namespace

std::unique_ptr<Checkpoint> read_checkpoint(const std::filesystem::path& folder, Config& config) {
  std::unique_ptr<Checkpoint> weights = read_files(folder, config);
  weights->drop([&](const std::string& name) { return is_unused(name, config); });
  config.decoder.stores_frequencies = weights->tensors().contains("vae.decoder.blocks.0.transformers.0.rope.inv_freq");
  weights->check_against([&](Graph& graph) {
    if (config.layout == Layout::diffusers) {
      constexpr auto kFrequencies = "duration_embedder.freqs";
      weights->load(graph, kFrequencies, {config.duration.features / 2});
      config.duration.frequencies = io::to_floats(weights->tensor(kFrequencies));
    }
    Pipeline(*weights, config, {.seconds = 1}).write_entries(graph);
  });
  return weights;
}

}  // namespace tachy::stable_audio
