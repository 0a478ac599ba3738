#include "demo/episode.h"

#include <gmock/gmock.h>

#include "support/files.h"

namespace tachy::demo {
namespace {

using testing::DoubleNear;
using testing::Pair;

TEST(World, TheExpertDeliversWhatItIsTold) {
  Dice dice(1);
  for (int episode = 0; episode < 500; ++episode) {
    World world = World::scatter(dice);
    const Goal goal = dice.goal();
    for (int step = 0; step < 30; ++step) world.step(expert(world, goal));
    ASSERT_EQ(world.delivered, goal) << episode;
  }
}

TEST(Episode, FailsWhenTimeIsUp) {
  const PolicySpec spec{.cameras = {{.names = {"top"}}}, .action_width = 3, .executed_steps = 1};
  const Episode episode = play({}, "", Dice(1), spec, [](const Observation&) { return std::vector<float>(3); });
  EXPECT_FALSE(episode.succeeded());
}

TEST(Instruction, NamesOneBlockAndOneZone) {
  EXPECT_EQ(goal_of("the purple one needs blue!"), (Goal{2, 1}));
  EXPECT_THAT([] { goal_of("I am bored of yellow"); }, test::FailsWith("one block of red, green, blue"));
  EXPECT_THAT([] { goal_of("red to yellow or purple"); }, test::FailsWith("one zone of yellow, purple"));
}

// Newcombe (1998), "Two-sided confidence intervals for the single proportion", table I.
TEST(ConfidenceInterval, IsWilsons) {
  EXPECT_THAT(confidence_interval(81, 263), Pair(DoubleNear(0.2553, 1e-4), DoubleNear(0.3662, 1e-4)));
  EXPECT_THAT(confidence_interval(0, 20), Pair(DoubleNear(0, 1e-4), DoubleNear(0.1611, 1e-4)));
}

}  // namespace
}  // namespace tachy::demo
