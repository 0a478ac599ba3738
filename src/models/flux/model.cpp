#include "models/flux/model.h"

#include <fmt/core.h>

#include <algorithm>
#include <array>
#include <numeric>
#include <set>

#include "engine/ports.h"
#include "models/flux/autoencoder.h"
#include "models/flux/transformer.h"
#include "nn/flow.h"
#include "nn/spatial/resampling.h"
#include "plan/passes.h"
#include "tasks/image/tiles.h"

namespace tachy {
namespace {

using flux::kLatentPixels;

// The steps that are modulated together.
constexpr int64_t kModulated = 32;

PictureTiles tiles_of(const PictureTask& task) { return {task.size.height, task.size.width, task.tile}; }

std::string decoder_name(int64_t height, int64_t width) { return fmt::format("decode {}x{}", width, height); }

void write_decoders(Graph& graph, nn::WeightSource& weights, const flux::Config& config, const PictureTask& task) {
  const PictureTiles tiles = tiles_of(task);
  std::set<std::pair<int64_t, int64_t>> sizes;
  for (const Stretch& down : tiles.down()) {
    for (const Stretch& across : tiles.across()) sizes.emplace(down.length, across.length);
  }
  for (const auto& [height, width] : sizes) {
    graph.begin_entry(decoder_name(height, width));
    const Shape shape{height / kLatentPixels, width / kLatentPixels, config.transformer.token_width / 4};
    const Value pixels = flux::decode(graph.input("latents", DType::f32, shape), weights, config.decoder);
    graph.output("pixels", nn::as_long_rows(pixels));
  }
}

// One drawing's calls to an executor.
class Calls {
 public:
  Calls(const Plan& plan, Executor& executor, const PictureModel::Run& run)
      : plan_(plan), executor_(executor), run_(run) {}

  void read_prompt(const PromptInputs& prompt, int64_t first_row) const {
    const Ports text = ports(PictureModel::kText);
    for (const auto& [name, tensor] : prompt.tensors) text.write(name, tensor.as<int32_t>());
    text.write("first_row", std::array{static_cast<int32_t>(first_row)});
    text.write("zero", kZero);
    run_(PictureModel::kText);
  }

  void modulate(std::span<const float> levels, double guidance) const {
    std::vector<float> waves;
    for (const float level : levels) std::ranges::copy(nn::timestep_embedding(1000 * level), std::back_inserter(waves));
    waves.resize(kModulated * nn::kTimestepWidth);
    const std::vector<float> guidance_embedding = nn::timestep_embedding(1000 * static_cast<float>(guidance));
    ports(PictureModel::kModulate).write("timesteps", waves);
    ports(PictureModel::kModulate).write("guidance_embedding", guidance_embedding);
    ports(PictureModel::kModulate).write("zero", kZero);
    run_(PictureModel::kModulate);
  }

  [[nodiscard]] std::vector<float> velocity(const std::vector<float>& x, int64_t index, int64_t first_row,
                                            int64_t rows) const {
    std::vector<int32_t> text_rows(rows);
    std::iota(text_rows.begin(), text_rows.end(), static_cast<int32_t>(first_row));
    ports(PictureModel::kStep).write("text_rows", text_rows);
    ports(PictureModel::kStep).write("index", std::array{static_cast<int32_t>(index)});
    return call(PictureModel::kStep, "tokens", x, "velocity");
  }

  [[nodiscard]] std::vector<float> unpack(const std::vector<float>& tokens) const {
    return call(PictureModel::kUnpack, "tokens", tokens, "latents");
  }

  [[nodiscard]] std::vector<float> decode(const std::vector<float>& latents, int64_t height, int64_t width) const {
    const auto entry = std::ranges::find(plan_.entries, decoder_name(height, width), &EntryPoint::name);
    return call(entry - plan_.entries.begin(), "latents", latents, "pixels");
  }

 private:
  static constexpr std::array kZero{int32_t{0}};

  [[nodiscard]] Ports ports(size_t entry) const { return {plan_.entries.at(entry), executor_}; }

  std::vector<float> call(size_t entry, const char* input, const std::vector<float>& values, const char* output) const {
    ports(entry).write(input, values);
    run_(entry);
    std::vector<float> result(element_count(plan_.entries[entry].outputs.at(output).shape));
    ports(entry).read(output, std::span(result));
    return result;
  }

