// diffusers' DDPM and DDIM schedulers, as LeRobot sets them up.
#pragma once

#include <cstdint>
#include <optional>
#include <vector>

namespace tachy::diffusion {

// The defaults are LeRobot's.
struct Schedule {
  enum class Sampler : uint8_t { ddpm, ddim };
  enum class Betas : uint8_t { cosine, linear, scaled_linear };

  Sampler sampler = Sampler::ddpm;
  Betas betas = Betas::cosine;
  double first_beta = 1e-4;  // These two unless they follow the cosine.
  double last_beta = 0.02;
  int64_t training_steps = 100;
  bool predicts_sample = false;   // Or else the noise.
  std::optional<float> clip = 1;  // Of the predicted sample.
};

// Every sampler's step has this form, for the sample x, the network's output y and fresh noise z:
//   clean = clip((clean_x x + clean_y y) / clean_divisor)
//   x     = next_clean clean + next_x x + next_y y + next_z z
struct DenoisingStep {
  int64_t timestep = 0;
  float clean_x = 0, clean_y = 1, clean_divisor = 1;
  float next_clean = 0, next_x = 0, next_y = 0, next_z = 0;
};

// In the order in which they run. `steps` is at most the schedule's `training_steps`.
std::vector<DenoisingStep> denoising_steps(const Schedule& schedule, int64_t steps);

// How many samples of noise they take: the start, and for DDPM one more in each step but the last.
inline int64_t noise_draws(const Schedule& schedule, int64_t steps) {
  return schedule.sampler == Schedule::Sampler::ddpm ? steps : 1;
}

}  // namespace tachy::diffusion
