// The sizes and options of a decoder: Gemma 4, Qwen3 or Llama.
#pragma once

#include <optional>
#include <string_view>
#include <vector>

#include "graph/functions.h"
#include "io/json.h"

namespace tachy::decoder {

enum class Family : uint8_t {
  llama,
  qwen3,   // Adds a norm of each query and key head.
  gemma4,  // Also adds norms of values and after each branch, scales embeddings and layers, and scales no scores.
};

struct Layer {
  int64_t kv_heads = 0;
  int64_t head_dim = 0;
  std::optional<int64_t> window;
  std::vector<float> frequencies;  // Of each rotary pair.
  bool values_from_keys = false;   // Whether the keys' projection makes the values too.
  std::optional<size_t> cache_of;  // The earlier layer whose keys and values it uses, having none itself.
  int64_t hidden = 0;
};

struct Mixture {
  int64_t experts = 0;
  int64_t chosen = 0;
  int64_t hidden = 0;
};

struct Config {
  Family family{};
  int64_t vocabulary = 0;
  int64_t context = 0;
  int64_t width = 0;
  int64_t heads = 0;
  float epsilon = 0;
  Fn activation{};
  bool tied_head = false;
  std::optional<float> softcap;
  std::optional<Mixture> mixture;  // Beside every layer's MLP.
  int64_t per_layer_width = 0;     // Of the embeddings that each layer has of its own.
  std::vector<Layer> layers;
};

bool is_model_type(const std::string& name);
// From transformers' config.json. Throws, naming it, for anything that would make the model compute otherwise.
Config read_config(const io::Json& json);

inline constexpr auto kPresetNames =
    std::to_array<std::string_view>({"gemma4-26b", "gemma4-31b", "gemma4-e2b", "gemma4-e4b"});
// The published model of such a name, perhaps with only its first layers.
std::optional<Config> find_preset(std::string_view name, std::optional<int64_t> layers = {});

}  // namespace tachy::decoder
