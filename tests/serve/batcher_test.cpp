#include "serve/openpi/batcher.h"

#include <gmock/gmock.h>

#include <array>

namespace tachy::serve {
namespace {

TEST(Batcher, BoundsTheMemoryOfWaitingPhotographs) {
  const Observation photograph{.images = {{"top", Frame{8192, 8192}}}};  // 192 MiB.
  const Observation remembered{.history = {{.images = photograph.images}}};
  const Observation frame{.images = {{"top", Frame{2160, 3840}}}};
  std::array<Job, 8> jobs;
  Batcher batcher(1);
  std::vector<size_t> turned_away;
  for (size_t i = 0; i < jobs.size(); ++i) {
    jobs[i].observation = i + 1 < jobs.size() ? &photograph : &frame;
    if (i == 0) jobs[i].observation = &remembered;
    batcher.submit(jobs[i], [&turned_away, i] { turned_away.push_back(i); });
  }
  EXPECT_THAT(turned_away, testing::ElementsAre(6));
  EXPECT_THAT(jobs[6].outcome.error, testing::HasSubstr("too many large images"));
}

TEST(Batcher, NeverMixesPoliciesInABatch) {
  std::vector<std::string> launches;
  const auto policy = [&](const std::string& name) -> Act {
    return [&launches, name](std::span<const Observation> batch) {
      std::string& launch = launches.emplace_back(name);
      for (const Observation& each : batch) launch += each.prompt;
      return std::vector<Outcome>(batch.size());
    };
  };
  const Act older = policy("older ");
  const Act newer = policy("newer ");
  std::array<Observation, 6> observations;
  std::array<Job, 6> jobs;
  Batcher batcher(3);
  for (size_t i = 0; i < jobs.size(); ++i) {
    observations[i].prompt = std::to_string(i);
    jobs[i].observation = &observations[i];
    jobs[i].act = i == 1 || i == 4 ? &newer : &older;
    batcher.submit(jobs[i], [] {});
  }
  batcher.stop();
  batcher.run();
  EXPECT_THAT(launches, testing::ElementsAre("older 023", "newer 14", "older 5"));
}

}  // namespace
}  // namespace tachy::serve
