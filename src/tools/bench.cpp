// `tachy bench`: times requests from the host to the host, through the code that the front doors run.
#include <algorithm>
#include <cmath>
#include <map>
#include <nlohmann/json.hpp>
#include <numeric>

#include "core/percentile.h"
#include "core/write_file.h"
#include "tools/command.h"
#include "tools/profile.h"
#include "tools/quant/bench.h"

namespace tachy::tools {
namespace {

using Json = nlohmann::ordered_json;

constexpr auto kProfile = Option::flag("profile", "Also print the time of each kind of step");
constexpr auto kTrace = Option::output("trace", "Write every step's time for Perfetto", "FILE.json");

double rounded(double value) { return std::round(value * 1e3) / 1e3; }

// Profiles the first launch of each entry point that has an empty place in `profiles`.
class Profiler final : public Runner {
 public:
  using Runner::Runner;
  std::map<size_t, std::vector<StepTime>> profiles;

 private:
  void launch(size_t entry) override {
    const auto place = profiles.find(entry);
    if (place == profiles.end() || !place->second.empty()) return Runner::launch(entry);
    place->second = executor().profile(entry);
  }
};

// Each job's time, sorted.
std::vector<double> time_jobs(const std::vector<Job>& jobs, Workload& workload, Runner& runner,
                              const Progress& progress) {
  constexpr size_t kMaxWarmUp = 20;  // Long enough for a GPU's clock to rise.
  workload.restart(runner);
  for (size_t i = std::clamp<size_t>(jobs.size() / 10, 1, kMaxWarmUp); i > 0; --i) jobs[jobs.size() - i](runner, {});
  workload.restart(runner);
  std::vector<double> ms;
  for (const Job& job : jobs) {
    const auto start = Clock::now();
    job(runner, {});
    ms.push_back(ms_since(start));
    progress("Timing", std::ssize(ms), std::ssize(jobs));
  }
  std::ranges::sort(ms);
  return ms;
}

// That of the main entry point, and then, if `all` are wanted, those of the others.
std::vector<Profile> profile(Workload& workload, Profiler& runner, bool all) {
  const size_t main = workload.main_entry(runner);
  for (size_t entry = 0; entry < runner.entries().size(); ++entry) {
    if (all || entry == main) runner.profiles[entry] = {};
  }
  workload.tour(runner);
  std::vector<Profile> profiles;
  for (const auto& [entry, times] : std::exchange(runner.profiles, {})) {
    if (times.empty()) continue;
    profiles.insert(entry == main ? profiles.begin() : profiles.end(),
                    {&runner.entries()[entry], times, workload.positions(entry)});
  }
  return profiles;
}

void print(const Json& summary) {
  size_t width = 0;
  for (const auto& field : summary.items()) width = std::max(width, field.key().size() + 2);
  for (const auto& field : summary.items()) {
    std::string value = field.value().dump();
    std::erase_if(value, [](char letter) { return letter == '"' || letter == '{' || letter == '}'; });
    fmt::print("{:<{}}{}\n", field.key(), width, value);
  }
}

void run_bench(const Invocation& call) {
  const Options& options = call.options;
  const bool json = options.flag(kJson);
  if (!call.source) return bench_quant(json, call.engine(), call.reporter.progress);
  const std::optional<std::string> trace = options.text(kTrace);
  if (trace) check_writable(*trace);
  const std::unique_ptr<Model> model = call.open();
  const std::unique_ptr<Workload> workload = model->workload(Workload::Purpose::timing);
  std::vector<Job> jobs(ceil_div(options.integer(kRequests).value_or(workload->requests), workload->batch));
  std::ranges::generate(jobs, [&] { return workload->next(); });

  Profiler runner(call.engine(), call.reporter);
  runner.allows_clipping = true;
  const auto start = Clock::now();
  runner.load(workload->blueprint);
  const double load_ms = ms_since(start);
  runner.reporter = {};
  // The warm-up is counted too, or it could hide what a first request compiles.
  const Usage before = runner.engine().usage();
  const std::vector<double> ms = time_jobs(jobs, *workload, runner, call.reporter.progress);

  Json summary{{"device", before.device},
               {"precision", precision_name(runner.engine().precision())},
               {"overrides", Json::array()}};
  for (const Override& each : call.engine().overrides) summary["overrides"].push_back(overrides_text({each}).substr(1));
  for (const auto& [key, value] : workload->figures(ms, runner)) {
    const auto* number = std::get_if<double>(&value);
    summary[std::string(key)] =
        number != nullptr ? Json(rounded(*number)) : std::visit([](const auto& any) { return Json(any); }, value);
  }
  const Usage after = runner.engine().usage();
  const int64_t requests = std::ssize(jobs) * workload->batch;
  summary.update(
      Json{{"requests", requests},
           {"requests_per_s", rounded(1e3 * static_cast<double>(requests) / std::reduce(ms.begin(), ms.end()))},
           {"min_ms", rounded(ms.front())},
           {"p50_ms", rounded(percentile(ms, 50))},
           {"p99_ms", rounded(percentile(ms, 99))},
           {"max_ms", rounded(ms.back())},

           {"gpu_bytes", after.device_bytes},
           {"load_s", rounded(load_ms / 1e3)},
           {"compilations", after.compilations - before.compilations},
           {"captures", after.captures - before.captures},
           {"allocations", after.allocations - before.allocations}});

  std::vector<Profile> profiles;
  if (workload->reports_stages || trace || options.flag(kProfile)) {
    profiles = profile(*workload, runner, options.flag(kProfile));
    for (const auto& [stage, stage_ms] : profiles.front().stages_ms()) summary["stages_ms"][stage] = rounded(stage_ms);
    const size_t main = workload->main_entry(runner);
    summary["kernels"] = runner.ports(main).executor.kernel_count(main);
  }

  if (trace) write_file(*trace, profiles.front().trace());
  for (const Profile& each : profiles) {
    // With --json, stdout holds nothing else.
    if (options.flag(kProfile)) fmt::print(json ? stderr : stdout, "{}\n", each.table());
  }
  json ? fmt::print("{}\n", summary.dump()) : print(summary);
}

}  // namespace

Command bench() {
  return {.name = "bench",
          .summary = "Time requests, host to host; or with quant as MODEL, the low-bit formats' kernels",
          .run = run_bench,
          .options = all_engine_options() + OptionTable{kRequests, kJson, kProfile, kTrace},
          .uses = {Option::Use::load, Option::Use::workload},
          .takes_quant = true};
}

}  // namespace tachy::tools
