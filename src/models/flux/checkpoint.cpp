#include "models/flux/checkpoint.h"

#include <algorithm>

#include "models/flux/autoencoder.h"
#include "models/flux/transformer.h"
#include "nn/flow.h"
#include "nn/layers.h"

namespace tachy::flux {
namespace {

io::Tensors read_tensors(const std::filesystem::path& folder, const Config& config) {
  std::vector<std::string> parts{"transformer", "vae", "text_encoder"};
  if (config.text.family == Family::flux1) parts.emplace_back("text_encoder_2");
  io::Tensors used;
  for (auto& [stored, tensor] : read_pipeline(folder, parts, io::OtherTypes::convert)) {
    const std::string name = usual_text_name(stored);
    const auto encoding = {"vae.encoder.", "vae.quant_conv.", "vae.bn.num_batches_tracked"};
    const bool encodes = std::ranges::any_of(encoding, [&](const char* start) { return name.starts_with(start); });
    if (!encodes && !is_unused_text(config.text, name)) used[name] = std::move(tensor);
  }
  return used;
}

}  // namespace

Checkpoint::Checkpoint(const std::filesystem::path& folder, const Config& config, const std::vector<Lora>& loras)
    : StoredWeights(folder, read_tensors(folder, config)) {
  Graph graph;
  graph.begin_entry("check");
  const Prompt prompt = encode_prompt(graph, *this, config.text);
  const Value waves = graph.input("waves", DType::f32, {1, 1, nn::kTimestepWidth});
  const Step step{.tokens = graph.input("latents", DType::f32, {1, 1, config.transformer.token_width}),
                  .across = 1,
                  .text = prompt.rows,
                  .modulations = modulate({waves, waves, prompt.pooled}, *this, config.transformer),
                  .index = graph.input("index", DType::i32, {1, 1})};
  decode(unpack(velocity(step, *this, config.transformer), *this, config), *this, config.decoder);
  refuse_unasked();
  for (const Lora& lora : loras) changes_.merge(read_lora(lora, tensors(), config.transformer));
}

Value Checkpoint::load(Graph& graph, const std::string& name, const Shape& shape) {
  Value weight = StoredWeights::load(graph, name, shape);
  const auto [first, end] = changes_.equal_range(name);
  for (auto change = first; change != end; ++change) {
    const auto& [down, up, scale] = change->second;
    const std::string own = fmt::format("{} lora {}", name, std::distance(first, change));
    weight = nn::add_lora(weight, graph.tensor(own + " down", down), graph.tensor(own + " up", up), scale);
  }
  return weight;
}

}  // namespace tachy::flux
