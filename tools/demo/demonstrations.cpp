// Writes the expert's demonstrations to standard output, for train.py, until that stops reading.
// Usage: demonstrations SEED
#include <algorithm>
#include <cstdio>
#include <cstdlib>

#include "demo/camera.h"

namespace {

using namespace tachy::demo;

// As train.py's SAMPLE.
struct Sample {
  std::array<uint8_t, size_t{kCameraSize} * kCameraSize * 3> image;
  std::array<char, 8> block;
  std::array<char, 8> zone;
  std::array<float, 3> state;
  std::array<Action, 8> actions;
};

// A moment of an unsteady hand's episode, so that the policy also learns to recover from a miss.
World stumble(Goal goal, Dice& dice) {
  for (;;) {
    World world = World::scatter(dice);
    const float tremor = dice.between(0, 0.08F);
    for (size_t steps = std::max<size_t>(dice.below(20), 2) - 2; steps > 0; --steps) {
      Action action = expert(world, goal);
      action.towards.x += dice.between(-tremor, tremor);
      action.towards.y += dice.between(-tremor, tremor);
      if (dice.below(20) == 0) action.grip = 1 - action.grip;
      world.step(action);
    }
    if (!world.delivered) return world;
  }
}

Sample demonstrate(Dice& dice) {
  const Goal goal = dice.goal();
  World world = stumble(goal, dice);
  Sample sample{.state = world.state()};
  std::ranges::copy(photograph(world), sample.image.begin());
  std::ranges::copy(kBlockNames[goal.block], sample.block.begin());
  std::ranges::copy(kZoneNames[goal.zone], sample.zone.begin());
  for (Action& action : sample.actions) world.step(action = expert(world, goal));
  return sample;
}

}  // namespace

int main(int argc, char** argv) {
  if (argc != 2) return 2;
  // `tachy demo` takes only seeds without the top bit, so its tables are unseen.
  Dice dice(std::strtoull(argv[1], nullptr, 10) | uint64_t{1} << 63);
  for (;;) {
    const Sample sample = demonstrate(dice);
    if (std::fwrite(&sample, sizeof sample, 1, stdout) != 1) return 0;
  }
}
