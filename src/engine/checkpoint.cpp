#include "engine/checkpoint.h"

#include <xxhash.h>

#include "core/error.h"
#include "engine/merge_lora.h"
#include "graph/ops.h"
#include "graph/stored.h"
#include "io/tensors/quantization_config.h"

namespace tachy {
namespace {

namespace fs = std::filesystem;

std::string digest(const void* bytes, size_t size) { return fmt::format("{:016x}", XXH3_64bits(bytes, size)); }

template <class Map>
Map renamed(const Map& stored, const Checkpoint::Rename& rename, const std::string& origin) {
  if (!rename) return stored;
  Map usual;
  for (const auto& [name, entry] : stored) {
    if (usual.emplace(rename(name), entry).second) continue;
    throw Error("{} holds tensor {} under two spellings; remove one", origin, rename(name));
  }
  return usual;
}

io::ModelWeights read_pipeline(const fs::path& folder, const std::vector<std::string>& parts, io::OtherTypes others) {
  // `tachy quantize` saves all the parts in one file.
  if (exists(folder / io::kQuantizationFile)) return io::read_model_weights(io::find_weights(folder));
  io::ModelWeights weights;
  for (const std::string& part : parts) {
    const bool is_transformers = part.starts_with("text_encoder") || part == "language_model";
    const char* stem = is_transformers ? "model" : "diffusion_pytorch_model";
    for (auto& [name, tensor] : io::read_weights(io::find_weights(folder / part, stem), others)) {
      weights.tensors[fmt::format("{}.{}", part, name)] = std::move(tensor);
    }
  }
  return weights;
}

}  // namespace

Checkpoint::Checkpoint(const fs::path& file, io::OtherTypes others, const Rename& rename, const Ties& ties)
    : extras{file.parent_path()}, origin_(file.string()) {
  const io::Adapter adapter =
      file.filename() == io::kAdapterWeights ? io::read_adapter(file.parent_path()) : io::Adapter{.base = file};
  if (adapter.base != file) origin_ += " on " + adapter.base.string();
  adopt(io::read_model_weights(adapter.base, others), rename, ties);
  for (const auto& [name, tensor] : renamed(adapter.replacements, rename, origin_)) {
    weights_.tensors[name] = tensor;
    weights_.matrices.erase(name);
  }
  factors_.merge(renamed(adapter.factors, rename, origin_));
}

Checkpoint::Checkpoint(const fs::path& file, io::ModelWeights weights)
    : extras{file.parent_path()}, origin_(file.string()), weights_(std::move(weights)) {}

Checkpoint::Checkpoint(const fs::path& folder, const std::vector<std::string>& parts, io::OtherTypes others,
                       const Rename& rename, const Ties& ties)
    : extras{folder}, origin_(folder.string()) {
  adopt(read_pipeline(folder, parts, others), rename, ties);
  for (const fs::directory_entry& entry : fs::directory_iterator(folder)) {
    const fs::path name = entry.path().filename();
    if (entry.is_directory() && !name.string().starts_with('.')) extras.subfolders.push_back(name);
  }
}

void Checkpoint::adopt(const io::ModelWeights& stored, const Rename& rename, const Ties& ties) {
  weights_ = {renamed(stored.tensors, rename, origin_), renamed(stored.matrices, rename, origin_), stored.run_as};
  for (const auto& [name, other] : ties) {
    if (!tensors().contains(other) || !weights_.tensors.emplace(name, tensors().at(other)).second) continue;
    if (weights_.matrices.contains(other)) weights_.matrices.emplace(name, weights_.matrices.at(other));
  }
}

void Checkpoint::drop(const Filter& is_unused) {
  const auto is_dropped = [&](const auto& entry) { return is_unused(entry.first); };
  std::erase_if(weights_.matrices, is_dropped);
  std::erase_if(factors_, is_dropped);
  std::erase_if(weights_.tensors, is_dropped);
}

void Checkpoint::set_aside(const Filter& is_wanted_elsewhere) {
  for (const auto& entry : weights_.tensors) {
    if (is_wanted_elsewhere(entry.first)) extras.tensors.insert(entry);
  }
  drop(is_wanted_elsewhere);
}

void Checkpoint::replace(const io::ModelWeights& given, const std::string& source) {
  if (!given.tensors.empty()) origin_ += " with " + source;
  for (const auto& [name, tensor] : given.tensors) {
    weights_.tensors[name] = tensor;
    weights_.matrices.erase(name);
  }
  weights_.matrices.insert(given.matrices.begin(), given.matrices.end());
}

void Checkpoint::add_lora(const std::multimap<std::string, io::LoraFactors>& factors) {
  factors_.insert(factors.begin(), factors.end());
}

void Checkpoint::check_against(const std::function<void(Graph&)>& forward) {
  Graph graph;
  graph.begin_entry("check");
  forward(graph);
  if (const std::vector<std::string> names = unasked(); !names.empty()) {
    throw Error(
        "{}: tensor {} is not part of the model that the configuration describes ({} such in all), and ignoring it "
        "could change the result. Merge LoRA adapters into the weights, or use the configuration that belongs to them",
        origin_, names.front(), names.size());
  }
  for (const auto& [name, factors] : factors_) {
    if (asked_.contains(name)) continue;
    throw Error(
        "{}: there are LoRA factors for {}, which is not part of the model. Name the base that the adapter was trained "
        "on",
        origin_, name);
  }
}

Value Checkpoint::load(Graph& graph, const std::string& asked, const Shape& shape) {
  const std::string name = stored_name ? stored_name(asked) : asked;
  const bool is_stack = shape.size() == 3 && weights_.matrices.contains(io::stack_name(name));
  const std::string stored = is_stack ? io::stack_name(name) : name;
  const Shape expected = is_stack ? Shape{row_count(shape), shape.back()} : shape;
  HostTensor values = tensor(stored);
  if (values.shape.empty()) values.shape = {1};
  if (values.shape != expected) {
    throw Error("{}: tensor {} has shape {}; expected {}. Use the config.json that belongs to these weights", origin_,
                stored, to_string(values.shape), to_string(expected));
  }
  const auto matrix = weights_.matrices.find(stored);
  if (matrix == weights_.matrices.end() && values.dtype != DType::f32 && values.dtype != DType::bf16) {
    throw Error("{}: tensor {} is {}; expected f32 or bf16. Load the original, and choose a --precision", origin_,
                stored, to_string(values.dtype));
  }
  asked_.insert(stored);
  Value weight =
      matrix == weights_.matrices.end() ? graph.tensor(name, values) : add_stored(graph, name, matrix->second);

  const auto [first, end] = factors_.equal_range(stored);
  const Value base = weight;
  for (auto each = first; each != end; ++each) {
    const io::LoraFactors& factors = each->second;
    if (const Shape product{factors.up.shape[0], factors.down.shape[1]}; product != shape && !factors.kronecker_row) {
      throw Error(
          "{}: the LoRA factors of {} make a matrix {}; expected {}. Name the base that the adapter was trained on",
          origin_, name, to_string(product), to_string(shape));
    }
    weight = merge_lora(weight, base, factors, name, std::distance(first, each));
  }
  return is_stack ? reshape(weight, shape) : weight;
}

std::string Checkpoint::fingerprint() {
  std::call_once(fingerprinted_, [&] {
    const std::string list = list_contents();
    fingerprint_ = digest(list.data(), list.size());
  });
  return fingerprint_;
}

std::string Checkpoint::list_contents() const {
  std::string list = settings;
  const auto add = [&](const std::string& name, const HostTensor& tensor) {
    list += fmt::format("{} {} {}\n", name, to_string(tensor.dtype), digest(tensor.data.get(), tensor.bytes()));
  };
  for (const auto& [name, tensor] : tensors()) add(name, tensor);
  for (const auto& [name, factors] : factors_) {
    add(name + " lora_A", factors.down);
    add(fmt::format("{} lora_B {}", name, factors.scale), factors.up);
    if (factors.magnitudes.data) add(name + " magnitudes", factors.magnitudes);
  }
  for (const auto& [name, matrix] : weights_.matrices) {
    add(fmt::format("{} scales {}", name, matrix.block), matrix.scales);
    if (matrix.tensor_scale) add(name + " tensor scale", *matrix.tensor_scale);
    if (matrix.rotated) list += name + " rotated\n";
    if (matrix.input_factors) add(name + " input factors", *matrix.input_factors);
  }
  return list;
}

std::string Checkpoint::layout() const {
  std::string list;
  for (const auto& [name, tensor] : tensors()) {
    list += fmt::format("{} {} {}\n", name, to_string(tensor.dtype), to_string(tensor.shape));
  }
  return digest(list.data(), list.size());
}

const HostTensor& Checkpoint::tensor(const std::string& name) const {
  const auto found = tensors().find(name);
  if (found != tensors().end()) return found->second;
  throw Error("{}: tensor {} is missing; expected a whole model. Save or download it again", origin_, name);
}

const Shape& Checkpoint::matrix_shape(const std::string& name) const {
  const Shape& shape = tensor(name).shape;
  if (shape.size() == 2 && element_count(shape) > 0) return shape;
  throw Error("{}: tensor {} has shape {}; expected a matrix. Save or download it again", origin_, name,
              to_string(shape));
}

std::vector<std::string> Checkpoint::unasked() const {
  std::vector<std::string> names;
  for (const auto& [name, tensor] : tensors()) {
    if (!asked_.contains(name)) names.push_back(name);
  }
  return names;
}

}  // namespace tachy
