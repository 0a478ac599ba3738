#include "models/decoder/checkpoint.h"

#include <xxhash.h>

#include "graph/stored.h"

namespace tachy::decoder {

Checkpoint::Checkpoint(const std::filesystem::path& folder)
    : config_(read_config(io::Json::read(folder / "config.json"))),
      file_(io::find_weights(folder)),
      weights_(io::read_model_weights(file_)),
      prefix_(weights_.tensors.contains("model.language_model.norm.weight") ? "model.language_model." : "model.") {
  // A fine-tune may have trained its head and left the flag, and transformers then uses the head too.
  if (weights_.tensors.contains(kHead)) config_.tied_head = false;
  // The forward pass is the only list of names and shapes, so write its smallest graph and see what it asks for.
  Graph graph;
  graph.begin_entry("check");
  const Value token = graph.input("token", DType::i32, {1, 1, 1});
  logits({token, token, graph.input("first", DType::i32, {1})}, *this, config_, {.context = 1, .longest_run = 1});
  for (const auto& [name, tensor] : weights_.tensors) {
    if (asked_.contains(name) || is_unused(name)) continue;
    throw Error(
        "{}: tensor {} is not part of the model that config.json describes, and ignoring it could change the text. "
        "Merge any adapters into the weights, or use the config.json that belongs to them",
        file_.string(), name);
  }
}

Value Checkpoint::load(Graph& graph, const std::string& name, const Shape& shape) {
  const std::string whole = name == kHead ? name : prefix_ + name;
  const bool is_stack = shape.size() == 3 && weights_.matrices.contains(io::stack_name(whole));
  const std::string stored = is_stack ? io::stack_name(whole) : whole;
  const Shape expected = is_stack ? Shape{row_count(shape), shape.back()} : shape;
  const auto found = weights_.tensors.find(stored);
  if (found == weights_.tensors.end()) {
    throw Error("{}: tensor {} is missing; expected a whole model. Save or download it again", file_.string(), stored);
  }
  if (found->second.shape != expected) {
    throw Error("{}: tensor {} has shape {}; expected {}. Use the config.json that belongs to these weights",
                file_.string(), stored, to_string(found->second.shape), to_string(expected));
  }
  asked_.insert(stored);
  const auto matrix = weights_.matrices.find(stored);
  if (matrix == weights_.matrices.end()) return graph.tensor(whole, found->second);
  const Value decoded = add_stored(graph, whole, matrix->second);
  return is_stack ? reshape(decoded, shape) : decoded;
}

std::string Checkpoint::fingerprint() {
  std::string list;
  for (const auto& [name, tensor] : tensors()) {
    list += fmt::format("{} {} {}\n", name, to_string(tensor.dtype), to_string(tensor.shape));
  }
  return fmt::format("{:016x}", XXH3_64bits(list.data(), list.size()));
}

io::Tensors Checkpoint::tensors() const {
  io::Tensors used = weights_.tensors;
  std::erase_if(used, [&](const auto& entry) { return !asked_.contains(entry.first); });
  return used;
}

std::optional<std::string> Checkpoint::tied_head() const {
  return config_.tied_head ? std::optional(prefix_ + "embed_tokens.weight") : std::nullopt;
}

// Other towers, stored frequencies, and the keys and values of layers that use another's.
bool Checkpoint::is_unused(const std::string& name) const {
  if (name.ends_with(".inv_freq")) return true;
  if (!name.starts_with(prefix_)) return prefix_ != "model.";
  for (size_t i = 0; i < config_.layers.size(); ++i) {
    const std::string attention = fmt::format("{}layers.{}.self_attn.", prefix_, i);
    if (config_.layers[i].cache_of && (name.starts_with(attention + "k_") || name.starts_with(attention + "v_")))
      return true;
  }
  return false;
}

}  // namespace tachy::decoder
