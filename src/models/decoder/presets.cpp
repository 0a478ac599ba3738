// The published sizes of Gemma 4, for benchmarks on random weights.
#include <fmt/format.h>

#include <algorithm>

#include "models/decoder/config.h"

namespace tachy::decoder {
namespace {

struct Preset {
  int64_t layers;
  int64_t period;  // Of the full layers.
  int64_t owners;  // The first layers, which have keys and values of their own.
  std::string_view members;
};

constexpr std::string_view kCommon = R"(
    "model_type": "gemma4_text", "vocab_size": 262144, "final_logit_softcapping": 30,
    "rope_parameters": {
      "sliding_attention": {"rope_theta": 1e4},
      "full_attention": {"rope_type": "proportional", "partial_rotary_factor": 0.25, "rope_theta": 1e6}})";

// In the order of their names.
constexpr std::array kPresets{Preset{30, 6, 30, R"(
    "hidden_size": 2816, "intermediate_size": 2112, "num_attention_heads": 16, "num_key_value_heads": 8,
    "num_global_key_value_heads": 2, "attention_k_eq_v": true, "sliding_window": 1024, "max_position_embeddings": 262144,
    "hidden_size_per_layer_input": 0,
    "enable_moe_block": true, "num_experts": 128, "top_k_experts": 8, "moe_intermediate_size": 704)"},
                              Preset{60, 6, 60, R"(
    "hidden_size": 5376, "intermediate_size": 21504, "num_attention_heads": 32, "num_key_value_heads": 16,
    "num_global_key_value_heads": 4, "attention_k_eq_v": true, "sliding_window": 1024, "max_position_embeddings": 262144,
    "hidden_size_per_layer_input": 0)"},
                              Preset{35, 5, 15, R"(
    "hidden_size": 1536, "intermediate_size": 6144, "num_attention_heads": 8, "num_key_value_heads": 1,
    "use_double_wide_mlp": true, "sliding_window": 512, "max_position_embeddings": 131072)"},
                              Preset{42, 6, 24, R"(
    "hidden_size": 2560, "intermediate_size": 10240, "num_attention_heads": 8, "num_key_value_heads": 2,
    "sliding_window": 512, "max_position_embeddings": 131072)"}};
static_assert(kPresets.size() == kPresetNames.size());

}  // namespace

std::optional<Config> find_preset(std::string_view name, std::optional<int64_t> layers) {
  const auto* found = std::ranges::find(kPresetNames, name);
  if (found == kPresetNames.end()) return std::nullopt;
  const Preset& preset = kPresets.at(found - kPresetNames.begin());
  std::vector<std::string_view> types(std::min(layers.value_or(preset.layers), preset.layers), "sliding_attention");
  for (int64_t i = preset.period; i <= std::ssize(types); i += preset.period) types[i - 1] = "full_attention";
  const std::string text =
      fmt::format(R"({{{}, {}, "num_hidden_layers": {}, "num_kv_shared_layers": {}, "layer_types": ["{}"]}})", kCommon,
                  preset.members, types.size(), std::max<int64_t>(std::ssize(types) - preset.owners, 0),
                  fmt::join(types, R"(", ")"));
  return read_config(io::Json::parse(text, std::string(name)));
}

}  // namespace tachy::decoder
