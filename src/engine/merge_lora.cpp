#include "engine/merge_lora.h"

#include <fmt/core.h>

#include "nn/layers.h"

namespace tachy {
namespace {

Value kronecker(Value first, Value second) {
  const Value blocks =
      reshape(first, {first.dim(0), 1, first.dim(1), 1}) * reshape(second, {1, second.dim(0), 1, second.dim(1)});
  return reshape(blocks, {first.dim(0) * second.dim(0), first.dim(1) * second.dim(1)});
}

}  // namespace

Value merge_lora(Value merged, Value base, const io::LoraFactors& factors, const std::string& name, int64_t earlier) {
  const auto tensor = [&, number = earlier == 0 ? "" : fmt::format(" {}", earlier)](const char* part,
                                                                                    const HostTensor& x) {
    return base.graph().tensor(fmt::format("{} {}{}", name, part, number), x);
  };
  const Value down = tensor("lora_A", factors.down);
  const Value up = tensor("lora_B", factors.up);
  if (const std::optional<int64_t> row = factors.kronecker_row) {
    return slice(kronecker(up, down), 0, *row, *row + base.dim(0)) * factors.scale + merged;
  }
  merged = nn::add_lora(merged, down, up, factors.scale);
  if (!factors.magnitudes.data) return merged;
  // PEFT takes the rows' lengths without the other adapters.
  const Value squares = reduce(Reduction::sum_squares, nn::add_lora(base, down, up, factors.scale));
  return merged * (reshape(tensor("magnitudes", factors.magnitudes), {base.dim(0), 1}) * rsqrt(squares));
}

}  // namespace tachy
