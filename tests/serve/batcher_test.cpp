#include "serve/openpi/batcher.h"

#include <gmock/gmock.h>

#include <array>

namespace tachy::serve {
namespace {

TEST(Batcher, BoundsTheMemoryOfWaitingPhotographs) {
  const Observation photograph{.images = {{"top", Frame{8192, 8192}}}};  // 192 MiB.
  const Observation frame{.images = {{"top", Frame{2160, 3840}}}};
  std::array<Job, 8> jobs;
  Batcher batcher(1);
  std::vector<size_t> turned_away;
  for (size_t i = 0; i < jobs.size(); ++i) {
    jobs[i].observation = i + 1 < jobs.size() ? &photograph : &frame;
    batcher.submit(jobs[i], [&turned_away, i] { turned_away.push_back(i); });
  }
  EXPECT_THAT(turned_away, testing::ElementsAre(6));
  EXPECT_THAT(jobs[6].outcome.error, testing::HasSubstr("too many large images"));
}

}  // namespace
}  // namespace tachy::serve
