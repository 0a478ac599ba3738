#include "models/flux/pipeline.h"

#include <fmt/core.h>

#include <algorithm>
#include <array>
#include <map>
#include <numeric>
#include <set>

#include "models/flux/transformer.h"
#include "nn/flow.h"
#include "nn/spatial/resampling.h"
#include "plan/passes.h"
#include "tasks/image/tiles.h"

namespace tachy::flux {
namespace {

// The steps that are modulated together.
constexpr int64_t kModulated = 32;

std::string decoder_name(int64_t height, int64_t width) { return fmt::format("decode {}x{}", width, height); }

std::string encoder_name(int64_t height, int64_t width) { return fmt::format("encode {}x{}", width, height); }

size_t entry_named(const Runner& runner, const std::string& name) {
  return std::ranges::find(runner.entries(), name, &EntryPoint::name) - runner.entries().begin();
}

void write_encoders(Graph& graph, const Pipeline& pipeline) {
  const Graph::Scope scope(graph, "encoder");
  std::set<std::pair<int64_t, int64_t>> sizes;
  for (const ImageSize& size : pipeline.references) sizes.emplace(size.height, size.width);
  for (const auto& [height, width] : sizes) {
    graph.begin_entry(encoder_name(height, width));
    const Value latents =
        encode(graph.input("pixels", DType::f32, {height, width, 3}), *pipeline.encoder_weights, pipeline.config);
    graph.output("tokens", pack(latents, pipeline.weights, pipeline.config));
  }
}

void write_decoders(Graph& graph, nn::WeightSource& weights, const Config& config, const ImageTiles& tiles) {
  std::set<std::pair<int64_t, int64_t>> sizes;
  for (const Stretch& down : tiles.down()) {
    for (const Stretch& across : tiles.across()) sizes.emplace(down.length, across.length);
  }
  for (const auto& [height, width] : sizes) {
    graph.begin_entry(decoder_name(height, width));
    const Shape shape{height / kLatentPixels, width / kLatentPixels, config.transformer.token_width / 4};
    const Value pixels = decode(graph.input("latents", DType::f32, shape), weights, config.decoder);
    graph.output("pixels", nn::as_long_rows(pixels));
  }
}

// One drawing's calls to a runner.
class Calls {
 public:
  explicit Calls(Runner& runner) : runner_(runner) {}

  // Leaves the rows of each in the graph's state. With stages, all are encoded before the second is touched.
  void read_prompts(const std::vector<PromptInputs>& prompts, int64_t rows, bool has_stages) const {
    std::vector<std::map<std::string, std::vector<float>>> carried(prompts.size());
    for (int64_t i = 0; i < std::ssize(prompts); ++i) {
      const Ports text = ports("text");
      for (const auto& [name, tensor] : prompts[i].tensors) text.write(name, tensor.as<int32_t>());
      has_stages ? run("text") : run_from_row("text", i * rows);
      for (const char* name : {"rows", "pooled"}) {
        if (text.entry.outputs.contains(name)) carried[i][name] = text.floats(name);
      }
    }
    for (int64_t i = 0; has_stages && i < std::ssize(prompts); ++i) {
      for (const auto& [name, values] : carried[i]) ports("prompt").write(name, values);
      run_from_row("prompt", i * rows);
    }
  }

  [[nodiscard]] std::vector<float> encode(const io::Image& image) const {
    std::vector<float> pixels(image.rgb.size());
    std::ranges::transform(image.rgb, pixels.begin(), [](float level) { return 2 * (level / 255) - 1; });
    return call(encoder_name(image.height, image.width), "pixels", pixels, "tokens");
  }

  void modulate(std::span<const float> levels, double guidance) const {
    std::vector<float> waves;
    for (const float level : levels) std::ranges::copy(nn::timestep_embedding(1000 * level), std::back_inserter(waves));
    waves.resize(kModulated * nn::kTimestepWidth);
    const std::vector<float> guidance_embedding = nn::timestep_embedding(1000 * static_cast<float>(guidance));
    ports("modulate").write("timesteps", waves);
    ports("modulate").write("guidance_embedding", guidance_embedding);
    ports("modulate").write("zero", kZero);
    run("modulate");
  }

  [[nodiscard]] std::vector<float> velocity(const std::vector<float>& x, int64_t index, int64_t first_row,
                                            int64_t rows) const {
    std::vector<int32_t> text_rows(rows);
    std::iota(text_rows.begin(), text_rows.end(), static_cast<int32_t>(first_row));
    ports("step").write("text_rows", text_rows);
    ports("step").write("index", std::array{static_cast<int32_t>(index)});
    return call("step", "tokens", x, "velocity");
  }

  [[nodiscard]] std::vector<float> unpack(const std::vector<float>& tokens) const {
    return call("unpack", "tokens", tokens, "latents");
  }

  [[nodiscard]] std::vector<float> decode(const std::vector<float>& latents, int64_t height, int64_t width) const {
    return call(decoder_name(height, width), "latents", latents, "pixels");
  }

 private:
  static constexpr std::array kZero{int32_t{0}};

  [[nodiscard]] Ports ports(const std::string& entry) const { return runner_.ports(entry_named(runner_, entry)); }
  void run(const std::string& entry) const { runner_.run(entry_named(runner_, entry)); }

  void run_from_row(const std::string& entry, int64_t first_row) const {
    ports(entry).write("first_row", std::array{static_cast<int32_t>(first_row)});
    ports(entry).write("zero", kZero);
    run(entry);
  }

