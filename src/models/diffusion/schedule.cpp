// The arithmetic is float32 wherever diffusers' is, because 1 - alpha keeps few of its digits.
#include "models/diffusion/schedule.h"

#include <algorithm>
#include <cmath>
#include <numbers>

namespace tachy::diffusion {
namespace {

double beta_at(const Schedule& s, int64_t t) {
  if (s.betas == Schedule::Betas::cosine) {
    const auto signal = [&](int64_t i) {
      return std::pow(std::cos((static_cast<double>(i) / s.training_steps + 0.008) / 1.008 * std::numbers::pi / 2), 2);
    };
    return std::min(1 - signal(t + 1) / signal(t), 0.999);
  }
  const double fraction = static_cast<double>(t) / std::max<int64_t>(s.training_steps - 1, 1);
  if (s.betas == Schedule::Betas::linear) return std::lerp(s.first_beta, s.last_beta, fraction);
  return std::pow(std::lerp(std::sqrt(s.first_beta), std::sqrt(s.last_beta), fraction), 2);
}

// `alpha` and `next` are the signal's share of the variance, before the step and after it.
DenoisingStep step_between(const Schedule& s, int64_t timestep, float alpha, float next) {
  DenoisingStep step{.timestep = timestep};
  const float beta = 1 - alpha;
  if (!s.predicts_sample) {
    step.clean_x = 1;
    step.clean_y = -std::sqrt(beta);
    step.clean_divisor = std::sqrt(alpha);
  }
  if (s.sampler == Schedule::Sampler::ddpm) {
    const float kept = alpha / next;
    step.next_clean = std::sqrt(next) * (1 - kept) / beta;
    step.next_x = std::sqrt(kept) * (1 - next) / beta;
    step.next_z = std::sqrt((1 - next) / beta * (1 - kept));
    return step;
  }
  // DDIM adds the predicted noise back, which follows from the prediction before it is clipped.
  step.next_clean = std::sqrt(next);
  step.next_y = std::sqrt(1 - next);
  if (s.predicts_sample) {
    step.next_x = step.next_y / std::sqrt(beta);
    step.next_y = -step.next_x * std::sqrt(alpha);
  }
  return step;
}

}  // namespace

std::vector<DenoisingStep> denoising_steps(const Schedule& schedule, int64_t steps) {
  std::vector<float> alphas;
  double product = 1;
  for (int64_t t = 0; t < schedule.training_steps; ++t) {
    product *= 1 - static_cast<float>(beta_at(schedule, t));
    alphas.push_back(static_cast<float>(product));
  }
  const int64_t stride = schedule.training_steps / steps;
  std::vector<DenoisingStep> all;
  for (int64_t t = (steps - 1) * stride; t >= 0; t -= stride) {
    all.push_back(step_between(schedule, t, alphas[t], t > 0 ? alphas[t - stride] : 1));
  }
  return all;
}

}  // namespace tachy::diffusion
