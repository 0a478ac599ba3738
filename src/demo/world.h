// A toy task that needs both eyes and ears: carry the named block to the named zone. The table is the unit square.
// The demo policy was trained on these rules and on `picture.h`; after changing either, train it again.
#pragma once

#include <array>
#include <cstdint>
#include <optional>
#include <random>
#include <string_view>

namespace tachy::demo {

inline constexpr auto kBlockNames = std::to_array<std::string_view>({"red", "green", "blue"});
inline constexpr auto kZoneNames = std::to_array<std::string_view>({"yellow", "purple"});
inline constexpr float kBlockRadius = 0.055F;
inline constexpr float kZoneRadius = 0.12F;

struct Point {
  float x = 0;
  float y = 0;
};

struct Goal {
  size_t block = 0;
  size_t zone = 0;

  bool operator==(const Goal&) const = default;
};

struct Action {
  Point towards;
  float grip = 0;  // The fingers close above 0.5.
};

// The same draws on every machine, which the standard's distributions do not promise.
class Dice {
 public:
  explicit Dice(uint64_t seed) : bits_(seed) {}

  float between(float low, float high) { return low + (high - low) * static_cast<float>(bits_() >> 40) * 0x1p-24F; }
  Point point(float low, float high) { return {between(low, high), between(low, high)}; }
  size_t below(size_t count) { return bits_() % count; }
  uint64_t seed() { return bits_() >> 1; }  // Training has the seeds with the top bit.
  Goal goal() { return {below(kBlockNames.size()), below(kZoneNames.size())}; }

 private:
  std::mt19937_64 bits_;
};

struct World {
  std::array<Point, kBlockNames.size()> blocks;
  std::array<Point, kZoneNames.size()> zones;
  Point gripper;
  bool closed = false;
  std::optional<size_t> held;
  std::optional<Goal> delivered;  // The first block let go in a zone ends the episode, so there is no second guess.

  // Everything in a random place, and nothing touching.
  static World scatter(Dice& dice);

  // The gripper moves part of the way, and then its fingers move.
  void step(const Action& action);
  // What the robot feels: the gripper's x and y, and its opening, which is 1, or 0.5 around a block, or 0.
  [[nodiscard]] std::array<float, 3> state() const;
};

// The scripted demonstrator.
Action expert(const World& world, Goal goal);

}  // namespace tachy::demo
