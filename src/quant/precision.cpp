#include "quant/precision.h"

#include <fmt/format.h>

#include <algorithm>

#include "core/error.h"

namespace tachy {

// In the order of their names.
constexpr std::array kPrecisions{
    Precision::fp32,  Precision::bf16,  Precision::fp8,           Precision::int8,          Precision::mxfp8,
    Precision::nvfp4, Precision::mxfp4, simulated(Format::mxfp8), simulated(Format::nvfp4), simulated(Format::mxfp4)};
static_assert(kPrecisions.size() == kPrecisionNames.size());

bool is_simulated(Precision precision) {
  return precision.activations && precision.activations != Format::fp8 && precision.activations != Format::int8;
}

Precision precision_of(Format format) { return *std::ranges::find(kPrecisions, std::optional(format), format_of); }

size_t coarseness(Precision precision) { return std::ranges::find(kPrecisions, precision) - kPrecisions.begin(); }

Precision precision_named(std::string_view name, std::string_view what) {
  const auto* found = std::ranges::find(kPrecisionNames, name);
  if (found != kPrecisionNames.end()) return kPrecisions.at(found - kPrecisionNames.begin());
  throw Error("{} is '{:.40}'; expected one of {}", what, name, fmt::join(kPrecisionNames, ", "));
}

}  // namespace tachy
