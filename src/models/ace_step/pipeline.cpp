#include "models/ace_step/pipeline.h"

#include <array>
#include <numeric>

#include "models/ace_step/network.h"
#include "nn/flow.h"
#include "nn/transformer/local_attention.h"

namespace tachy::ace_step {
namespace {

constexpr int64_t kConditionRows = 1 + kTextTokens + kLyricTokens;
// About 20 s, whose largest activation takes half a gigabyte. The overlaps add 4% to the work.
constexpr int64_t kPieceLatents = 512;

std::array<int32_t, 1> count_of(const std::vector<int32_t>& rows) { return {static_cast<int32_t>(rows.size())}; }

// Returns how many rows the transformer attends to.
std::array<int32_t, 1> read_prompt(Prompt prompt, Runner& runner) {
  // The true rows, without the text's padding.
  std::vector<int32_t> rows(1 + prompt.text.size() + prompt.lyrics.size());
  std::iota(rows.begin(), rows.end(), 0);
  std::iota(rows.end() - std::ssize(prompt.lyrics), rows.end(), 1 + kTextTokens);
  prompt.text.resize(kTextTokens);
  const Ports ports = runner.ports(Pipeline::kConditions);
  ports.write("text", prompt.text);
  ports.write("lyrics", prompt.lyrics);
  ports.write("lyric_count", count_of(prompt.lyrics));
  ports.write("rows", rows);
  ports.write("row_count", count_of(rows));
  ports.write("zero", std::array{int32_t{0}});
  runner.run(Pipeline::kConditions);
  return count_of(rows);
}

}  // namespace

nn::Pieces Pipeline::pieces() const { return {latents, kPieceLatents, config.decoder.context()}; }

void Pipeline::write_entries(Graph& graph) const {
  const nn::Weights w(graph, weights);
  const auto count = [&](const char* name) { return graph.input(name, DType::i32, {1}); };
  std::vector<KeyValues> conditions;
  {
    graph.begin_entry("conditions");
    const Graph::Scope scope(graph, "conditions");
    const Value text = graph.input("text", DType::i32, {1, kTextTokens});
    const Value lyrics = with_length(graph.input("lyrics", DType::i32, {1, kLyricTokens, 1}), count("lyric_count"));
    const Value rows = with_length(graph.input("rows", DType::i32, {1, kConditionRows, 1}), count("row_count"));
    const Value zero = count("zero");
    const auto keep = [&](const char* name, Value x) {
      const Value state = graph.state(fmt::format("{} {}", name, conditions.size()), DType::f32, x.shape());
      write(state, x, zero);
      return state;
    };
    for (const auto& [keys, values] :
         project_conditions(gather(encode_conditions(text, lyrics, w, config), rows), w, config)) {
      conditions.push_back({keep("keys", keys), keep("values", values)});
    }
  }
  {
    graph.begin_entry("step");
    const Graph::Scope scope(graph, "step");
    const Value rows = count("row_count");
    for (KeyValues& layer : conditions) layer = {with_length(layer.keys, rows), with_length(layer.values, rows)};
    const Value x = graph.input("latents", DType::f32, {1, latents, config.latent_width});
    const Value time = graph.input("time", DType::f32, {1, 1, nn::kTimestepWidth});
    graph.output("velocity", velocity(x, time, conditions, w, config));
  }
  graph.begin_entry("decode");
  const Graph::Scope scope(graph, "decoder");
  const int64_t rows = pieces().size();
  const Value x = graph.input("latents", DType::f32, {1, rows, config.latent_width});
  const Value samples = nn::decode_waveform(x, w / "vae.decoder", config.decoder);
  graph.output("audio", reshape(samples, {rows, config.decoder.hop() * config.decoder.channels}));
}

Blueprint Pipeline::blueprint() const {
  const auto write = [*this] {
    Graph graph;
    write_entries(graph);
    return graph;
  };
  return {&weights, write, std::to_string(latents)};
}

// The steps are taken on the host, so that one plan serves any number of them and can be stopped between two.
std::vector<float> Pipeline::denoise(Prompt prompt, std::vector<float> noise, std::span<const double> levels,
                                     Runner& runner) const {
  const std::array<int32_t, 1> rows = read_prompt(std::move(prompt), runner);
  const Ports ports = runner.ports(kStep);
  const std::array reach{static_cast<int32_t>(config.transformer.reach)};
  const int64_t steps = std::ssize(levels);
  std::vector<float> x = std::move(noise);
  std::vector<float> v(latents * config.latent_width);
  for (int64_t step = 0; step < steps; ++step) {
    runner.reporter.progress(sound::kDenoising, step, steps);
    ports.write("row_count", rows);
    if (ports.entry.inputs.contains(nn::kReachInput)) ports.write(nn::kReachInput, reach);
    ports.write("latents", x);
    ports.write("time", nn::timestep_embedding(1000 * static_cast<float>(levels[step])));
    runner.run(kStep);
    ports.read("velocity", std::span(v));
    const auto change = static_cast<float>((step + 1 < steps ? levels[step + 1] : 0) - levels[step]);
    for (size_t i = 0; i < x.size(); ++i) x[i] += change * v[i];
  }
  runner.reporter.progress(sound::kDenoising, steps, steps);
  return x;
}

}  // namespace tachy::ace_step