  std::vector<float> call(const std::string& entry, const char* input, const std::vector<float>& values,
                          const char* output) const {
    ports(entry).write(input, values);
    run(entry);
    return ports(entry).floats(output);
  }

  Runner& runner_;
};

// Euler's steps. They are taken on the host, so that one plan serves any number of them and can be stopped between two.
std::vector<float> denoise(const Calls& calls, const Drawing& drawing, int64_t rows, const Progress& progress) {
  const std::span levels = drawing.levels;
  const int64_t steps = std::ssize(levels);
  std::vector<float> x = drawing.latents;
  // The reference images' tokens follow the image's, and never change.
  for (const io::Image& image : drawing.references) std::ranges::copy(calls.encode(image), std::back_inserter(x));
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
    for (size_t i = 0; i < v.size(); ++i) x[i] += change * v[i];
  }
  progress(kDrawing, steps, steps);
  x.resize(drawing.latents.size());
  return x;
}

}  // namespace

Graph Pipeline::graph() const {
  const int64_t down = size.height / kTokenPixels;
  const int64_t across = size.width / kTokenPixels;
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
  Conditions given;
  {
    graph.begin_entry("text");
    const Graph::Scope scope(graph, "text");
    Prompt prompt = encode_prompt(graph, weights, config.text);
    const bool has_pooled = config.text.pooled_width() > 0;
    if (has_stages()) {
      graph.output("rows", prompt.rows);
      if (has_pooled) graph.output("pooled", prompt.pooled);
      graph.begin_entry("prompt");
      prompt.rows = graph.input("rows", DType::f32, prompt.rows.shape());
      if (has_pooled) prompt.pooled = graph.input("pooled", DType::f32, prompt.pooled.shape());
    }
    const Value first = zero();
    const Value first_row = graph.input("first_row", DType::i32, {1});
    texts = graph.state("texts", DType::f32, {1, (config.contrasts ? 2 : 1) * rows, config.text.width()});
    write(texts, prompt.rows, first_row);
    if (has_pooled) given.pooled = keep("pooled", prompt.pooled, first);
  }

  Step step{.grids = {{down, across}}};
  int64_t tokens = size.tokens();
  for (const ImageSize& each : references) {
    step.grids.push_back({each.height / kTokenPixels, each.width / kTokenPixels});
    tokens += each.tokens();
  }
  {
    graph.begin_entry("modulate");
    const Graph::Scope scope(graph, "modulation");
    const Value first = zero();
    given.timesteps = graph.input("timesteps", DType::f32, {1, kModulated, nn::kTimestepWidth});
    given.guidance_embedding = graph.input("guidance_embedding", DType::f32, {1, 1, nn::kTimestepWidth});
    step.modulations = modulate(given, weights, config.transformer);
    for (auto& [name, modulation] : step.modulations) modulation = keep(name, modulation, first);
  }

  {
    graph.begin_entry("step");
    const Graph::Scope scope(graph, "step");
    step.index = graph.input("index", DType::i32, {1, 1});
    step.text = gather(texts, graph.input("text_rows", DType::i32, {1, rows}));
    step.tokens = graph.input("tokens", DType::f32, {1, tokens, width});
    graph.output("velocity", velocity(step, weights, config.transformer));
  }

  {
    graph.begin_entry("unpack");
    const Graph::Scope scope(graph, "decoder");
    graph.output("latents", unpack(graph.input("tokens", DType::f32, {down, across, width}), weights, config));
    write_decoders(graph, weights, config, {size.height, size.width, tile});
  }
  write_encoders(graph, *this);
  return graph;
}

size_t Pipeline::step_entry(const Runner& runner) { return entry_named(runner, "step"); }

Blueprint Pipeline::blueprint() const {
  Blueprint blueprint{&weights, [*this] { return graph(); }, fmt::format("{}x{} {}", size.width, size.height, tile)};
  for (const ImageSize& each : references) blueprint.key += fmt::format(" {}x{}", each.width, each.height);
  if (has_stages()) blueprint.stages = {{1}, low_memory};
  // T5's unscaled scores and its outliers do not survive eight bits. A pattern must match a matmul that is rounded.
  if (std::min(config.text.t5.width, config.text.t5.hidden) > kThinMatrix) blueprint.wide = {"text_encoder_2.*"};
  return blueprint;
}

io::Image Pipeline::draw(const Drawing& drawing, Runner& runner) const {
  const Calls calls(runner);
  const Progress& progress = runner.reporter.progress;
  const int64_t rows = config.text.rows;
  calls.read_prompts(drawing.prompts, rows, has_stages());
  const std::vector<float> latents = calls.unpack(denoise(calls, drawing, rows, progress));

  const ImageTiles tiles(size.height, size.width, tile);
  const int64_t total = std::ssize(tiles.down()) * std::ssize(tiles.across());
  const int64_t channels = config.transformer.token_width / 4;
  int64_t done = 0;
  io::Image image = tiles.join([&](const Stretch& down, const Stretch& across) {
    progress(kDecoding, done++, total);
    std::vector<float> part;
    for (int64_t y = down.start; y < down.start + down.length; y += kLatentPixels) {
      const int64_t first = (y / kLatentPixels * size.width + across.start) / kLatentPixels * channels;
      std::copy_n(&latents[first], across.length / kLatentPixels * channels, std::back_inserter(part));
    }
    return calls.decode(part, down.length, across.length);
  });
  progress(kDecoding, total, total);
  return image;
}

}  // namespace tachy::flux
