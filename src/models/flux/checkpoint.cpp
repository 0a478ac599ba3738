#include "models/flux/checkpoint.h"

#include "models/flux/autoencoder.h"
#include "models/flux/transformer.h"
#include "nn/flow.h"

namespace tachy::flux {

std::unique_ptr<Checkpoint> read_checkpoint(const std::filesystem::path& folder, const Config& config) {
  std::vector<std::string> parts{"transformer", "vae", "text_encoder"};
  if (config.text.family == Family::flux1) parts.emplace_back("text_encoder_2");
  auto weights = std::make_unique<Checkpoint>(folder, parts, io::OtherTypes::convert, usual_text_name, kTextTies);
  weights->drop([&](const std::string& name) {
    const auto encoding = {"vae.encoder.", "vae.quant_conv.", "vae.bn.num_batches_tracked"};
    return std::ranges::any_of(encoding, [&](const char* start) { return name.starts_with(start); }) ||
           is_unused_text(config.text, name);
  });
  weights->check_against([&](Graph& graph) {
    const Prompt prompt = encode_prompt(graph, *weights, config.text);
    const Value time = graph.input("time", DType::f32, {1, 1, nn::kTimestepWidth});
    const Step step{.tokens = graph.input("latents", DType::f32, {1, 1, config.transformer.token_width}),
                    .across = 1,
                    .text = prompt.rows,
                    .modulations = modulate({time, time, prompt.pooled}, *weights, config.transformer),
                    .index = graph.input("index", DType::i32, {1, 1})};
    decode(unpack(velocity(step, *weights, config.transformer), *weights, config), *weights, config.decoder);
  });
  return weights;
}

}  // namespace tachy::flux
