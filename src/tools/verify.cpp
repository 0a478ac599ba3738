// `tachy verify`: checks the GPU's results against the CPU's, on the same plan.
#include <cstring>

#include "backends/compare.h"
#include "backends/cpu/cpu.h"
#include "tools/accuracy/trial.h"
#include "tools/command.h"

namespace tachy::tools {
namespace {

constexpr auto kAllLengths =
    Option::flag("all_lengths", "A policy's whole requests instead, at every length and camera count");

// Holds the plan on the CPU too.
class Verifier final : public Runner {
 public:
  enum class Side : uint8_t { device, reference, both };

  Verifier(const Invocation& call, const Blueprint& blueprint) : Runner(call.engine(), call.reporter) {
    allows_clipping = true;
    load(blueprint);
    reference_ = cpu::load(engine().plan(), reporter.progress);
  }

  Side side = Side::both;

 private:
  Executor& executor() override { return side == Side::device ? engine().executor() : *reference_; }

  void launch(size_t entry) override {
    if (side != Side::both) return Runner::launch(entry);
    Executor& device = engine().executor();
    // Entry points overlay each other's inputs, so each is compared as soon as the reference has its own.
    for (const auto& [name, view] : entries()[entry].inputs) {
      std::vector<std::byte> bytes(engine().plan().buffers[view.buffer].bytes);
      reference_->read(view.buffer, 0, bytes);
      device.write(view.buffer, 0, bytes);
    }
    reporter.progress("Comparing", 0, 1);
    const auto difference = first_difference(engine().plan(), entry, *reference_, device);
    reporter.progress("Comparing", 1, 1);
    if (difference) throw Error("the back ends differ: {}", *difference);
    fmt::print("all {} steps agree between {} and {}\n", entries()[entry].steps.size(), device.usage().device,
               reference_->usage().device);
  }

  std::unique_ptr<Executor> reference_;
};

// A batch's requests are compared with what the reference gives for each alone.
void verify_whole(const std::vector<Sample>& cases, int64_t batch, Verifier& runner) {
  const double limit = error_limit(coarsest(runner.engine().precision(), runner.options().overrides));
  std::pair<double, std::string> worst{-1, ""};
  for (int64_t done = 0; const Sample& each : cases) {
    runner.side = Verifier::Side::device;
    const std::vector<float> actual = each.run(runner, {}).normalized;
    if (std::memcmp(actual.data(), each.run(runner, {}).normalized.data(), actual.size() * sizeof(float)) != 0) {
      throw Error("with {}, the same request gave different bits when it ran again", each.name);
    }
    runner.side = Verifier::Side::reference;
    const std::vector<float> expected = each.run(runner, {.exact = true}).normalized;
    const int64_t size = std::ssize(actual) / batch;
    for (int64_t first = 0; first < std::ssize(actual); first += size) {
      const auto part = [&](const std::vector<float>& all) {
        return accuracy::Outputs{{{all.begin() + first, all.begin() + first + size}}};
      };
      const double error = accuracy::relative_error(part(actual), part(expected));
      if (error > limit)
        throw Error("with {}, relative L2 against the CPU is {:.3g}; the limit is {}", each.name, error, limit);
      if (error > worst.first) worst = {error, each.name};
    }
    runner.reporter.progress("Comparing", ++done, std::ssize(cases));
  }
  fmt::print("all {} requests agree and repeat; the worst relative L2 is {:.3g}, with {}; the limit is {}\n",
             std::ssize(cases) * batch, worst.first, worst.second, limit);
}

void run_verify(const Invocation& call) {
  // Falling back to the CPU would compare it with itself, and pass.
  if (call.engine().device != Device::cpu) {
    if (const auto reason = cuda::unavailable()) throw Error("there is no GPU to verify: {}", *reason);
  }
  const bool whole = call.options.flag(kAllLengths);
  const std::unique_ptr<Model> model = call.open();
  const std::unique_ptr<Workload> workload =
      model->workload(whole ? Workload::Purpose::sweep : Workload::Purpose::tour);
  const std::vector<Sample> cases = whole ? workload->sweep() : std::vector<Sample>();
  Verifier runner(call, workload->blueprint);
  whole ? verify_whole(cases, workload->batch, runner) : workload->tour(runner);
}

}  // namespace

Command verify() {
  return {"verify",
          "Check the GPU's results against the CPU's, step by step",
          run_verify,
          all_engine_options() + OptionTable{kAllLengths},
          {Option::Use::load, Option::Use::workload}};
}

}  // namespace tachy::tools
