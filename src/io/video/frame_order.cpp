#include "io/video/frame_order.h"

#include <algorithm>
#include <charconv>
#include <cmath>
#include <optional>
#include <string>

#include "core/error.h"

namespace tachy::io {
namespace {

namespace fs = std::filesystem;

// A clock's jitter stays within this share of the usual step, and a missing frame does not.
constexpr long double kMostJitter = 0.4;

// In "12.05.png" the dot is a decimal point, and in "cam0.10.png" it is not.
enum class Dot : uint8_t { decimal_point, separator };

struct FrameName {
  fs::path path;
  std::string text;                   // With a slash for each number.
  std::vector<long double> numbers;   // Wide enough for nanoseconds since 1970.
  std::vector<bool> may_be_negative;  // As in "-1.png" and "t_-1.png", but not in "t-1.png".
};

FrameName read_name(const fs::path& path, Dot dot) {
  FrameName name{path};
  const std::string stem = path.stem();
  const auto after_digits = [&](size_t at) { return std::min(stem.find_first_not_of("0123456789", at), stem.size()); };
  for (size_t at = 0; at < stem.size();) {
    size_t end = after_digits(at);
    if (end == at) {
      name.text += stem[at++];
      continue;
    }
    if (dot == Dot::decimal_point && stem[end] == '.' && after_digits(end + 1) > end + 1) end = after_digits(end + 1);
    const bool has_sign = name.text == "-" || name.text.ends_with("_-") || name.text.ends_with("=-");
    name.may_be_negative.push_back(has_sign || (name.text.ends_with("/.") && name.may_be_negative.back()));
    name.text += '/';
    std::from_chars(&stem[at], &stem[end], name.numbers.emplace_back());
    at = end;
  }
  return name;
}

// Sorts the frames, and says what keeps them from being one sequence.
std::optional<std::string> sort_frames(std::vector<fs::path>& paths, Dot dot) {
  std::vector<FrameName> names(paths.size());
  std::ranges::transform(paths, names.begin(), [&](const fs::path& path) { return read_name(path, dot); });
  std::ranges::sort(names, {}, [](const FrameName& name) { return std::tie(name.numbers, name.path); });
  std::ranges::transform(names, paths.begin(), &FrameName::path);
  const auto pair_at = [&](size_t i) {
    return fmt::format("{} and {}", paths[i].filename().string(), paths[i + 1].filename().string());
  };

  for (size_t i = 0; i + 1 < names.size(); ++i) {
    if (names[i].text != names[i + 1].text) return pair_at(i) + " differ in more than a number";
    if (names[i].numbers == names[i + 1].numbers) return pair_at(i) + " have the same number";
  }
  const std::vector<long double>& first = names.front().numbers;
  const auto place = std::ranges::mismatch(first, names.back().numbers).in1 - first.begin();
  if (names.front().may_be_negative[place]) return pair_at(0) + " have a minus sign, or else a hyphen";
  std::vector<long double> steps;
  for (size_t i = 0; i + 1 < names.size(); ++i) {
    steps.push_back(names[i + 1].numbers[place] - names[i].numbers[place]);
    if (steps.back() == 0) return pair_at(i) + " share a number that others change, as if of several sequences";
    // Uneven times may be even in their whole seconds.
    const bool rest_differs =
        !std::equal(first.begin() + place + 1, first.end(), names[i + 1].numbers.begin() + place + 1);
    if (dot == Dot::separator && rest_differs) return pair_at(i) + " differ in two numbers";
  }
  std::vector<long double> sorted = steps;
  std::ranges::sort(sorted);
  const long double usual = sorted[(sorted.size() - 1) / 2];
  for (size_t i = 0; i < steps.size(); ++i) {
    if (std::abs(steps[i] - usual) <= kMostJitter * usual) continue;
    return fmt::format("{} are {:.4g} apart, where most are {:.4g}", pair_at(i), static_cast<double>(steps[i]),
                       static_cast<double>(usual));
  }
  return std::nullopt;
}

}  // namespace

std::vector<fs::path> order_frames(const std::vector<fs::path>& paths) {
  if (paths.size() < 2) return paths;
  std::vector<fs::path> times = paths;
  std::vector<fs::path> counts = paths;
  const std::optional<std::string> fault = sort_frames(times, Dot::decimal_point);
  if (!fault) return times;
  if (!sort_frames(counts, Dot::separator)) return counts;
  throw Error(
      "{} is not plainly one sequence of frames: {}. Move other images out, and restore any missing frame. If the "
      "frames are evenly spaced in time, number them 0, 1, 2 and so on",
      paths[0].parent_path().string(), *fault);
}

bool are_named_alike(const fs::path& first, const fs::path& second) {
  return read_name(first, Dot::decimal_point).text == read_name(second, Dot::decimal_point).text;
}

}  // namespace tachy::io
