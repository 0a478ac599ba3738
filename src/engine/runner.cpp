#include "engine/runner.h"

#include "core/error.h"
#include "plan/compile.h"

namespace tachy {

EngineOptions options_for(const Blueprint& blueprint, EngineOptions options) {
  options.stages = blueprint.stages;
  if (blueprint.weights != nullptr) options = for_weights(std::move(options), *blueprint.weights);
  if (!options.precision || !options.precision->weights || options.as_stored || blueprint.wide.empty()) return options;
  std::vector<Override> wide;
  wide.reserve(blueprint.wide.size());
  for (const std::string& pattern : blueprint.wide) wide.push_back({pattern, Precision::bf16});
  if (options.calibration) wide = unless_listed(before_rounding(blueprint.write()), wide, options.calibration->sites);
  options.overrides.insert(options.overrides.begin(), wide.begin(), wide.end());
  return options;
}

void Runner::load(const Blueprint& blueprint) {
  if (has_loaded(blueprint)) return;
  state_.reset();
  engine_.reset();
  is_loading_stage_ = false;
  options_ = options_for(blueprint, given_);
  engine_.emplace(blueprint.write, options_, reporter.progress);
  key_ = {blueprint.weights, blueprint.key};
  if (!blueprint.stages.always && !blueprint.stages.starts.empty() && !engine_->has_loaded(entries().size() - 1)) {
    reporter.log(
        "warning",
        "memory is short, so every request loads the model's stages in turn; a narrower --precision needs less");
  }
}

Ports Runner::ports(size_t entry) {
  if (!engine().has_loaded(entry)) {
    is_loading_stage_ = true;
    try {
      engine_->load_stage_of(entry, reporter.progress);
    } catch (...) {
      engine_.reset();  // The next request starts afresh.
      throw;
    }
    is_loading_stage_ = false;
  }
  return {entries().at(entry), executor()};
}

void Runner::run(size_t entry) {
  const std::vector<std::string> sites = run_and_watch(entry);
  if (!sites.empty() && !allows_clipping) throw Error("at {}, {}", sites.front(), kClipped);
}

std::vector<std::string> Runner::run_and_watch(size_t entry) {
  const Ports own = ports(entry);
  const auto& outputs = own.entry.outputs;
  const auto output = outputs.find(kSaturated);
  std::vector<int32_t> flags(output == outputs.end() ? 0 : output->second.shape[0]);
  if (!flags.empty()) own.executor.write(output->second.buffer, 0, std::as_bytes(std::span(flags)));
  launch(entry);
  if (!flags.empty()) own.read(kSaturated, std::span(flags));
  std::vector<std::string> sites;
  for (size_t site = 0; site < flags.size(); ++site) {
    if (flags[site] != 0) sites.push_back(short_name(options_.calibration->sites[site]));
  }
  clipped_launches += sites.empty() ? 0 : 1;
  return sites;
}

}  // namespace tachy
