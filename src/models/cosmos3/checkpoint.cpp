#include "models/cosmos3/checkpoint.h"

#include <algorithm>

#include "models/cosmos3/cosmos3.h"

namespace tachy::cosmos3 {
namespace {

// What makes text, video and sound.
bool is_unused(std::string_view name) {
  const auto parts = {"transformer.norm.",  "transformer.lm_head.", "transformer.proj_out.",
                      "transformer.audio_", "vae.decoder.",         "vae.post_quant_conv."};
  return std::ranges::any_of(parts, [&](const char* part) { return name.starts_with(part); });
}

}  // namespace

std::unique_ptr<Checkpoint> read_checkpoint(const std::filesystem::path& folder, const Config& config) {
  auto weights =
      std::make_unique<Checkpoint>(folder, std::vector<std::string>{"transformer", "vae"}, io::OtherTypes::refuse);
  weights->drop(is_unused);
  weights->check_against([&](Graph& graph) {
    const Value first = graph.input("first", DType::i32, {1});
    const Value token = with_length(graph.input("token", DType::i32, {1, 1, 1}), first);
    const Value pixels = graph.input("pixels", DType::f32, {1 + kLatentFrames, kLatentPixels, kLatentPixels, 3});
    const Conditions given{read_caption({token, token, first}, *weights, config),
                           embed_video(pixels, 1, 1, *weights, config),
                           graph.input("positions", DType::f32, {1, 3, 3}),
                           {.width = 1}};
    velocity(graph.input("action", DType::f32, {1, 1, 1}), 0, given, *weights, config);
  });
  return weights;
}

}  // namespace tachy::cosmos3
