#include "tasks/vision/embedder.h"

#include "engine/checks.h"
#include "graph/ops.h"
#include "io/file.h"
#include "tasks/vision/images.h"

namespace tachy {
namespace {

// Enough to fill a GPU.
constexpr int64_t kBatchPatches = 8192;
constexpr int64_t kUsualSide = 224;
constexpr size_t kUsualImages = 64;

constexpr auto kSize = Option::text("size", "Scale whole images to this (default: as the model's preprocessor)", "WxH");
constexpr auto kImage = Option::data("image", "JPEG, PNG, WebP or BMP files")
                            .in(Option::Use::request)
                            .mandatory()
                            .repeated()
                            .spelt("IMAGE");
constexpr auto kAllTokens =
    Option::flag("all_tokens", "Every token's embedding, not only the pooled one").in(Option::Use::request);

ImageProcessor read_processor(const ImageEncoder& encoder, const Source& source, const Options& options) {
  std::optional<ImageProcessor::Size> size;
  if (const auto sides = options.size(kSize)) size = {sides->first, sides->second};
  const int64_t side = encoder.only_side.value_or(kUsualSide);
  if (source.is_preset()) return ImageProcessor(size.value_or(ImageProcessor::Size{side, side}));
  return {io::Json::read(source.path / "preprocessor_config.json"), encoder.processor, size};
}

class Embedder final : public Model {
 public:
  Embedder(ImageEncoder encoder, const Source& source, const Options& options)
      : Model(options), encoder_(std::move(encoder)), processor_(read_processor(encoder_, source, options)) {
    const auto [width, height] = processor_.size();
    if (const auto side = encoder_.only_side; side && (width != side || height != side)) {
      throw Error("images would be {}x{}; this model takes only {}x{}", width, height, *side, *side);
    }
    if (!encoder_.only_side && (width % encoder_.patch != 0 || height % encoder_.patch != 0)) {
      throw Error(
          "images would be {}x{}; expected sides that are multiples of {}, the model's patch. Give such a --size",
          width, height, encoder_.patch);
    }
    weights_ = std::make_unique<nn::RandomWeights>(1);
    if (!source.is_preset()) weights_ = read_checkpoint(source.path);
  }

  Result run(Fields request, Runner& runner) override {
    const Options given({kImage, kAllTokens}, request, embedding::kTask.noun);
    const std::vector<Field> images = given.fields({kImage});
    for (const Field& image : images) {
      if (const auto* file = std::get_if<File>(&image.value)) io::map_file(file->path);  // Finds a wrong path early.
    }
    std::vector<float> values = embed(images, given.flag(kAllTokens), runner);
    Shape shape = runner.entries().front().outputs.at("embeddings").shape;
    shape[0] = std::ssize(images);
    return {{float_field("embeddings", shape, std::move(values))}};
  }

  Blueprint blueprint() override { return blueprint_for(1, false); }

  std::vector<std::string> describe(const Reporter& /*reporter*/) override {
    const auto [width, height] = processor_.size();
    return {"encoder    " + encoder_.description,
            fmt::format("images     {}x{}, in patches of {}", width, height, encoder_.patch)};
  }

  std::unique_ptr<Workload> workload(Workload::Purpose /*purpose*/) override {
    return random_images(blueprint(), processor_.size().width, processor_.size().height, job());
  }

  Samples samples(const std::filesystem::path& data, const Reporter& /*reporter*/) override {
    return {.blueprint = blueprint(), .cases = image_samples(data, sample_count(kUsualImages), job()), .probes = 4};
  }

 private:
  std::unique_ptr<Checkpoint> read_checkpoint(const std::filesystem::path& folder) {
    const auto classes = io::Json::read(folder / "config.json").find("architectures");
    if (classes && classes->text().find("For") != std::string::npos) {
      throw classes->unexpected("the model without a task's head");
    }
    auto weights = std::make_unique<Checkpoint>(io::find_weights(folder), io::OtherTypes::convert, encoder_.rename);
    // transformers saves an empty tensor for tokens that a model lacks.
    weights->drop([&](const auto& name) { return encoder_.is_unused(name) || weights->tensor(name).bytes() == 0; });
    weights->check_against([&](Graph& graph) { encode(graph, 1, *weights); });
    return weights;
  }

  ImageEncoder::Embeddings encode(Graph& graph, int64_t batch, nn::WeightSource& weights) const {
    const auto [width, height] = processor_.size();
    return encoder_.encode(graph.input("pixels", DType::f32, {batch, height, width, 3}), weights);
  }

  Blueprint blueprint_for(int64_t batch, bool all_tokens) {
    const auto write = [=, this] {
      Graph graph;
      graph.begin_entry("embed");
      const auto [tokens, pooled] = encode(graph, batch, *weights_);
      graph.output("embeddings", all_tokens ? tokens : pooled);
      return graph;
    };
    return {weights_.get(), write, fmt::format("{} {}", batch, all_tokens)};
  }

  ImageJob job() {
    return [this](const Field& image, Runner& runner) { return Output{embed({&image, 1}, false, runner)}; };
  }

  std::vector<float> embed(Fields images, bool all_tokens, Runner& runner) {
    const auto [width, height] = processor_.size();
    const int64_t count = std::ssize(images);
    const int64_t most = ceil_div(kBatchPatches, width / encoder_.patch * (height / encoder_.patch));
    const int64_t batch = ceil_div(count, ceil_div(count, most));
    runner.load(blueprint_for(batch, all_tokens));
    const Ports ports = runner.ports(0);
    const int64_t each = element_count(ports.entry.outputs.at("embeddings").shape) / batch;
    const int64_t levels = height * width * 3;
    std::vector<float> values(count * each);
    std::vector<float> pixels(batch * levels);
    for (int64_t first = 0; first < count; first += batch) {
      const int64_t taken = std::min(batch, count - first);
      for (int64_t i = 0; i < taken; ++i) {
        const Field& image = images[first + i];
        const auto* file = std::get_if<File>(&image.value);
        processor_.process(image_of(image),
                           file != nullptr ? file->path.string() : fmt::format("image {}", first + i + 1),
                           std::span(pixels).subspan(i * levels, levels));
      }
      ports.write("pixels", pixels);
      runner.run(0);
      ports.read("embeddings", std::span(values).subspan(first * each, taken * each));
      if (count > 1) runner.reporter.progress("Embedding", first + taken, count);
    }
    if (all_finite(values)) return values;
    throw Error("the embeddings are not finite, so the weights are probably damaged; save or download them again");
  }

  ImageEncoder encoder_;
  ImageProcessor processor_;
  std::unique_ptr<nn::WeightSource> weights_;
};

}  // namespace

const Task embedding::kTask{.name = "embedding",
                            .noun = "an image encoder",
                            .command = "embed",
                            .summary = "Turn images into embeddings",
                            .out = "FILE.npy",
                            .options = {kSize, kImage, kAllTokens}};

std::unique_ptr<Model> make_embedder(ImageEncoder encoder, const Source& source, const Options& options) {
  return std::make_unique<Embedder>(std::move(encoder), source, options);
}

ImageEncoder::Embeddings with_class_token(Value tokens) {
  return {tokens, reshape(slice(tokens, 1, 0, 1), {tokens.dim(0), tokens.dim(2)})};
}

}  // namespace tachy
