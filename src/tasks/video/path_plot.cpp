#include "tasks/video/inverse_dynamics.h"

#include <fmt/core.h>

#include <algorithm>
#include <cmath>
#include <vector>

namespace tachy {
namespace {

constexpr double kSide = 480;  // Of the square that the path fills.
constexpr double kMargin = 40;

struct Vector {
  double x = 0;  // Right.
  double y = 0;
  double z = 0;  // Ahead.

  Vector operator+(Vector other) const { return {x + other.x, y + other.y, z + other.z}; }
  Vector operator*(double factor) const { return {x * factor, y * factor, z * factor}; }
  [[nodiscard]] double length() const { return std::hypot(x, y, z); }
  [[nodiscard]] Vector unit() const { return *this * (1 / length()); }
};

Vector cross(Vector a, Vector b) { return {a.y * b.z - a.z * b.y, a.z * b.x - a.x * b.z, a.x * b.y - a.y * b.x}; }

// By its columns.
struct Rotation {
  Vector x{1, 0, 0};
  Vector y{0, 1, 0};
  Vector z{0, 0, 1};

  Vector operator*(Vector v) const { return x * v.x + y * v.y + z * v.z; }
  Rotation operator*(const Rotation& other) const { return {*this * other.x, *this * other.y, *this * other.z}; }
};

// The one whose first two columns are nearest to these, which NVIDIA finds by an SVD.
Rotation nearest_rotation(Vector a, Vector b) {
  if (cross(a, b).length() == 0) return {};
  const Vector z = cross(a, b).unit();
  const Vector x = (a + cross(b, z)).unit();
  return {x, cross(z, x), z};
}

// An action is the next frame's pose in this one's axes: a translation, and two columns of a rotation.
std::vector<Vector> compose(std::span<const float> actions, double scale) {
  std::vector<Vector> path(1);
  Rotation facing;
  for (size_t row = 0; row < actions.size(); row += 9) {
    const auto at = [&](size_t i) { return Vector{actions[row + i], actions[row + i + 1], actions[row + i + 2]}; };
    path.push_back(path.back() + facing * at(0) * scale);
    facing = facing * nearest_rotation(at(3), at(6));
  }
  return path;
}

}  // namespace

std::string plot_path(std::span<const float> actions, std::optional<double> units_per_metre, double fps) {
  const std::vector<Vector> path = compose(actions, 1 / units_per_metre.value_or(1));
  const auto across = std::ranges::minmax(path, {}, &Vector::x);
  const auto along = std::ranges::minmax(path, {}, &Vector::z);
  const Vector centre{(across.min.x + across.max.x) / 2, 0, (along.min.z + along.max.z) / 2};
  const double extent = std::max({across.max.x - across.min.x, along.max.z - along.min.z, 1e-3});
  const auto left = [&](Vector at) { return kMargin + kSide * (0.5 + (at.x - centre.x) / extent); };
  const auto top = [&](Vector at) { return kMargin + kSide * (0.5 - (at.z - centre.z) / extent); };
  const auto dot = [&](Vector at, std::string_view name, std::string_view colour) {
    return fmt::format(R"(<circle cx="{0:.2f}" cy="{1:.2f}" r="5" fill="{2}"/>)"
                       R"(<text x="{0:.2f}" y="{1:.2f}" dx="8" dy="4">{3}</text>)",
                       left(at), top(at), colour, name);
  };

  std::string points;
  double length = 0;
  for (size_t i = 0; i < path.size(); ++i) {
    points += fmt::format("{}{:.2f},{:.2f}", i == 0 ? "" : " ", left(path[i]), top(path[i]));
    if (i > 0) length += (path[i] + path[i - 1] * -1).length();
  }
  const double bar = std::pow(10, std::floor(std::log10(extent / 2)));
  const std::string_view unit = units_per_metre ? "m" : "units";
  return fmt::format(
      R"(<svg xmlns="http://www.w3.org/2000/svg" width="{0}" height="{0}" viewBox="0 0 {0} {0}" font-family="sans-serif" font-size="13">
<rect width="100%" height="100%" fill="white"/>
<text x="{1}" y="20">{2:.1f} {3} in {4:.1f} s, from above. The first frame looks up the page.</text>
<polyline points="{5}" fill="none" stroke="#2563eb" stroke-width="2" stroke-linejoin="round"/>
{6}
{7}
<path d="M{1} {8}h{9:.2f}" stroke="black" stroke-width="2"/><text x="{1}" y="{8}" dx="{10:.2f}" dy="4">{11:g} {3}</text>
</svg>
)",
      kSide + 2 * kMargin, kMargin, length, unit, static_cast<double>(path.size() - 1) / fps, points,
      dot(path.front(), "start", "#16a34a"), dot(path.back(), "end", "#dc2626"), kSide + 1.6 * kMargin,
      kSide * bar / extent, kSide * bar / extent + 6, bar);
}

}  // namespace tachy
