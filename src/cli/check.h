// `tachy check` and `tachy calibrate`.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "models/cosmos3/windows.h"
#include "runtime/source.h"
#include "tools/accuracy/calibrate.h"

namespace tachy::cli {

struct DataArguments {
  std::string model;
  SourceOptions source;
  std::string data;
  std::optional<size_t> samples;
  // Of Cosmos3.
  VideoTask video;
  std::optional<std::string> prompt;
  bool has_video_flags = false;
};

struct CheckArguments {
  std::optional<double> max_error;
  std::vector<double> max_joint_error;  // None, one for all, or one for each.
  bool against_recorded = false;
  std::optional<size_t> probes;
  std::string out = "tachy-check.html";
  bool json = false;
};

// Throws, after it has reported, if a limit is passed.
void check(const DataArguments& data, const CheckArguments& arguments, const EngineOptions& options);
void calibrate(const DataArguments& data, const accuracy::CalibrationOptions& wanted, const std::string& out,
               const EngineOptions& options);

}  // namespace tachy::cli
