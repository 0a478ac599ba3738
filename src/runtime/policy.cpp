#include "runtime/policy.h"

#include "core/error.h"
#include "models/pi05/checkpoint.h"

namespace tachy {
namespace {

ActionModel load_model(const Processor& processor, const EngineOptions& options, const Progress& progress) {
  pi05::Checkpoint checkpoint(processor.spec().weights, processor.spec().settings);
  if (processor.tokenizer().size() > checkpoint.config().vocabulary) {
    throw Error("the tokenizer has {} pieces, but the model's vocabulary is {}; use the tokenizer it was trained with",
                processor.tokenizer().size(), checkpoint.config().vocabulary);
  }
  return {checkpoint, checkpoint.config(), every_request(processor.spec()), options, progress};
}

}  // namespace

RequestRange every_request(const PolicySpec& spec) {
  return {.max_cameras = std::ssize(spec.cameras), .token_limit = spec.token_limit};
}

Policy::Policy(Processor processor, const EngineOptions& options, const Progress& progress,
               const PolicyOptions& /*ready_for*/)
    : processor_(std::move(processor)), model_(load_model(processor_, options, progress)) {}

std::vector<float> Policy::act(const Observation& observation) {
  return processor_.finish(model_.act(processor_.prepare(observation)), observation.state);
}

std::vector<std::vector<float>> Policy::act_together(std::span<const Observation> observations) {
  std::vector<std::vector<float>> results;
  for (const Observation& observation : observations) results.push_back(act(observation));
  return results;
}

}  // namespace tachy
