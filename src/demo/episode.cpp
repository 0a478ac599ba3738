#include "demo/episode.h"

#include <fmt/format.h>

#include <algorithm>
#include <cmath>
#include <set>
#include <sstream>

#include "core/error.h"
#include "demo/camera.h"
#include "engine/sampling.h"

namespace tachy::demo {
namespace {

constexpr size_t kMostActions = 48;  // The expert needs about 13.
constexpr int64_t kActionWidth = 3;

size_t one_of(std::span<const std::string_view> names, std::string_view kind, const std::set<std::string>& words) {
  const auto is_named = [&](std::string_view name) { return words.contains(std::string(name)); };
  if (std::ranges::count_if(names, is_named) == 1) return std::ranges::find_if(names, is_named) - names.begin();
  throw Error("the instruction must name one {} of {}, in small letters, as in \"{}\"", kind, fmt::join(names, ", "),
              instruction_for({}));
}

}  // namespace

std::string instruction_for(Goal goal) {
  return fmt::format("carry the {} block to the {} zone", kBlockNames.at(goal.block), kZoneNames.at(goal.zone));
}

Goal goal_of(const std::string& instruction) {
  std::string letters = instruction;
  std::ranges::replace_if(letters, [](unsigned char c) { return std::isalpha(c) == 0; }, ' ');
  std::istringstream stream(letters);
  const std::set<std::string> words{std::istream_iterator<std::string>(stream), {}};
  return {one_of(kBlockNames, "block", words), one_of(kZoneNames, "zone", words)};
}

Episode play(Goal goal, std::string prompt, Dice dice, const PolicySpec& spec, const Act& act) {
  if (spec.action_width != kActionWidth) {
    throw Error("the policy's actions have {} values; expected the toy's {}", spec.action_width, kActionWidth);
  }
  World world = World::scatter(dice);
  Episode episode{goal, std::move(prompt), {world}};
  while (!world.delivered && episode.moments.size() <= kMostActions) {
    const std::vector<uint8_t> image = photograph(world);
    const std::array<float, 3> state = world.state();
    const std::vector<float> actions =
        act({.images = {{spec.cameras.front().names.front(), Frame{kCameraSize, kCameraSize, image}}},
             .state = {state.begin(), state.end()},
             .prompt = episode.prompt,
             .noise = seeded_noise(dice.seed(), spec.settings.noise_size())});
    for (int64_t step = 0; step < spec.executed_steps && !world.delivered; ++step) {
      const auto action = actions.begin() + step * kActionWidth;
      world.step({{action[0], action[1]}, action[2]});
      episode.moments.push_back(world);
    }
  }
  return episode;
}

std::pair<double, double> confidence_interval(int64_t successes, int64_t trials) {
  constexpr double kZ = 1.959964;
  const auto good = static_cast<double>(successes);
  const auto all = static_cast<double>(trials);
  const double centre = (good + kZ * kZ / 2) / (all + kZ * kZ);
  const double reach = kZ * std::sqrt(good * (all - good) / all + kZ * kZ / 4) / (all + kZ * kZ);
  return {successes == 0 ? 0 : centre - reach, successes == trials ? 1 : centre + reach};
}

}  // namespace tachy::demo
