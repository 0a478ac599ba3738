#include "tasks/policy/policy.h"

#include <future>

#include "core/error.h"
#include "engine/noise.h"
#include "engine/ports.h"
#include "models/pi05/checkpoint.h"
#include "tasks/policy/identity.h"

namespace tachy {
namespace {

// A token table may be padded to a round size.
constexpr int64_t kMaxSpareRows = 256;

void check_vocabulary(const Processor& processor, int64_t vocabulary) {
  const PolicySpec& spec = processor.spec();
  const int64_t pieces = processor.tokenizer().size();
  if (pieces <= vocabulary && (spec.own_tokenizer || vocabulary - pieces <= kMaxSpareRows)) return;
  const std::string cause = fmt::format(
      "the tokenizer has {} pieces, but the model's vocabulary is {}; use the one it was trained with, not {}", pieces,
      vocabulary, spec.tokenizer.string());
  if (pieces > vocabulary) throw Error("{}", cause);
  refuse_unless_allowed(Risk::smaller_tokenizer, spec.allowed, cause);
}

ActionModel load_model(const Processor& processor, const EngineOptions& options, const Progress& progress,
                       const PolicyOptions& ready_for, std::string& identity) {
  pi05::Checkpoint checkpoint(processor.spec().weights, processor.spec().settings);
  check_vocabulary(processor, checkpoint.config().vocabulary);
  // To check a calibration, loading finds the fingerprint itself.
  const bool in_parallel = ready_for.with_identity && !options.calibration && !checkpoint.stored_precision();
  std::future<std::string> fingerprint =
      std::async(in_parallel ? std::launch::async : std::launch::deferred, [&] { return checkpoint.fingerprint(); });
  ActionModel model(checkpoint, checkpoint.config(), every_request(processor.spec(), ready_for), options, progress);
  if (ready_for.with_identity) identity = identity_of(fingerprint.get(), processor, model);
  return model;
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
    : processor_(std::move(processor)), model_(load_model(processor_, options, progress, ready_for, identity_)) {}

Outcome Policy::answer(const Observation& observation) {
  Outcome outcome = model_.answer(processor_.prepare(observation));
  finish(outcome, observation);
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
    // A launch reports clipping for all of its requests together, and none may fail for another's values.
    if (!outcome.saturated.empty() && outcome.batch > 1 && !processor_.spec().allowed.contains(Risk::clipping)) {
      outcome = std::move(model_.act_together({&requests[i], 1}).front());
    }
    if (outcome.actions.empty()) continue;
    try {
      finish(outcome, observations[origins[i]]);
    } catch (const Error& error) {
      outcome.actions.clear();
      outcome.error = error.what();
    }
  }
  return outcomes;
}

void Policy::warm_up() {
  Processor lenient = processor_;
  lenient.allow_every_risk();
  const PolicySpec& spec = lenient.spec();
  const int64_t side = spec.settings.image_size;
  const std::vector<uint8_t> grey(side * side * 3, 128);
  Observation observation{.state = std::vector<float>(spec.state_width),
                          .prompt = "go",
                          .noise = seeded_noise(0, spec.settings.chunk * spec.settings.action_width)};
  for (const Camera& camera : spec.cameras) {
    observation.images.emplace_back(camera.names.front(), Frame{side, side, grey});
  }
  for (size_t i = 0; i < observation.state.size(); ++i) observation.state[i] = spec.state.unnormalize(0, i);
  try {
    std::ignore = lenient.finish(model_.act(lenient.prepare(observation)), observation.state);
  } catch (const Error& error) {
    throw Error("the policy fails on its warm-up request: {}", error.what());
  }
}

void Policy::finish(Outcome& outcome, const Observation& observation) const {
  if (!outcome.saturated.empty()) {
    refuse_unless_allowed(Risk::clipping, processor_.spec().allowed,
                          fmt::format("at {}, {}", outcome.saturated.front(), kClipped));
  }
  outcome.actions = processor_.finish(outcome.actions, observation.state, observation.continuation);
}

}  // namespace tachy
