// What a checkpoint's folder says about how its weights are quantised: in tachy's own file, ModelOpt's, or the
// `quantization_config` of its config.json. docs/reference/formats.md lists what is accepted.
#pragma once

#include <filesystem>
#include <optional>
#include <string>
#include <vector>

#include "quant/stored.h"

namespace tachy::io {

inline constexpr auto kQuantizationFile = "tachy_quantization.json";
inline constexpr auto kStoredCalibration = "tachy_calibration.json";

// One way in which the folder's matrices may be stored.
struct Scheme {
  DType codes{};
  DType scales{};    // f32 stands for bf16 too.
  int64_t rows = 0;  // A scale covers so many rows and columns; 0 is all of them.
  int64_t columns = 0;

  bool operator==(const Scheme&) const = default;
};

struct QuantizationConfig {
  std::vector<Scheme> schemes;
  StoredPrecision run_as;
  bool is_smoothed = false;
};

// Nothing if the folder does not claim to be quantised. Throws, naming it, for a scheme that is not supported.
std::optional<QuantizationConfig> read_quantization_config(const std::filesystem::path& folder);

// The text of kQuantizationFile. `plain` is as in StoredPrecision.
std::string quantization_text(Precision precision, bool plain, bool is_calibrated);

}  // namespace tachy::io
