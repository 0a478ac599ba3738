#include "engine/noise.h"

#include <cmath>
#include <numbers>
#include <random>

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

}  // namespace tachy
