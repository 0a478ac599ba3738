// Times what `tachy chat` runs, from token ids on the host to token ids on the host.
#include <algorithm>
#include <nlohmann/json.hpp>
#include <numeric>

#include "cli/language_workload.h"
#include "cli/report.h"
#include "cli/terminal.h"
#include "core/percentile.h"
#include "plan/cost.h"

namespace tachy::cli {
namespace {

constexpr int kPrompts = 3;
constexpr Sampling kGemmasSampling{.temperature = 1, .top_k = 64, .top_p = 0.95F};

double start_ms(DecoderModel& model, std::span<const int32_t> prompt) {
  model.rewind(0);
  const auto start = Clock::now();
  model.start(prompt, kGemmasSampling, [] { return true; });
  return ms_since(start);
}

// How many experts the run that `entry` has just made chose in the tapped layer.
size_t experts_used(const Engine& engine, size_t entry, const std::string& tap, int64_t rows) {
  const View& view = engine.plan().entries[entry].outputs.at(tap);
  std::vector<int32_t> choices(rows * view.shape.back());
  engine.executor().read(view.buffer, 0, std::as_writable_bytes(std::span(choices)));
  std::ranges::sort(choices);
  return choices.size() - std::ranges::unique(choices).size();
}

}  // namespace

void bench_language(const WorkloadArguments& arguments, const BenchArguments& bench, const EngineOptions& options) {
  LanguageWorkload workload(arguments, bench.requests);
  // Tokens grow alike with depth, so this is the last layer whose experts a prompt needs.
  DecoderProbes probes;
  const size_t depth = workload.config.layers.size();
  if (workload.config.mixture && depth > 1) probes.taps = {fmt::format("experts.{}", depth - 2)};
  const auto loading = Clock::now();
  DecoderModel model(*workload.weights, workload.config, workload.language, options, show_progress, probes);
  const double load_ms = ms_since(loading);
  const Engine& engine = model.engine();
  const Usage before = engine.executor().usage();
  const auto profile = [&](size_t entry, int64_t positions) {
    if (!bench.profile && !bench.trace) return Profile{};
    return Profile{&engine.plan().entries[entry], engine.executor().profile(entry), positions};
  };

  std::vector<double> prefill_ms;
  for (int i = 0; i < kPrompts; ++i) {
    prefill_ms.push_back(start_ms(model, workload.tokens(arguments.prefill)));
    show_progress("Timing prompts", i + 1, kPrompts);
  }
  start_ms(model, workload.tokens(arguments.cached));
  std::vector<double> decode_ms;
  while (std::ssize(decode_ms) < bench.requests) {
    const auto start = Clock::now();
    model.next();
    decode_ms.push_back(ms_since(start));
    show_progress("Timing tokens", std::ssize(decode_ms), bench.requests);
  }
  const Usage after = engine.executor().usage();
  std::ranges::sort(prefill_ms);
  std::ranges::sort(decode_ms);

  double bytes = 0;
  for (const Step& step : engine.plan().entries[0].steps) bytes += cost(step, arguments.cached).bytes;
  const auto per_second = [](int64_t count, double ms) { return rounded(1e3 * static_cast<double>(count) / ms); };
  nlohmann::ordered_json summary{
      {"device", after.device},
      {"precision", precision_name(engine.precision())},
      {"overrides", override_names(options)},
      {"kv_bits", workload.language.kv_bits},
      {"layers", depth},
      {"cached_tokens", arguments.cached},
      {"decode_tokens_per_s", per_second(bench.requests, std::reduce(decode_ms.begin(), decode_ms.end()))},
      {"decode_p50_ms", rounded(percentile(decode_ms, 50))},
      {"decode_p99_ms", rounded(percentile(decode_ms, 99))},
      {"bytes_per_token", std::llround(bytes)},
      {"prefill_tokens", arguments.prefill},
      {"prefill_tokens_per_s", per_second(arguments.prefill, percentile(prefill_ms, 50))},
      {"prefill_ms", rounded(percentile(prefill_ms, 50))},
      {"steps_per_token", engine.plan().entries[0].steps.size()}};
  add_usage(summary, before, after, load_ms);
  if (after.device_bytes > 0) summary["ceiling_tokens_per_s"] = per_second(1, bytes / cuda::copy_bytes_per_ms());

  const Profile decode = profile(0, arguments.cached);
  model.rewind(0);
  const int64_t rows = std::min(arguments.prefill, model.runs().back());
  const size_t entry = model.append(workload.tokens(rows));
  for (const std::string& tap : probes.taps) summary["experts_used"] = experts_used(engine, entry, tap, rows);
  report(summary, {decode, profile(entry, rows / 2)}, bench);
}

}  // namespace tachy::cli
