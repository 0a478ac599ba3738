#include "models/flux/schedule.h"

#include <cmath>

#include "engine/settings.h"
#include "nn/flow.h"

namespace tachy::flux {
namespace {

double fitted_log_shift(double steps, double tokens) {
  const double for_200 = 0.00016927 * tokens + 0.45666666;
  const double for_10 = 8.73809524e-5 * tokens + 1.89833333;
  return tokens > 4300 ? for_200 : Schedule::Line{10, for_10, 200, for_200}.at(steps);
}

}  // namespace

Schedule read_schedule(const io::Json& file) {
  require(file, "FLUX",
          {{"_class_name", R"("FlowMatchEulerDiscreteScheduler")"},
           {"num_train_timesteps", "1000"},
           {"time_shift_type", R"("exponential")"}});
  file.refuse_if_set({"invert_sigmas", "shift_terminal", "stochastic_sampling", "use_beta_sigmas",
                      "use_exponential_sigmas", "use_flow_sigmas", "use_karras_sigmas"});
  Schedule schedule;
  if (!flag_or(file, "use_dynamic_shifting", false)) schedule.fixed_shift = number_or(file, "shift", 1);
  const auto read = [&](const char* key, double& value, double lowest, double highest) {
    if (file.find(key)) value = file[key].number(lowest, highest);
  };
  Schedule::Line& line = schedule.log_shift;
  read("base_image_seq_len", line.x0, 0, 1e9);
  read("max_image_seq_len", line.x1, 0, 1e9);
  read("base_shift", line.y0, -10, 10);
  read("max_shift", line.y1, -10, 10);
  if (line.x1 <= line.x0) throw file["max_image_seq_len"].unexpected("more than base_image_seq_len");
  return schedule;
}

std::vector<float> noise_levels(const Schedule& schedule, int64_t steps, int64_t tokens) {
  const auto count = static_cast<double>(steps);
  const auto size = static_cast<double>(tokens);
  const double log_shift = schedule.is_fitted ? fitted_log_shift(count, size) : schedule.log_shift.at(size);
  const std::vector<double> times = nn::shifted_times(steps, 1, schedule.fixed_shift.value_or(std::exp(log_shift)));
  return {times.begin(), times.end()};
}

}  // namespace tachy::flux
