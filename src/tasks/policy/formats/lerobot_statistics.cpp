#include "tasks/policy/formats/lerobot_statistics.h"

#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <ranges>
#include <set>

#include "engine/checks.h"

namespace tachy {
namespace {

namespace fs = std::filesystem;
using io::Json;

constexpr auto kFeatureTypes =
    std::to_array<std::string_view>({"STATE", "VISUAL", "ENV", "ACTION", "REWARD", "LANGUAGE"});

// A number, or lists of them at any depth, as torch.tensor takes them.
HostTensor read_tensor(const Json& value) {
  Shape shape;
  std::vector<Json> level{value};
  while (!level.empty() && level.front().is_list()) {
    shape.push_back(std::ssize(level.front().items()));
    for (const Json& list : std::exchange(level, {})) {
      if (std::ssize(list.items()) != shape.back()) throw list.unexpected("a list as long as the others");
      std::ranges::move(list.items(), std::back_inserter(level));
    }
  }
  std::vector<float> values(level.size());
  std::ranges::transform(level, values.begin(), [](const Json& item) { return static_cast<float>(item.number()); });
  return HostTensor::from(DType::f32, shape, std::move(values));
}

std::string feature_of(const std::string& name) { return name.substr(0, name.rfind('.')); }

}  // namespace

std::string read_feature_type(const Json& feature) {
  return std::string(kFeatureTypes.at(feature["type"].choice({kFeatureTypes.begin(), kFeatureTypes.end()})));
}

std::optional<Json> mode_of(const Json& modes, const std::string& type) {
  modes.allow_only({kFeatureTypes.begin(), kFeatureTypes.end()});
  return modes.find(type);
}

void check_image_mode(const std::optional<Json>& mode) {
  if (mode && mode->string() != "IDENTITY") throw mode->unexpected("\"IDENTITY\": the model scales its images itself");
}

Normalizer read_mode(const std::optional<Json>& mode) {
  if (auto normalizer = Normalizer::named(mode ? mode->string() : "IDENTITY")) return *normalizer;
  throw mode->unexpected("IDENTITY, MEAN_STD, MIN_MAX, QUANTILES or QUANTILE10");
}

Statistics::Statistics(const fs::path& file)
    : file_(file.string()), tensors_(io::read_weights(file, io::OtherTypes::convert)) {}

Statistics::Statistics(const Json& features, std::string file) : file_(std::move(file)) {
  for (const auto& [feature, statistics] : features.members()) {
    for (const auto& [name, value] : statistics.members()) {
      if (!value.is_null()) tensors_[fmt::format("{}.{}", feature, name)] = read_tensor(value);
    }
  }
}

void Statistics::fill(const std::string& feature, Normalizer& normalizer) const {
  normalizer.first = row(feature + "." + normalizer.first_name);
  normalizer.second = row(feature + "." + normalizer.second_name);
  if (std::min(normalizer.first.size(), normalizer.second.size()) == 1) {
    broadcast(normalizer, std::max(std::ssize(normalizer.first), std::ssize(normalizer.second)));
  }
  if (normalizer.first.size() != normalizer.second.size()) {
    throw Error("{}: {} has {} values of {} but {} of {}; compute the dataset's statistics again", file_, feature,
                normalizer.first.size(), normalizer.first_name, normalizer.second.size(), normalizer.second_name);
  }
}

std::vector<double> Statistics::row(const std::string& name) const {
  const auto found = tensors_.find(name);
  if (found == tensors_.end()) throw lacking(name);
  const Shape& shape = found->second.shape;
  const std::vector<float> values = io::to_floats(found->second);
  const bool is_by_channel = shape == Shape{3, 1, 1};  // As an image's are.
  if (values.empty() || (!shape.empty() && row_count(shape) != 1 && !is_by_channel) || !all_finite(values)) {
    throw Error("{}: the statistics {}, of shape {}, are not one row of finite numbers; compute the dataset's again",
                file_, name, to_string(shape));
  }
  return {values.begin(), values.end()};
}

Error Statistics::lacking(const std::string& name) const {
  const std::string feature = feature_of(name);
  std::set<std::string> features;
  std::set<std::string> own;
  for (const std::string& held : tensors_ | std::views::keys) {
    const std::string last = held.substr(held.rfind('.') + 1);
    if (feature_of(held) == feature) own.insert(last);
    if (last == "mean" || last == "min" || last == "q01" || last == "q10") features.insert(feature_of(held));
  }
  if (!own.empty()) {
    return Error(
        "{} lacks the statistics {}, and has only that feature's {:.300}. Copy the processor files of the training "
        "run, or set the mode that training used",
        file_, name, fmt::to_string(fmt::join(own, ", ")));
  }
  if (features.empty()) return Error("{} lacks the statistics {}. {}", file_, name, kStatisticsFix);
  return Error(
      "{} lacks the statistics {}, and has them under other names: {:.600}. LeRobot would leave {} unnormalised. If "
      "training did so, set its mode to IDENTITY; if not, rename the statistics",
      file_, name, fmt::to_string(fmt::join(features, ", ")), feature);
}

void broadcast(Normalizer& normalizer, int64_t width) {
  for (std::vector<double>* row : {&normalizer.first, &normalizer.second}) {
    if (row->size() == 1) *row = std::vector<double>(width, row->front());
  }
}

}  // namespace tachy
