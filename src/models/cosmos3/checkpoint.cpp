#include "models/cosmos3/checkpoint.h"

#include <xxhash.h>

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

}  // namespace

bool is_pipeline(const std::filesystem::path& folder) { return exists(folder / "model_index.json"); }

Checkpoint::Checkpoint(const std::filesystem::path& folder) : folder_(folder) {
  if (!is_pipeline(folder)) {
    throw Error("{} has no model_index.json; expected Cosmos3-Edge as diffusers saves it", folder.string());
  }
  config_ = read_config(folder);
  for (const std::string part : {"transformer", "vae"}) {
    for (auto& [name, tensor] : io::read_weights(io::find_weights(folder / part, "diffusion_pytorch_model"))) {
      if (std::string whole = fmt::format("{}.{}", part, name); !is_unused(whole)) tensors_[whole] = std::move(tensor);
    }
  }

  // The forward pass is the only list of names and shapes, so write its smallest graph and see what it asks for.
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
  for (const auto& [name, tensor] : tensors_) {
    if (asked_.contains(name)) continue;
    throw Error(
        "{}: tensor {} is not part of the model that the configs describe, and ignoring it could change the actions. "
        "Merge any adapters into the weights, or use the configs that belong to them",
        folder.string(), name);
  }
}

Value Checkpoint::load(Graph& graph, const std::string& name, const Shape& shape) {
  const auto found = tensors_.find(name);
  if (found == tensors_.end()) {
    throw Error("{}: tensor {} is missing; expected a whole model. Save or download it again", folder_.string(), name);
  }
  const HostTensor& tensor = found->second;
  if (tensor.shape != shape) {
    throw Error("{}: tensor {} has shape {}; expected {}. Use the configs that belong to these weights",
                folder_.string(), name, to_string(tensor.shape), to_string(shape));
  }
  if (tensor.dtype != DType::f32 && tensor.dtype != DType::bf16) {
    throw Error("{}: tensor {} is {}; expected f32 or bf16. Load the original, and choose a --precision",
                folder_.string(), name, to_string(tensor.dtype));
  }
  asked_.insert(name);
  return graph.tensor(name, tensor);
}

std::string Checkpoint::fingerprint() {
  if (!fingerprint_.empty()) return fingerprint_;
  std::string list;
  for (const auto& [name, tensor] : tensors_) {
    list +=
        fmt::format("{} {} {:016x}\n", name, to_string(tensor.dtype), XXH3_64bits(tensor.data.get(), tensor.bytes()));
  }
  return fingerprint_ = fmt::format("{:016x}", XXH3_64bits(list.data(), list.size()));
}

}  // namespace tachy::cosmos3
