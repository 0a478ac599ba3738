#include <fmt/core.h>

#include <algorithm>
#include <cmath>
#include <cstring>

#include "backends/compare.h"
#include "backends/cpu/cpu.h"
#include "cli/clip_workload.h"
#include "cli/commands.h"
#include "cli/picture_workload.h"
#include "cli/terminal.h"
#include "cli/workload.h"
#include "core/error.h"

namespace tachy::cli {
namespace {

double relative_l2(const std::vector<float>& actual, const std::vector<float>& expected) {
  double error = 0;
  double size = 0;
  for (size_t i = 0; i < expected.size(); ++i) {
    error += std::pow(actual[i] - expected[i], 2);
    size += std::pow(expected[i], 2);
  }
  return error == 0 ? 0 : std::sqrt(error / size);
}

void verify_entry(const Engine& engine, Executor& reference, size_t entry) {
  show_progress("Comparing", 0, 1);
  const auto difference = first_difference(engine.plan(), entry, reference, engine.executor());
  show_progress("Comparing", 1, 1);
  if (difference) throw Error("the back ends differ: {}", *difference);
  fmt::print("all {} steps agree between {} and {}\n", engine.plan().entries[entry].steps.size(),
             engine.executor().usage().device, reference.usage().device);
}

void verify_steps(const ActionModel& model, Executor& reference, const std::vector<ActionRequest>& batch) {
  model.write_inputs(batch, model.engine().executor());
  verify_entry(model.engine(), reference, model.write_inputs(batch, reference));
}

// Entry points overlay each other's inputs, so each is compared as soon as the reference has its own.
void verify_next(const Engine& engine, Executor& reference, size_t entry) {
  for (const auto& [name, view] : engine.plan().entries[entry].inputs) {
    std::vector<std::byte> bytes(engine.plan().buffers[view.buffer].bytes);
    reference.read(view.buffer, 0, bytes);
    engine.executor().write(view.buffer, 0, bytes);
  }
  verify_entry(engine, reference, entry);
}

void verify_picture(const WorkloadArguments& arguments, const EngineOptions& options) {
  PictureWorkload workload(arguments);
  workload.steps = 1;
  const PictureModel model = workload.load(options);
  const Engine& engine = model.engine();
  const std::unique_ptr<Executor> reference = cpu::load(engine.plan(), show_progress);
  model.draw(
      workload.drawing(), *reference, [&](size_t entry) { verify_next(engine, *reference, entry); }, no_progress);
}

void verify_clip(const WorkloadArguments& arguments, const EngineOptions& options) {
  ClipWorkload workload(arguments);
  const ClipModel model = workload.load(options);
  const Engine& engine = model.engine();
  const std::unique_ptr<Executor> reference = cpu::load(engine.plan(), show_progress);
  model.answer(workload.request(), *reference, [&](size_t entry) { verify_next(engine, *reference, entry); });
}

std::vector<Outcome> act_or_throw(ActionModel& model, const std::vector<ActionRequest>& batch) {
  std::vector<Outcome> outcomes = model.act_together(batch);
  for (const Outcome& outcome : outcomes) {
    if (outcome.actions.empty()) throw Error("{}", outcome.error);
  }
  return outcomes;
}

// A batch's requests are compared with what the reference gives for each alone.
void verify_lengths(ActionModel& model, Executor& reference, const RequestRange& range, RandomInputs& inputs) {
  const double limit = error_limit(coarsest(model.engine().precision(), model.options().overrides));
  const int64_t total = range.max_cameras * (range.max_tokens - range.min_tokens + 1);
  int64_t done = 0;
  double worst = -1;
  std::string worst_case;
  for (int64_t cameras = 1; cameras <= range.max_cameras; ++cameras) {
    for (int64_t tokens = range.min_tokens; tokens <= range.max_tokens; ++tokens) {
      const std::string name = fmt::format("{} cameras and {} tokens", cameras, tokens);
      const std::vector<ActionRequest> batch = inputs.batch(cameras, tokens);
      const std::vector<Outcome> first = act_or_throw(model, batch);
      const std::vector<Outcome> again = act_or_throw(model, batch);
      double error = 0;
      for (size_t i = 0; i < batch.size(); ++i) {
        const std::vector<float>& actions = first[i].actions;
        if (std::memcmp(actions.data(), again[i].actions.data(), actions.size() * sizeof(float)) != 0) {
          throw Error("with {}, the same request gave different bits when it ran again", name);
        }
        error = std::max(error, relative_l2(actions, model.act(batch[i], reference)));
      }
      if (error > limit)
        throw Error("with {}, relative L2 against the CPU is {:.3g}; the limit is {}", name, error, limit);
      if (error > worst) {
        worst = error;
        worst_case = name;
      }
      show_progress("Comparing", ++done, total);
    }
  }
  fmt::print("all {} requests agree and repeat; the worst relative L2 is {:.3g}, with {}; the limit is {}\n",
             total * range.max_batch, worst, worst_case, limit);
}

}  // namespace

void verify(const WorkloadArguments& arguments, bool all_lengths, const EngineOptions& options) {
  // Falling back to the CPU would compare it with itself, and pass.
  if (options.device != Device::cpu) {
    if (const auto reason = cuda::unavailable()) throw Error("there is no GPU to verify: {}", *reason);
  }
  if (const bool draws = is_picture_workload(arguments.model); draws || is_clip_workload(arguments.model)) {
    if (all_lengths) throw Error("--all-lengths is for π0.5 and π0; leave it out");
    return draws ? verify_picture(arguments, options) : verify_clip(arguments, options);
  }
  Workload workload(arguments, all_lengths ? Workload::Lengths::all : Workload::Lengths::usual);
  RequestRange& range = workload.range;
  if (all_lengths) range.min_cameras = 1;
  RandomInputs inputs(arguments, workload);
  ActionModel model = workload.load(options);
  const std::unique_ptr<Executor> reference = cpu::load(model.engine().plan(), show_progress);
  if (all_lengths) {
    verify_lengths(model, *reference, range, inputs);
  } else {
    verify_steps(model, *reference, inputs.batch(range.max_cameras, range.max_tokens));
  }
}

}  // namespace tachy::cli
