// `tachy quantize`.
#pragma once

#include <string>

#include "engine/engine.h"
#include "runtime/source.h"

namespace tachy::cli {

struct QuantizeArguments {
  std::string model;
  SourceOptions source;
  std::string out;
};

void quantize(const QuantizeArguments& arguments, const EngineOptions& options);

}  // namespace tachy::cli
