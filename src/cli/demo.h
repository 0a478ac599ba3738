// `tachy demo`.
#pragma once

#include <cstdint>
#include <optional>
#include <string>

#include "engine/engine.h"

namespace tachy::cli {

struct DemoArguments {
  std::optional<std::string> prompt;
  bool wrong_prompt = false;
  int64_t episodes = 200;
  uint64_t seed = 0;
  std::optional<std::string> model;
  std::string out = "tachy-demo.svg";
  std::optional<std::string> record;
  bool json = false;
};

void run_demo(const DemoArguments& arguments, const EngineOptions& options);

}  // namespace tachy::cli
