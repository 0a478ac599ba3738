#include "accuracy/policy_subject.h"

#include "engine/noise.h"

namespace tachy::accuracy {

PolicySubject::PolicySubject(Processor processor, std::vector<Observation> observations)
    : processor_(std::move(processor)),
      observations_(std::move(observations)),
      checkpoint_(processor_.spec().weights, processor_.spec().settings) {
  for (const Observation& observation : observations_) requests_.push_back(processor_.prepare(observation));
}

Graph PolicySubject::graph() {
  return write_action_graph(checkpoint_, checkpoint_.config(), every_request(processor_.spec()));
}

const Engine& PolicySubject::load(const EngineOptions& options, Shortcuts /*shortcuts*/, const Progress& progress) {
  return model_.emplace(checkpoint_, checkpoint_.config(), every_request(processor_.spec()), options, progress)
      .engine();
}

Subject::Reply PolicySubject::answer(const Question& question) {
  ActionRequest request = requests_[question.observation];
  if (question.seed) request.noise = seeded_noise(*question.seed, std::ssize(request.noise));
  const Engine& engine = model_->engine();
  const Ports ports{engine.plan().entries[model_->entry_for({&request, 1})], engine.executor()};
  question.before(ports);
  const Outcome outcome = model_->answer(request);
  question.after(ports);
  const Observation& given = observations_[question.observation];
  return {{without_padding(outcome.actions), processor_.finish(outcome.actions, given.state, given.continuation)},
          !outcome.saturated.empty()};
}

Chunks PolicySubject::adopt(const std::vector<std::vector<float>>& actions, Chunks own) const {
  for (size_t i = 0; i < own.size(); ++i) {
    const auto theirs = without_padding(processor_.normalize_actions(actions[i], observations_[i].state));
    const auto ours = without_padding(processor_.normalize_actions(own[i].sent, observations_[i].state));
    for (size_t at = 0; at < ours.size(); ++at) own[i].normalized[at] += theirs[at] - ours[at];
    own[i].sent = actions[i];
  }
  return own;
}

std::vector<float> PolicySubject::without_padding(std::span<const float> normalized) const {
  const PolicySpec& spec = processor_.spec();
  std::vector<float> kept;
  for (auto row = normalized.begin(); row != normalized.end(); row += spec.settings.action_width) {
    kept.insert(kept.end(), row, row + spec.action_width);
  }
  return kept;
}

}  // namespace tachy::accuracy
