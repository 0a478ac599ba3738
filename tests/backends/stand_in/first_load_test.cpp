// The first load on a GPU for which no tuning table ships, `tune` and `verify`. Weights are SYNTHETIC.
#include "backends/cuda/tuning/first_load.h"

#include <gmock/gmock.h>

#include <fstream>

#include "backends/compare.h"
#include "backends/cpu/cpu.h"
#include "backends/cuda/cache.h"
#include "backends/stand_in/emulator.h"
#include "nn/layers.h"
#include "support/files.h"
#include "support/run.h"

namespace tachy::cuda {
namespace {

using testing::Contains;
using testing::Each;
using testing::HasSubstr;
using testing::Not;
using testing::StartsWith;
using Fault = Emulator::Fault;

class FirstLoad : public OnStandIn {
 protected:
  FirstLoad() {
    constexpr int64_t kRows = 130;
    constexpr int64_t kWidth = 128;
    graph_.begin_entry("layer");
    const nn::Weights w(graph_, weights_);
    const Value padded = graph_.input("x", DType::f32, {1, kRows, kWidth});
    const Value x = with_length(padded, graph_.input("count", DType::i32, {1}));
    const Value h = nn::rms(x, 1e-6F);
    const Value queries = nn::project(h, w / "q", kWidth);
    const KeyValues context{nn::project(h, w / "k", kWidth), nn::project(h, w / "v", kWidth)};
    graph_.output("y", x + nn::project(attention(queries, std::vector{context}, 64), w / "o", kWidth));
    inputs_ = {{"x", test::uniform(1, {1, kRows, kWidth})}, {"count", test::counts_of({kRows - 9})}};
    plan_ = compile(graph_, {.precision = Precision::bf16});
    gpu_.emplace(plan_);
  }

  std::unique_ptr<Executor> load_plan(const Progress& progress = no_progress) {
    testing::internal::CaptureStderr();
    const std::shared_ptr<void> collect(nullptr, [&](void*) { warnings_ = testing::internal::GetCapturedStderr(); });
    return load(plan_, {}, progress);
  }

  // Those of the matmuls, once the plan is loaded.
  std::vector<std::string> kernels() {
    std::vector<std::string> names;
    const std::vector<StepTime> times = load_plan()->profile(0);
    for (size_t i = 0; i < times.size(); ++i) {
      if (std::holds_alternative<Matmul>(plan_.entries[0].steps[i].work)) names.push_back(times[i].kernel);
    }
    return names;
  }

  // The last matmul's candidate of that rank.
  [[nodiscard]] std::string candidate(size_t rank) const {
    return candidates({plan_, plan_.entries[0].steps.back(), gpu(), Kernels::best}).at(rank).name();
  }

  // As `tachy verify`.
  std::optional<std::string> verify() {
    const std::unique_ptr<Executor> gpu = load_plan();
    const std::unique_ptr<Executor> cpu = cpu::load(plan_, no_progress);
    for (const auto& [name, view] : plan_.entries[0].inputs) {
      for (Executor* each : {gpu.get(), cpu.get()}) each->write(view.buffer, 0, inputs_.at(name).as<std::byte>());
    }
    return first_difference(plan_, 0, *cpu, *gpu);
  }

  void make_fastest(const std::string& fastest) {
    gpu_->nanoseconds = [=](const std::string& name) { return name == fastest ? 5'000 : 10'000; };
  }
  void spoil(const std::string& start, Fault fault) {
    gpu_->fault = [=](const std::string& name) { return name.starts_with(start) ? fault : Fault::none; };
  }

