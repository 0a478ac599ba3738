// `tachy check` and `tachy calibrate`.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "accuracy/calibrate.h"
#include "runtime/source.h"

namespace tachy::cli {

struct DataArguments {
  std::string model;
  SourceOptions source;
  std::string data;
  size_t samples = 200;
};

struct CheckArguments {
  std::optional<double> max_error;
  std::vector<double> max_joint_error;  // None, one for all, or one for each.
  bool against_recorded = false;
  size_t probes = 4;
  std::string out = "tachy-check.html";
  bool json = false;
};

// Throws, after it has reported, if a limit is passed.
void check(const DataArguments& data, const CheckArguments& arguments, const EngineOptions& options);
void calibrate(const DataArguments& data, const accuracy::CalibrationOptions& wanted, const std::string& out,
               const EngineOptions& options);

}  // namespace tachy::cli
