#include "models/decoder/weights.h"

#include <algorithm>

#include "io/tensors/stack.h"

namespace tachy::decoder {
namespace {

constexpr auto kHead = "lm_head.weight";

// Other towers, stored frequencies, and the keys and values of layers that use another's.
bool is_unused(const std::string& name, const std::string& prefix, const Config& config) {
  if (name.ends_with(".inv_freq")) return true;
  if (!name.starts_with(prefix)) return prefix != "model." && name != kHead;
  for (size_t i = 0; i < config.layers.size(); ++i) {
    const std::string attention = fmt::format("{}layers.{}.self_attn.", prefix, i);
    if (config.layers[i].cache_of && (name.starts_with(attention + "k_") || name.starts_with(attention + "v_")))
      return true;
  }
  return false;
}

// Quantisers save each expert as three linear layers, where transformers has two stacks for all of them.
void stack_experts(io::ModelWeights& weights, const std::string& layer, int64_t count, const std::string& origin) {
  for (const std::string& experts : {layer + "experts.", layer + "moe.experts."}) {
    if (!weights.tensors.contains(experts + "0.down_proj.weight")) continue;
    const auto stack = [&](const char* name, std::initializer_list<const char*> projections) {
      std::vector<std::string> parts;
      for (int64_t expert = 0; expert < count; ++expert) {
        for (const char* each : projections) parts.push_back(fmt::format("{}{}.{}.weight", experts, expert, each));
      }
      io::stack_matrices(weights, parts, layer + name, count, origin);
    };
    stack("experts.gate_up_proj", {"gate_proj", "up_proj"});
    stack("experts.down_proj", {"down_proj"});
  }
}

}  // namespace

std::unique_ptr<Checkpoint> read_weights(const std::filesystem::path& folder, Config& config) {
  const std::filesystem::path file = io::find_weights(folder);
  io::ModelWeights stored = io::read_model_weights(file, io::OtherTypes::convert_f16);
  const std::string prefix =
      stored.tensors.contains("model.language_model.norm.weight") ? "model.language_model." : "model.";
  for (size_t i = 0; config.mixture && i < config.layers.size(); ++i) {
    stack_experts(stored, fmt::format("{}layers.{}.", prefix, i), config.mixture->experts, file);
  }
  auto weights = std::make_unique<Checkpoint>(file, std::move(stored));
  weights->stored_name = [prefix](const std::string& name) { return name == kHead ? name : prefix + name; };
  // A fine-tune may have trained its head and left the flag, and transformers then uses the head too.
  if (weights->tensors().contains(kHead)) config.tied_head = false;
  if (config.tied_head) weights->extras.tied_heads[prefix + "embed_tokens.weight"] = kHead;
  weights->drop([&](const std::string& name) { return is_unused(name, prefix, config); });
  return weights;
}

}  // namespace tachy::decoder
