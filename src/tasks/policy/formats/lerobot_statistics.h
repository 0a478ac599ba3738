// LeRobot's normalisation modes and the tensors that they need, wherever a release keeps them.
#pragma once

#include <filesystem>
#include <optional>
#include <string>

#include "io/json.h"
#include "io/tensors/safetensors.h"
#include "tasks/policy/processing/normalizer.h"

namespace tachy {

inline constexpr auto kStatisticsFix =
    "A base model has none: fine-tune it, or copy the processor files of the training run";

// Of a feature in config.json or in a processor file: "VISUAL", "STATE" and so on.
std::string read_feature_type(const io::Json& feature);

// The entry of a map from feature types to modes. A type that it lacks is not normalised.
std::optional<io::Json> mode_of(const io::Json& modes, const std::string& type);

// Throws unless images are left as they are.
void check_image_mode(const std::optional<io::Json>& mode);

// A normaliser that has no statistics yet.
Normalizer read_mode(const std::optional<io::Json>& mode);

// Repeats a statistic that is one value, as LeRobot's arithmetic does.
void broadcast(Normalizer& normalizer, int64_t width);

// The statistics of some features, under names such as "action.mean".
class Statistics {
 public:
  // From a safetensors file.
  explicit Statistics(const std::filesystem::path& file);
  // From a step's own settings, in `file`: an object for each feature.
  Statistics(const io::Json& features, std::string file);

  [[nodiscard]] const io::Tensors& tensors() const { return tensors_; }
  // Gives the normaliser the feature's "mean" and "std", or whichever two its mode needs.
  void fill(const std::string& feature, Normalizer& normalizer) const;

 private:
  [[nodiscard]] std::vector<double> row(const std::string& name) const;
  [[nodiscard]] Error lacking(const std::string& name) const;

  std::string file_;
  io::Tensors tensors_;
};

}  // namespace tachy
