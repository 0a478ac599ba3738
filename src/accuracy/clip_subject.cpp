#include "accuracy/clip_subject.h"

#include "engine/noise.h"

namespace tachy::accuracy {

const Engine& ClipSubject::load(const EngineOptions& options, Shortcuts shortcuts, const Progress& progress) {
  ClipTask task = task_;
  if (shortcuts == Shortcuts::none) task.computed_steps.clear();
  return model_.emplace(checkpoint_, checkpoint_.config(), task, options, progress).engine();
}

Subject::Reply ClipSubject::answer(const Question& question) {
  ClipRequest request = requests_[question.observation];
  if (question.seed) request.noise = seeded_noise(*question.seed, std::ssize(request.noise));
  Executor& executor = model_->engine().executor();
  const ClipOutcome outcome = model_->answer(request, executor, [&](size_t entry) {
    const Ports ports{model_->engine().plan().entries[entry], executor};
    question.before(ports);
    executor.run(entry);
    question.after(ports);
  });
  return {{outcome.actions, outcome.actions}, outcome.saturated};
}

}  // namespace tachy::accuracy
