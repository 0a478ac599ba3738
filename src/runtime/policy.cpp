#include "runtime/policy.h"

#include "core/error.h"
#include "models/pi05/checkpoint.h"

namespace tachy {
namespace {

ActionModel load_model(const Processor& processor, const EngineOptions& options, const Progress& progress,
                       const PolicyOptions& ready_for) {
  pi05::Checkpoint checkpoint(processor.spec().weights, processor.spec().settings);
  if (processor.tokenizer().size() > checkpoint.config().vocabulary) {
    throw Error("the tokenizer has {} pieces, but the model's vocabulary is {}; use the tokenizer it was trained with",
                processor.tokenizer().size(), checkpoint.config().vocabulary);
  }
  return {checkpoint, checkpoint.config(), every_request(processor.spec(), ready_for), options, progress};
}

}  // namespace

RequestRange every_request(const PolicySpec& spec, const PolicyOptions& ready_for) {
  return {.max_cameras = std::ssize(spec.cameras),
          .token_limit = spec.token_limit,
          .max_batch = ready_for.max_batch,
          .chunking = spec.chunking};
}

Policy::Policy(Processor processor, const EngineOptions& options, const Progress& progress,
               const PolicyOptions& ready_for)
    : processor_(std::move(processor)), model_(load_model(processor_, options, progress, ready_for)) {}

Outcome Policy::answer(const Observation& observation) {
  Outcome outcome = model_.answer(processor_.prepare(observation));
  outcome.actions = processor_.finish(outcome.actions, observation.state, observation.continuation);
  return outcome;
}

std::vector<Outcome> Policy::act_together(std::span<const Observation> observations) {
  std::vector<Outcome> outcomes(observations.size());
  std::vector<ActionRequest> requests;
  std::vector<size_t> origins;
  for (size_t i = 0; i < observations.size(); ++i) {
    try {
      requests.push_back(processor_.prepare(observations[i]));
      origins.push_back(i);
    } catch (const Error& error) {
      outcomes[i].error = error.what();
    }
  }
  std::vector<Outcome> normalized = model_.act_together(requests);
  for (size_t i = 0; i < origins.size(); ++i) {
    Outcome& outcome = outcomes[origins[i]] = std::move(normalized[i]);
    if (outcome.actions.empty()) continue;
    try {
      const Observation& observation = observations[origins[i]];
      outcome.actions = processor_.finish(outcome.actions, observation.state, observation.continuation);
    } catch (const Error& error) {
      outcome = {.error = error.what(), .batch = outcome.batch};
    }
  }
  return outcomes;
}

std::vector<std::string> Policy::warnings() const {
  const PolicySpec& spec = processor_.spec();
  std::vector<std::string> warnings = spec.warnings;
  // A token table may have spare rows, so this is no error; and a checkpoint's own tokenizer is trusted.
  const int64_t pieces = processor_.tokenizer().size();
  if (!spec.own_tokenizer && pieces < model_.config().vocabulary) {
    warnings.push_back(
        fmt::format("the tokenizer has {} pieces, but the model's vocabulary is {}; check that it is the one the model "
                    "was trained with",
                    pieces, model_.config().vocabulary));
  }
  return warnings;
}

}  // namespace tachy
