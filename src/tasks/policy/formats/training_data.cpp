#include "tasks/policy/formats/training_data.h"

#include <algorithm>
#include <cmath>

#include "engine/checks.h"

namespace tachy {

void read_extremes(const io::Tensors& statistics, const std::string& key, int64_t width, Normalizer& normalizer) {
  const auto row = [&](const char* name) {
    const auto found = statistics.find(key + name);
    const bool fits = found != statistics.end() && element_count(found->second.shape) == width;
    return fits ? io::to_floats(found->second) : std::vector<float>();
  };
  const std::vector<float> lowest = row(".min");
  const std::vector<float> highest = row(".max");
  if (!all_finite(lowest) || !all_finite(highest) || !std::ranges::equal(lowest, highest, std::less_equal())) return;
  normalizer.lowest.assign(lowest.begin(), lowest.end());
  normalizer.highest.assign(highest.begin(), highest.end());
}

void bound_extremes(const io::Json& statistics, Normalizer& normalizer) {
  const size_t width = normalizer.first.size();
  std::vector<std::vector<io::Json>> rows;
  for (const char* name : {"q01", "q99", "mean", "std"}) {
    const auto row = statistics.find(name);
    if (!row || rows.emplace_back(row->items()).size() < width) return;
  }
  for (size_t i = 0; i < width; ++i) {
    const double mean = rows[2][i].number();
    const double deviation = rows[3][i].number();
    const bool is_rounding = deviation <= kConstantsDeviation * std::abs(mean);
    normalizer.lowest.push_back(std::min(rows[0][i].number(), is_rounding ? HUGE_VAL : mean - deviation));
    normalizer.highest.push_back(std::max(rows[1][i].number(), is_rounding ? -HUGE_VAL : mean + deviation));
  }
}

void find_untrained_cameras(const io::Tensors& statistics, std::vector<Camera>& cameras) {
  const auto has_statistics = [&](const std::string& key) {
    return std::ranges::any_of(statistics, [&](const auto& tensor) { return tensor.first.starts_with(key + "."); });
  };
  // Some releases keep them under the data set's keys, from before `rename_map`.
  const auto was_trained = [&](const Camera& camera) {
    return has_statistics(camera.key) || std::ranges::any_of(camera.names, has_statistics);
  };
  if (std::ranges::none_of(cameras, was_trained)) return;
  for (Camera& camera : cameras) camera.optional = !was_trained(camera);
}

}  // namespace tachy
