#include "models/cosmos3/checkpoint.h"

#include <algorithm>

#include "core/error.h"
#include "models/cosmos3/cosmos3.h"

namespace tachy::cosmos3 {
namespace {

// What makes text, video and sound.
bool is_unused(std::string_view name) {
  const auto parts = {"transformer.norm.",  "transformer.lm_head.", "transformer.proj_out.",
                      "transformer.audio_", "vae.decoder.",         "vae.post_quant_conv."};
  return std::ranges::any_of(parts, [&](const char* part) { return name.starts_with(part); });
}

Config read_pipeline_config(const std::filesystem::path& folder) {
  if (exists(folder / "model_index.json")) return read_config(folder);
  throw Error("{} has no model_index.json; expected Cosmos3-Edge as diffusers saves it", folder.string());
}

io::Tensors read_tensors(const std::filesystem::path& folder) {
  io::Tensors tensors = read_pipeline(folder, {"transformer", "vae"});
  std::erase_if(tensors, [](const auto& named) { return is_unused(named.first); });
  return tensors;
}

}  // namespace

Checkpoint::Checkpoint(const std::filesystem::path& folder) : Checkpoint(folder, read_pipeline_config(folder)) {}

Checkpoint::Checkpoint(const std::filesystem::path& folder, Config config)
    : StoredWeights(folder, read_tensors(folder)), config_(std::move(config)) {
  Graph graph;
  graph.begin_entry("check");
  const Value first = graph.input("first", DType::i32, {1});
  const Value token = with_length(graph.input("token", DType::i32, {1, 1, 1}), first);
  const Value pixels = graph.input("pixels", DType::f32, {1 + kLatentFrames, kLatentPixels, kLatentPixels, 3});
  const Conditions given{read_caption({token, token, first}, *this, config_),
                         embed_video(pixels, 1, 1, *this, config_),
                         graph.input("positions", DType::f32, {1, 3, 3}),
                         {.width = 1}};
  velocity(graph.input("action", DType::f32, {1, 1, 1}), 0, given, *this, config_);
  refuse_unasked();
}

}  // namespace tachy::cosmos3
