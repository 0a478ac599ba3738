// `tachy tune`: finds the fastest kernels for a model's requests on this GPU.
#include <set>

#include "tools/command.h"
#include "tools/quant/bench.h"

namespace tachy::tools {
namespace {

// Tunes each entry point at its first launch, and leaves its results for the next.
class Tuner final : public Runner {
 public:
  using Runner::Runner;
  std::filesystem::path table;

 private:
  void launch(size_t entry) override {
    Runner::launch(entry);
    if (!tuned_.insert(entry).second) return;
    table = cuda::tune(executor(), entry, reporter.progress);
    Runner::launch(entry);
  }

  std::set<size_t> tuned_;
};

void run_tune(const Invocation& call) {
  const EngineOptions options = call.engine();
  if (options.device == Device::cpu) throw Error("only a GPU has kernels to tune; leave out --device cpu");
  if (const auto reason = cuda::unavailable()) throw Error("there is no GPU to tune: {}", *reason);
  if (!call.source) return fmt::print("{}\n", tune_quant(options.cuda, call.reporter.progress).string());
  const std::unique_ptr<Model> model = call.open();
  const std::unique_ptr<Workload> workload = model->workload(Workload::Purpose::tour);
  Tuner tuner(options, call.reporter);
  tuner.allows_clipping = true;
  tuner.load(workload->blueprint);
  workload->tour(tuner);
  fmt::print("{}\n", tuner.table.string());
}

}  // namespace

Command tune() {
  return {.name = "tune",
          .summary = "Find and record the fastest kernels for this GPU",
          .run = run_tune,
          .options = all_engine_options(),
          .uses = {Option::Use::load, Option::Use::workload},
          .takes_quant = true};
}

}  // namespace tachy::tools
