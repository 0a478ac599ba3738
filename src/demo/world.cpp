#include "demo/world.h"

#include <algorithm>
#include <cmath>
#include <span>

namespace tachy::demo {
namespace {

constexpr float kResponse = 0.7F;   // The share of its way that the gripper covers in a step,
constexpr float kTopSpeed = 0.12F;  // up to this distance.
constexpr float kReach = 0.07F;     // From the gripper to the centre of a block that it can take.
constexpr float kArrived = 0.03F;   // For the expert.

float distance(Point a, Point b) { return std::sqrt((a.x - b.x) * (a.x - b.x) + (a.y - b.y) * (a.y - b.y)); }

std::optional<size_t> first_within(std::span<const Point> points, Point from, float radius) {
  const auto found = std::ranges::find_if(points, [&](Point point) { return distance(point, from) < radius; });
  return found == points.end() ? std::nullopt : std::optional<size_t>(found - points.begin());
}

}  // namespace

World World::scatter(Dice& dice) {
  World world;
  for (size_t i = 0; i < world.zones.size();) {
    world.zones[i] = dice.point(0.15F, 0.85F);
    if (!first_within(std::span(world.zones).first(i), world.zones[i], 3 * kZoneRadius)) ++i;
  }
  for (size_t i = 0; i < world.blocks.size();) {
    world.blocks[i] = dice.point(0.1F, 0.9F);
    const bool touches = first_within(world.zones, world.blocks[i], kZoneRadius + 2 * kBlockRadius) ||
                         first_within(std::span(world.blocks).first(i), world.blocks[i], 4 * kBlockRadius);
    if (!touches) ++i;
  }
  world.gripper = dice.point(0.1F, 0.9F);
  return world;
}

void World::step(const Action& action) {
  if (delivered) return;
  const Point to{std::clamp(action.towards.x, 0.0F, 1.0F), std::clamp(action.towards.y, 0.0F, 1.0F)};
  const float share = kTopSpeed / std::max(distance(gripper, to), kTopSpeed / kResponse);
  gripper = {gripper.x + share * (to.x - gripper.x), gripper.y + share * (to.y - gripper.y)};

  const bool closes = action.grip > 0.5F;
  if (closes && !closed) held = first_within(blocks, gripper, kReach);
  closed = closes;
  if (!held) return;
  blocks[*held] = gripper;
  if (closed) return;
  if (const auto zone = first_within(zones, gripper, kZoneRadius)) delivered = {*held, *zone};
  held.reset();
}

std::array<float, 3> World::state() const {
  const float between_fingers = held ? 0.5F : 0;
  return {gripper.x, gripper.y, closed ? between_fingers : 1};
}

Action expert(const World& world, Goal goal) {
  const Point block = world.blocks[goal.block];
  const Point zone = world.zones[goal.zone];
  if (world.delivered) return {zone, 0};
  if (world.held == goal.block) return {zone, distance(world.gripper, zone) < kArrived ? 0.0F : 1.0F};
  return {block, !world.closed && distance(world.gripper, block) < kArrived ? 1.0F : 0.0F};
}

}  // namespace tachy::demo
