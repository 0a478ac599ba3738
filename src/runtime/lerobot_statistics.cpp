#include "runtime/lerobot_statistics.h"

#include <fmt/format.h>

#include <algorithm>
#include <array>

#include "io/safetensors.h"
#include "runtime/checks.h"

namespace tachy {
namespace {

namespace fs = std::filesystem;
using io::Json;

constexpr auto kFeatureTypes =
    std::to_array<std::string_view>({"STATE", "VISUAL", "ENV", "ACTION", "REWARD", "LANGUAGE"});

std::vector<double> read_row(const fs::path& file, const io::Tensors& tensors, const std::string& name) {
  const auto found = tensors.find(name);
  if (found == tensors.end()) throw Error("{} lacks the statistics {}. {}", file.string(), name, kStatisticsFix);
  const std::vector<float> values = io::to_floats(found->second);
  if (values.empty() || row_count(found->second.shape) != 1 || !all_finite(values)) {
    throw Error("{}: the statistics {}, of shape {}, are not one row of finite numbers; compute the dataset's again",
                file.string(), name, to_string(found->second.shape));
  }
  return {values.begin(), values.end()};
}

}  // namespace

std::string read_feature_type(const Json& feature) {
  const Json type = feature["type"];
  if (std::ranges::count(kFeatureTypes, type.string()) == 0) {
    throw type.unexpected(fmt::format("one of {}", fmt::join(kFeatureTypes, ", ")));
  }
  return type.string();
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

void read_statistics(const fs::path& file, const std::string& prefix, Normalizer& normalizer) {
  const io::Tensors tensors = io::read_weights(file);
  normalizer.first = read_row(file, tensors, prefix + "." + normalizer.first_name);
  normalizer.second = read_row(file, tensors, prefix + "." + normalizer.second_name);
  if (normalizer.first.size() != normalizer.second.size()) {
    throw Error("{}: {} has {} values of {} but {} of {}; compute the dataset's statistics again", file.string(),
                prefix, normalizer.first.size(), normalizer.first_name, normalizer.second.size(),
                normalizer.second_name);
  }
}

}  // namespace tachy
