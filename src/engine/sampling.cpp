#include "engine/sampling.h"

#include <algorithm>
#include <charconv>
#include <cmath>
#include <numbers>
#include <random>
#include <ranges>
#include "core/error.h"
#include "io/text/spaces.h"

namespace tachy {
namespace {

// Maths libraries round `log` differently, so use only what IEEE 754 fixes: log m = 2 atanh((m - 1) / (m + 1)).
double portable_log(double x) {
  int exponent = 0;
  const double mantissa = std::frexp(x, &exponent);
  const double z = (mantissa - 1) / (mantissa + 1);  // |z| <= 1/3.
  double series = 0;
  for (int odd = 21; odd >= 1; odd -= 2) series = series * z * z + 1.0 / odd;
  return 2 * z * series + exponent * std::numbers::ln2;
}

}  // namespace

// Marsaglia's polar method. The standard fixes mt19937_64's output, but not that of its distributions.
std::vector<float> seeded_noise(uint64_t seed, int64_t count) {
  std::mt19937_64 bits(seed);
  const auto uniform = [&] { return static_cast<double>(bits() >> 11) * 0x1p-52 - 1; };
  std::vector<float> noise;
  while (std::ssize(noise) < count) {
    const double x = uniform();
    const double y = uniform();
    const double square = x * x + y * y;
    if (square >= 1 || square == 0) continue;
    const double scale = std::sqrt(-2 * portable_log(square) / square);
    noise.push_back(static_cast<float>(x * scale));
    noise.push_back(static_cast<float>(y * scale));
  }
  noise.resize(count);
  return noise;
}

std::vector<int64_t> computed_steps_named(std::string_view text, int64_t total) {
  const auto refuse = [&] {
    return Error(
        "the computed steps are '{:.100}'; expected a count from 1 to {}, or steps that rise from 0 to at most {}, "
        "with commas between them",
        text, total, total - 1);
  };
  std::vector<int64_t> steps;
  for (const auto item : std::views::split(text, ',')) {
    const std::string_view word = io::trimmed({item.begin(), item.end()});
    const auto [end, error] = std::from_chars(word.begin(), word.end(), steps.emplace_back());
    if (error != std::errc() || end != word.end()) throw refuse();
  }
  if (steps.size() == 1) {
    const int64_t count = steps[0];
    if (count < 1 || count > total) throw refuse();
    steps = {0};
    // Evenly, from the first to the last. Halves go to the even step.
    while (std::ssize(steps) < count) {
      steps.push_back(
          std::lrint(static_cast<double>(std::ssize(steps) * (total - 1)) / static_cast<double>(count - 1)));
    }
  }
  if (steps.empty() || steps.front() != 0 || steps.back() >= total ||
      std::ranges::adjacent_find(steps, std::greater_equal()) != steps.end()) {
    throw refuse();
  }
  return steps;
}

}  // namespace tachy
