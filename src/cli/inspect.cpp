#include <fmt/format.h>

#include <array>
#include <set>

#include "cli/commands.h"
#include "cli/terminal.h"
#include "models/pi05/checkpoint.h"
#include "tasks/policy/metadata.h"
#include "tasks/policy/policy.h"

namespace tachy::cli {
namespace {

void print_model(const PolicySpec& spec, const pi05::Config& config) {
  print_line("model      {}, {}", pi05::name_of(config.variant), spec.weights.string());
  for (const auto& [name, stack] :
       {std::pair{"vision", config.vision}, {"language", config.language}, {"expert", config.expert}}) {
    fmt::print("  {:<9}{} layers, {} wide, MLP {}\n", name, stack.depth, stack.width, stack.hidden);
  }
}

void print_cameras(const PolicySpec& spec) {
  fmt::print("cameras    {0}, each scaled and padded to {1}x{1}\n", spec.cameras.size(), spec.settings.image_size);
  for (const Camera& camera : spec.cameras) {
    const bool renamed = camera.names != std::vector{camera.key};
    print_line("  {}{}{}{}", camera.key, renamed ? fmt::format(", given as {}", fmt::join(camera.names, " or ")) : "",
               camera.optional ? ", optional" : ", required", camera.bgr ? ", BGR" : "");
  }
  for (const std::string& name : spec.ignored_cameras) print_line("  {}, ignored", name);
}

void print_statistics(const Normalizer& normalizer) {
  if (normalizer.kind == Normalizer::Kind::identity) return;
  fmt::print("  {:<8}{:>10.4g}\n", normalizer.first_name, fmt::join(normalizer.first, " "));
  fmt::print("  {:<8}{:>10.4g}\n", normalizer.second_name, fmt::join(normalizer.second, " "));
}

void print_actions(const PolicySpec& spec) {
  fmt::print("actions    [{}, {}], normalised by {}; {} denoising steps; execute the first {}\n", spec.settings.chunk,
             spec.action_width, spec.action.mode, spec.settings.steps, spec.executed_steps);
  print_statistics(spec.action);
  if (spec.relative_dimensions.empty()) return;
  fmt::print("  the state is added to dimensions {}\n", fmt::join(spec.relative_dimensions, ", "));
}

void print_chunking(const ChunkingSettings& chunking) {
  constexpr std::array kSchedules{"LINEAR", "EXP", "ONES", "ZEROS"};
  if (chunking.mode == ChunkingSettings::Mode::trained) return fmt::print("chunking   trained\n");
  fmt::print("chunking   guided: {} over {} actions, with a weight of at most {}\n",
             kSchedules.at(static_cast<size_t>(chunking.schedule)), chunking.horizon, chunking.max_guidance);
}

void print_memory(const Graph& graph, nn::WeightSource& weights) {
  fmt::print("memory     on a GPU, beside the driver's own\n");
  const std::optional<StoredPrecision> stored = weights.stored_precision();
  for (const Precision precision :
       std::set{Precision::fp32, Precision::bf16, stored ? stored->precision : Precision::fp8}) {
    const Plan plan = compile(graph, plan_options(for_weights({.precision = precision}, weights), true));
    const auto resident = static_cast<double>(plan.resident_bytes());
    const auto setup = static_cast<double>(plan.bytes(Region::setup));
    fmt::print("  {:<8} {:.2f} GB; {:.2f} GB while loading\n", precision_name(precision), resident / 1e9,
               (resident + setup) / 1e9);
  }
}

}  // namespace

void inspect(const std::string& model, const SourceOptions& source) {
  const PolicySpec spec = read_policy(model, source);
  pi05::Checkpoint checkpoint(spec.weights, spec.settings);
  print_model(spec, checkpoint.config());
  if (const auto stored = checkpoint.stored_precision()) {
    fmt::print("quantised  runs in {} by default\n", precision_name(stored->precision));
  }
  print_cameras(spec);
  fmt::print("prompt     at most {} tokens {} the state, from a vocabulary of {}\n", spec.token_limit,
             spec.prompt_format == PromptFormat::task_and_state ? "with" : "without", checkpoint.config().vocabulary);
  print_line("tokenizer  {}", exists(spec.tokenizer) ? spec.tokenizer.string() : "none; `act` needs --tokenizer");
  print_line("state      [{}], normalised by {}; given as {}", spec.state_width, spec.state.mode,
             fmt::join(spec.state_keys, " then "));
  print_statistics(spec.state);
  print_actions(spec);
  if (const std::vector<std::string> still = still_joints(spec); !still.empty()) {
    fmt::print("still      {} never moved in training\n", fmt::join(still, ", "));
  }
  print_chunking(spec.chunking);
  fmt::print("choices    what the checkpoint leaves open, and who chose\n");
  for (const std::string& choice : spec.choices) print_line("  {}", choice);
  for (const std::string& warning : spec.warnings) notify("warning", warning);
  print_memory(write_action_graph(checkpoint, checkpoint.config(), every_request(spec)), checkpoint);
}

}  // namespace tachy::cli