  const Plan& plan_;
  Executor& executor_;
  const PictureModel::Run& run_;
};

// Euler's steps. They are taken on the host, so that one plan serves any number of them and can be stopped between two.
std::vector<float> denoise(const Calls& calls, const Drawing& drawing, int64_t rows, const Progress& progress) {
  const std::span levels = drawing.levels;
  const int64_t steps = std::ssize(levels);
  std::vector<float> x = drawing.latents;
  for (int64_t step = 0; step < steps; ++step) {
    progress(kDrawing, step, steps);
    const int64_t index = step % kModulated;
    if (index == 0) calls.modulate(levels.subspan(step, std::min(kModulated, steps - step)), drawing.guidance);
    std::vector<float> v = calls.velocity(x, index, 0, rows);
    if (drawing.prompts.size() > 1) {
      const std::vector<float> away = calls.velocity(x, index, rows, rows);
      for (size_t i = 0; i < v.size(); ++i) v[i] = away[i] + static_cast<float>(drawing.guidance) * (v[i] - away[i]);
    }
    const float change = (step + 1 < steps ? levels[step + 1] : 0) - levels[step];
    for (size_t i = 0; i < x.size(); ++i) x[i] += change * v[i];
  }
  progress(kDrawing, steps, steps);
  return x;
}

}  // namespace

Graph write_picture_graph(nn::WeightSource& weights, const flux::Config& config, const PictureTask& task) {
  Graph graph;
  const int64_t rows = config.text.rows;
  const int64_t width = config.transformer.token_width;
  const auto zero = [&] { return graph.input("zero", DType::i32, {1}); };
  const auto keep = [&](const std::string& name, Value x, Value first) {
    const Value state = graph.state(name, DType::f32, x.shape());
    write(state, x, first);
    return state;
  };

  Value texts;
  flux::Conditions given;
  {
    graph.begin_entry("text");
    const Graph::Scope scope(graph, "text");
    const Value first = zero();
    const Value first_row = graph.input("first_row", DType::i32, {1});
    const flux::Prompt prompt = flux::encode_prompt(graph, weights, config.text);
    texts = graph.state("texts", DType::f32, {1, (config.contrasts ? 2 : 1) * rows, config.text.width()});
    write(texts, prompt.rows, first_row);
    if (config.text.pooled_width() > 0) given.pooled = keep("pooled", prompt.pooled, first);
  }

  flux::Step step{.across = task.across()};
  {
    graph.begin_entry("modulate");
    const Graph::Scope scope(graph, "modulation");
    const Value first = zero();
    given.timesteps = graph.input("timesteps", DType::f32, {1, kModulated, nn::kTimestepWidth});
    given.guidance_embedding = graph.input("guidance_embedding", DType::f32, {1, 1, nn::kTimestepWidth});
    step.modulations = flux::modulate(given, weights, config.transformer);
    for (auto& [name, modulation] : step.modulations) modulation = keep(name, modulation, first);
  }

  {
    graph.begin_entry("step");
    const Graph::Scope scope(graph, "step");
    step.index = graph.input("index", DType::i32, {1, 1});
    step.text = gather(texts, graph.input("text_rows", DType::i32, {1, rows}));
    step.tokens = graph.input("tokens", DType::f32, {1, task.size.tokens(), width});
    graph.output("velocity", flux::velocity(step, weights, config.transformer));
  }

  {
    graph.begin_entry("unpack");
    const Graph::Scope scope(graph, "decoder");
    graph.output("latents",
                 flux::unpack(graph.input("tokens", DType::f32, {task.down(), task.across(), width}), weights, config));
    write_decoders(graph, weights, config, task);
  }
  return graph;
}

EngineOptions for_pictures(EngineOptions options, const flux::Config& config) {
  // An override must match a matmul that is rounded.
  if (options.precision && options.precision->weights &&
      std::min(config.text.t5.width, config.text.t5.hidden) > kThinMatrix) {
    options.overrides.insert(options.overrides.begin(), {"text_encoder_2.*", Precision::bf16});
  }
  return options;
}

PictureModel::PictureModel(nn::WeightSource& weights, const flux::Config& config, const PictureTask& task,
                           const EngineOptions& options, const Progress& progress)
    : config_(config),
      task_(task),
      engine_([&] { return write_picture_graph(weights, config, task); }, for_pictures(options, config), progress) {}

io::Image PictureModel::draw(const Drawing& drawing, const Progress& progress) const {
  Executor& executor = engine_.executor();
  return draw(drawing, executor, [&](size_t entry) { executor.run(entry); }, progress);
}

io::Image PictureModel::draw(const Drawing& drawing, Executor& executor, const Run& run,
                             const Progress& progress) const {
  const Calls calls(engine_.plan(), executor, run);
  const int64_t rows = config_.text.rows;
  for (int64_t i = 0; i < std::ssize(drawing.prompts); ++i) calls.read_prompt(drawing.prompts[i], i * rows);
  const std::vector<float> latents = calls.unpack(denoise(calls, drawing, rows, progress));

  const PictureTiles tiles = tiles_of(task_);
  const int64_t total = std::ssize(tiles.down()) * std::ssize(tiles.across());
  const int64_t channels = config_.transformer.token_width / 4;
  int64_t done = 0;
  io::Image image = tiles.join([&](const Stretch& down, const Stretch& across) {
    progress(kDecoding, done++, total);
    std::vector<float> part;
    for (int64_t y = down.start; y < down.start + down.length; y += kLatentPixels) {
      const int64_t first = (y / kLatentPixels * task_.size.width + across.start) / kLatentPixels * channels;
      std::copy_n(&latents[first], across.length / kLatentPixels * channels, std::back_inserter(part));
    }
    return calls.decode(part, down.length, across.length);
  });
  progress(kDecoding, total, total);
  return image;
}

}  // namespace tachy
