#include "tasks/policy/policy.h"

#include <cmath>

#include "engine/sampling.h"
#include "registry/registry.h"
#include "support/files.h"

namespace tachy {
namespace {

using testing::HasSubstr;
using testing::IsEmpty;

class PolicyTest : public testing::Test {
 protected:
  [[nodiscard]] Observation observation(uint64_t seed) const {
    return {{{spec.cameras.front().names.front(), Frame{4, 4, pixels}}},
            {0.5, 0.5, 0},
            "carry the red block to the blue zone",
            seeded_noise(seed, spec.settings.chunk * spec.settings.action_width)};
  }

  // With a static range for one matmul.
  Policy calibrated(float range) {
    const Site site{.weights = {"paligemma_with_expert.gemma_expert.model.layers.2.mlp.down_proj.weight"},
                    .precision = Precision::fp8,
                    .range = range};
    const Calibration calibration{model->network().weights->fingerprint(), {site}, Precision::bf16};
    return {*model, runner.emplace(EngineOptions{.device = Device::cpu, .calibration = calibration}), {.max_batch = 2}};
  }

  std::unique_ptr<PolicyModel> model = find_source(test::repository() / "share/tachy/demo").open_as<PolicyModel>({});
  const PolicySpec& spec = model->spec();
  std::optional<Runner> runner;
  std::vector<uint8_t> pixels = std::vector<uint8_t>(48, 200);
};

TEST_F(PolicyTest, ARiskyRequestFailsByItselfInABatch) {
  std::vector batch{observation(0), observation(1), observation(2)};
  batch[1].state[0] = 90;
  const std::vector<Outcome> outcomes =
      Policy(*model, runner.emplace(EngineOptions{Device::cpu}), {.max_batch = 2}).act_together(batch);
  EXPECT_THAT(outcomes[1].error, HasSubstr("state[0] is far outside"));
  EXPECT_EQ(outcomes[0].batch + outcomes[2].batch, 4);
}

TEST_F(PolicyTest, ABatchOfMaxBatchRowsIsOneLaunch) {
  struct Counter : Runner {
    using Runner::Runner;
    void launch(size_t entry) override {
      ++launches;
      Runner::launch(entry);
    }
    int launches = 0;
  } counter(EngineOptions{Device::cpu});
  Options options;
  options.parse(policy::kMaxBatchOption, "5", "max_batch");
  const auto batched = find_source(test::repository() / "share/tachy/demo").open_as<PolicyModel>(options);
  const std::vector request{image_field("top", {4, 4, pixels}), float_field("state", {3}, {0.5, 0.5, 0}),
                            text_field("prompt", "go")};
  EXPECT_EQ(batched->run_batch(std::vector<Fields>(5, request), counter).size(), 5 * spec.settings.chunk * 3);
  EXPECT_EQ(counter.launches, 1);
}

TEST_F(PolicyTest, OnlyTheRequestThatWasClippedFailsInABatch) {
  const std::vector batch{observation(0), observation(1)};
  // Bisects for a range that holds the values of just one of them.
  float low = 1e-3;
  float high = 1e3;
  for (int attempt = 0; attempt < 16; ++attempt) {
    const float range = std::sqrt(low * high);
    Policy policy = calibrated(range);
    const std::vector alone{policy.act_together({&batch[0], 1})[0], policy.act_together({&batch[1], 1})[0]};
    if (alone[0].error.empty() == alone[1].error.empty()) {
      (alone[0].error.empty() ? high : low) = range;
      continue;
    }
    const size_t clipped = alone[0].error.empty() ? 1 : 0;
    const std::vector<Outcome> together = policy.act_together(batch);
    EXPECT_THAT(together[clipped].error, HasSubstr("past its calibrated range"));
    EXPECT_THAT(together[clipped].actions, IsEmpty());
    EXPECT_EQ(together[1 - clipped].actions, alone[1 - clipped].actions);
    return;
  }
  FAIL() << "no range tells the two requests apart";
}

}  // namespace
}  // namespace tachy
