#pragma once

#include <cstdint>
#include <optional>
#include <string>

#include "models/cosmos3/windows.h"

namespace tachy::cli {

struct InferActionsArguments {
  std::string model;
  std::string video;
  VideoTask task;
  std::optional<std::string> prompt;
  int64_t seed = 0;
  std::optional<std::string> noise;
  std::optional<std::string> plot;
  std::string out;
};

void infer_actions(const InferActionsArguments& arguments, const EngineOptions& options);

}  // namespace tachy::cli