  Graph graph_;
  nn::RandomWeights weights_{1};
  test::Inputs inputs_;
  Plan plan_;
  std::optional<Emulator> gpu_;
  std::string warnings_;
};

TEST_F(FirstLoad, FindsTheFastestKernelAndKeepsIt) {
  make_fastest(candidate(2));
  EXPECT_EQ(kernels().back(), candidate(2));
  EXPECT_THAT(warnings_, Not(HasSubstr("warning")));
  EXPECT_EQ(verify(), std::nullopt);
  EXPECT_EQ(warnings_, "");

  make_fastest(candidate(1));
  gpu_->launches = 0;
  load_plan();
  EXPECT_EQ(gpu_->launches, std::ssize(plan_.setup));
  EXPECT_EQ(kernels().back(), candidate(2));
}

TEST_F(FirstLoad, RunsNoUncheckedKernelBesideAModelThatIsServing) {
  allow_kernel_checks(false);
  EXPECT_THAT([&] { load_plan(); }, testing::ThrowsMessage<Error>(HasSubstr("Restart the server")));
  EXPECT_EQ(gpu_->launches, 0);

  allow_kernel_checks(true);
  const std::unique_ptr<Executor> serving = load_plan();
  allow_kernel_checks(false);
  EXPECT_NO_THROW(load_plan());
  allow_kernel_checks(true);
}

TEST_F(FirstLoad, TakesTheVendorsKernelOnlyIfItIsFasterAndRight) {
  EXPECT_THAT(kernels(), Each(Not(StartsWith("cublaslt"))));
  EXPECT_GT(stand_in::hooks().matmuls, 0);

  std::filesystem::remove_all(cache_ / "checks");
  stand_in::hooks().matmul_ns = 1000;
  gpu_->nanoseconds = [](const std::string& name) { return name.starts_with("cublaslt") ? 1000 : 10'000; };
  EXPECT_THAT(kernels(), Each(StartsWith("cublaslt")));
  EXPECT_EQ(verify(), std::nullopt);

  std::filesystem::remove_all(cache_ / "checks");
  stand_in::hooks().matmul_factor = 1.2F;
  EXPECT_THAT(kernels(), Each(StartsWith("matmul_")));
  EXPECT_THAT(warnings_, HasSubstr("cublaslt"));
}

TEST_F(FirstLoad, NeverUsesAFaultyKernelAndReportsItAtEveryLoad) {
  for (const Fault fault :
       {Fault::wrong_column, Fault::no_last_row, Fault::no_effect, Fault::leaves_a_message, Fault::gives_up}) {
    for (const size_t rank : {0, 1}) {
      if (fault == Fault::gives_up && rank > 0) continue;
      std::filesystem::remove_all(cache_ / "checks");
      make_fastest(candidate(rank));
      spoil(candidate(rank), fault);
      for (int load = 0; load < 2; ++load) {
        EXPECT_THAT(kernels(), Not(Contains(candidate(rank))));
        EXPECT_THAT(warnings_, HasSubstr("is not used: " + candidate(rank) + " for "));
      }
      EXPECT_EQ(verify(), std::nullopt);
      EXPECT_THAT(diagnose().back().text, StartsWith(candidate(rank)));
      EXPECT_TRUE(diagnose().back().is_problem);
    }
  }
}

TEST_F(FirstLoad, FallsBackToAnotherFamilyFromAPlantedFault) {
  setenv("TACHY_PLANT_FAULT", "matmul_mma", 1);
  gpu_.emplace(plan_);
  EXPECT_THAT(kernels(), Each(Not(StartsWith("matmul_mma"))));
  EXPECT_THAT(warnings_, HasSubstr("values are off"));
  EXPECT_EQ(verify(), std::nullopt);

  unsetenv("TACHY_PLANT_FAULT");
  EXPECT_THAT(kernels(), Each(StartsWith("matmul_mma")));
}

TEST_F(FirstLoad, FailsIfAStepHasNoRightKernel) {
  spoil("rows", Fault::wrong_column);
  for (int load = 0; load < 2; ++load) EXPECT_THAT([&] { load_plan(); }, test::FailsWith("passes its check"));
}

TEST_F(FirstLoad, PassesOverAKernelThatHasStoppedTheGpu) {
  for (const size_t rank : {0, 1}) {
    std::filesystem::remove_all(cache_ / "checks");
    spoil(candidate(rank), Fault::crashes);
    // Each step that meets it may cost one start.
    int starts = 0;
    std::vector<std::string> used;
    for (; used.empty() && starts < 4; ++starts) {
      stand_in::hooks().is_lost = false;
      try {
        used = kernels();
      } catch (const DeviceError& error) {
        EXPECT_THAT(error.what(), HasSubstr("Start again"));
      }
    }
    EXPECT_GT(starts, 1);
    EXPECT_THAT(used, testing::AllOf(Not(testing::IsEmpty()), Not(Contains(candidate(rank)))));
  }
}

TEST_F(FirstLoad, DoesNotBlameAKernelForAnErrorThatPasses) {
  make_fastest(candidate(0));
  bool has_failed = false;
  gpu_->fault = [&, first = candidate(0), failing = int64_t{-1}](const std::string& name) mutable {
    if (name == first && !std::exchange(has_failed, true)) failing = gpu_->launches;
    return gpu_->launches == failing ? Fault::gives_up : Fault::none;
  };
  EXPECT_EQ(kernels().back(), candidate(0));
  EXPECT_TRUE(has_failed);
  EXPECT_THAT(warnings_, Not(HasSubstr("warning")));
}

TEST_F(FirstLoad, ChecksEvenWithNoTimeToTune) {
  setenv("TACHY_TUNING_S", "0", 1);
  spoil(candidate(0), Fault::wrong_column);
  load_plan();
  EXPECT_EQ(gpu_->timed_launches, 0);
  EXPECT_EQ(kernels().back(), candidate(1));
}

// Without a place for the outcome, timing could give other kernels, and so other bits, at every start.
TEST_F(FirstLoad, ChecksButDoesNotTimeWithACacheThatCannotBeWritten) {
  std::ofstream(cache_) << "a file, where a folder should be";
  make_fastest(candidate(2));
  spoil(candidate(0), Fault::wrong_column);
  EXPECT_EQ(kernels().back(), candidate(1));
  EXPECT_THAT(warnings_, HasSubstr("cannot be written"));
}

TEST_F(FirstLoad, StartsAfreshWithAnotherDriverOrADamagedRecord) {
  load_plan();
  const std::filesystem::path path = record_for(gpu()).path();
  write_cached(path, read_cached(path).substr(0, 200));
  make_fastest(candidate(1));
  EXPECT_EQ(kernels().back(), candidate(1));

  setenv("STAND_IN_GPU", "89 128 13010", 1);
  make_fastest(candidate(2));
  EXPECT_EQ(kernels().back(), candidate(2));
}

TEST_F(FirstLoad, WaitsForAnotherAndTakesItsOutcome) {
  make_fastest(candidate(2));
  load_plan();
  std::optional<CheckRecord> other(record_for(gpu()));
  ASSERT_TRUE(other->lock(no_progress));
  std::filesystem::remove(other->path());

  gpu_->launches = 0;
  load_plan([&](std::string_view task, int64_t /*done*/, int64_t /*total*/) {
    if (!task.starts_with("Waiting") || !other) return;
    EXPECT_TRUE(other->save());
    other.reset();
  });
  EXPECT_FALSE(other);
  EXPECT_EQ(gpu_->launches, std::ssize(plan_.setup));
}

TEST_F(FirstLoad, IsLeftOutOnlyWhereATableShips) {
  gpu_.reset();  // So kernels compute nothing.
  use_gpu(90, 132);
  EXPECT_NO_THROW(load_plan());
  use_gpu(90, 16);
  EXPECT_THAT([&] { load_plan(); }, test::FailsWith("passes its check"));
  use_gpu(90, 132);
  setenv("TACHY_CHECK_KERNELS", "always", 1);
  EXPECT_THAT([&] { load_plan(); }, test::FailsWith("passes its check"));
  setenv("TACHY_CHECK_KERNELS", "no", 1);
  EXPECT_THAT([&] { load_plan(); }, test::FailsWith("expected auto, always or never"));
}

using Tune = FirstLoad;

TEST_F(Tune, WritesTheFastestToATableThatLaterLoadsCheck) {
  const std::unique_ptr<Executor> executor = load_plan();
  make_fastest(candidate(3));
  const std::string table = read_cached(tune(*executor, 0, no_progress));
  EXPECT_THAT(table, StartsWith("tachy tuning table, version 1\n"));
  EXPECT_THAT(table, HasSubstr("matmul 130x128 -> 128, bf16, 3 in, 1 out = " + candidate(3)));

  spoil(candidate(3), Fault::wrong_column);
  EXPECT_NE(kernels().back(), candidate(3));
  std::filesystem::remove_all(cache_ / "checks");
  spoil("", Fault::none);
  make_fastest(candidate(1));
  EXPECT_EQ(kernels().back(), candidate(3));
}

TEST_F(Tune, OpensAReleasedTable) {
  write_cached(
      cache_ / "tuning/sm89x128.txt",
      "tachy tuning table, version 1\nattention 1x10 over 586, 8/1 heads of 256, bf16, 5 in, 1 out = attention_mma 2\n"
      "matmul 130x128 -> 128, bf16, 3 in, 1 out = " +
          candidate(2) + "\n");
  EXPECT_EQ(kernels().back(), candidate(2));
}

using Verify = FirstLoad;

TEST_F(Verify, NamesTheFirstStepThatAFaultyKernelRuns) {
  setenv("TACHY_CHECK_KERNELS", "never", 1);
  EXPECT_EQ(verify(), std::nullopt);
  for (const Fault fault : {Fault::wrong_column, Fault::no_last_row, Fault::no_effect}) {
    spoil("attention", fault);
    EXPECT_THAT(verify().value_or(""), HasSubstr("attention 1x130 over 130"));
  }
}

}  // namespace
}  // namespace tachy::cuda
