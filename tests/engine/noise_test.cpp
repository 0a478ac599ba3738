#include "engine/sampling.h"

#include <gmock/gmock.h>

#include <algorithm>
#include <cmath>

namespace tachy {
namespace {

TEST(Noise, IsAStandardNormal) {
  std::vector<float> noise = seeded_noise(3, 100'001);
  ASSERT_EQ(noise.size(), 100'001);
  std::ranges::sort(noise);
  double distance = 0;
  for (size_t i = 0; i < noise.size(); ++i) {
    distance = std::max(distance, std::abs(std::erfc(-noise[i] / std::sqrt(2)) / 2 - (i + 0.5) / noise.size()));
  }
  EXPECT_LT(distance, 1.63 / std::sqrt(noise.size()));  // Kolmogorov and Smirnov's test, at 1%.
}

// A seed in someone's recording must keep its meaning, on every machine and in every version.
TEST(Noise, ASeedGivesFixedBits) {
  EXPECT_THAT(seeded_noise(0, 4), testing::ElementsAre(-0.481323361F, 0.101918556F, 0.06498795F, -0.680603027F));
}

}  // namespace
}  // namespace tachy
