#include "tasks/vision/embedder.h"

#include <algorithm>

#include "engine/checkpoint.h"
#include "engine/checks.h"
#include "engine/ports.h"
#include "graph/ops.h"
#include "io/file.h"
#include "io/hub.h"
#include "io/tensors/safetensors.h"
#include "models/dinov2/dinov2.h"
#include "models/dinov3/dinov3.h"

namespace tachy {
namespace {

// Enough to fill a GPU.
constexpr int64_t kBatchPatches = 8192;

struct Encoder {
  int64_t patch = 0;
  std::function<Value(Value, nn::WeightSource&)> tokens;
};

Encoder read_encoder(const io::Json& json) {
  const auto with = [](const auto& config) {
    return Encoder{config.patch, [=](Value images, nn::WeightSource& w) { return tokens(images, w, config); }};
  };
  if (const auto classes = json.find("architectures"); classes && classes->text().find("For") != std::string::npos) {
    throw classes->unexpected("the model without a task's head");
  }
  const io::Json type = json["model_type"];
  if (type.string() == "dinov2") return with(dinov2::read_config(json));
  if (type.string() == "dinov3_vit") return with(dinov3::read_config(json));
  throw type.unexpected("dinov2 or dinov3_vit");
}

// transformers has DINOv3's layers both with this prefix and without, and an empty tensor where there are no registers.
io::Tensors tidied(io::Tensors&& stored) {
  constexpr std::string_view kPrefix = "model.";
  io::Tensors tensors;
  for (auto& [name, tensor] : stored) {
    if (element_count(tensor.shape) == 0) continue;
    tensors[name.substr(name.starts_with(kPrefix) ? kPrefix.size() : 0)] = std::move(tensor);
  }
  return tensors;
}

}  // namespace

Features embed(const EmbedRequest& request, const EngineOptions& options, const Progress& progress) {
  const std::filesystem::path folder = io::require_model(request.model);
  const Encoder encoder = read_encoder(io::Json::read(folder / "config.json"));
  const ImageProcessor processor(io::Json::read(folder / "preprocessor_config.json"), request.size);
  const ImageProcessor::Size& size = processor.size();
  if (size.width % encoder.patch != 0 || size.height % encoder.patch != 0) {
    throw Error(
        "pictures would be {}x{}; expected sides that are multiples of {}, the model's patch. Give such a --size",
        size.width, size.height, encoder.patch);
  }
  for (const std::string& picture : request.pictures) io::map_file(picture);  // Finds a wrong path before the work.
  const std::filesystem::path file = io::find_weights(folder);
  StoredWeights weights(file, tidied(io::read_weights(file, io::OtherTypes::convert)));

  const int64_t count = std::ssize(request.pictures);
  const int64_t most = ceil_div(kBatchPatches, size.width / encoder.patch * (size.height / encoder.patch));
  const int64_t batch = ceil_div(count, ceil_div(count, most));
  const auto write_graph = [&] {
    Graph graph;
    graph.begin_entry("embed");
    const Value all = encoder.tokens(graph.input("pixels", DType::f32, {batch, size.height, size.width, 3}), weights);
    graph.output("features", request.all_tokens ? all : reshape(slice(all, 1, 0, 1), {batch, all.dim(2)}));
    weights.refuse_unasked({"embeddings.mask_token"});
    return graph;
  };
  const Engine engine(write_graph, options, progress);
  const Ports ports{engine.plan().entries.front(), engine.executor()};

  Features features{ports.entry.outputs.at("features").shape};
  features.shape[0] = count;
  features.values.resize(element_count(features.shape));
  const int64_t each = std::ssize(features.values) / count;
  const int64_t levels = size.height * size.width * 3;
  std::vector<float> pixels(batch * levels);
  for (int64_t first = 0; first < count; first += batch) {
    const int64_t taken = std::min(batch, count - first);
    for (int64_t i = 0; i < taken; ++i) {
      const std::string& name = request.pictures[first + i];
      processor.process(io::read_image(name, io::Grey::accept), name, std::span(pixels).subspan(i * levels, levels));
    }
    ports.write("pixels", pixels);
    ports.executor.run(0);
    ports.read("features", std::span(features.values).subspan(first * each, taken * each));
    progress("Embedding", first + taken, count);
  }
  if (!all_finite(features.values)) {
    throw Error("the features are not finite, so {} is probably damaged; save or download it again", file.string());
  }
  return features;
}

}  // namespace tachy
