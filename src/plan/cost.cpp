#include "plan/cost.h"

#include <fmt/core.h>

#include <algorithm>

namespace tachy {
namespace {

constexpr double kFlopsPerProduct = 2;  // A multiply and an add.

int64_t distinct_elements(const View& view) {
  int64_t count = 1;
  for (size_t axis = 0; axis < view.shape.size(); ++axis) count *= view.strides[axis] == 0 ? 1 : view.shape[axis];
  return count;
}

double distinct_bytes(const View& view) { return static_cast<double>(bytes_of(view.dtype, distinct_elements(view))); }

int64_t key_count(const Attention& attention) {
  int64_t keys = 0;
  for (const Attention::Segment& segment : attention.segments) keys += segment.keys.shape[1];
  return keys;
}

}  // namespace

Cost cost(const Step& step, int64_t positions) {
  Cost total;
  for (const auto& views : {reads(step), writes(step)}) {
    for (const View* view : views) total.bytes += distinct_bytes(*view);
  }
  const auto touch_only = [&](View view, size_t axis, int64_t size) {
    total.bytes -= distinct_bytes(view);
    view.shape[axis] = std::min(view.shape[axis], size);
    total.bytes += distinct_bytes(view);
  };
  for (const Program* program : programs(step)) {
    for (const Program::Store& store : program->stores) {
      if (store.position) touch_only(store.view, 1, program->domain[1]);
    }
    for (const Program::Load& load : program->loads) {
      if (!load.indices) continue;  // Of a table, only the rows named are read.
      const int64_t columns = load.picks ? 1 : load.view.shape.back();
      total.bytes += static_cast<double>(bytes_of(load.view.dtype, distinct_elements(*load.indices) * columns));
      total.bytes -= distinct_bytes(load.view);
    }
  }
  if (const auto* matmul = std::get_if<Matmul>(&step.work)) {
    total.operands = matmul->x.dtype;
    for (const Matmul::Part& part : matmul->parts) {
      const int64_t results = element_count(part.epilogue.domain) * std::ssize(part.first_rows);
      total.flops += kFlopsPerProduct * static_cast<double>(results * matmul->w.shape[1]);
    }
    if (const std::optional<Matmul::Routing>& routing = matmul->routing) {
      const int64_t rows = matmul->x.shape[0] / routing->tile * routing->stride;
      touch_only(matmul->w, 0, rows);
      if (matmul->w_scales) touch_only(*matmul->w_scales, 0, rows);
    }
  } else if (const auto* attention = std::get_if<Attention>(&step.work)) {
    total.operands = attention->queries.dtype;
    const int64_t keys = attention->causal ? std::min(attention->causal->window, positions) : key_count(*attention);
    // Two matmuls of the same size: queries by keys, and probabilities by values.
    total.flops = 2 * kFlopsPerProduct * static_cast<double>(element_count(attention->queries.shape) * keys);
    if (attention->causal) {
      touch_only(attention->segments[0].keys, 1, keys + attention->queries.shape[1] - 1);
      touch_only(attention->segments[0].values, 1, keys + attention->queries.shape[1] - 1);
    }
  } else if (const auto* resize = std::get_if<Resize>(&step.work)) {
    // The frames' true size comes with the request; each bilinear output reads at most four bytes.
    total.bytes += static_cast<double>(4 * element_count(resize->images.shape)) - distinct_bytes(resize->pixels);
  }
  return total;
}

std::string describe(const Step& step) {
  if (const auto* matmul = std::get_if<Matmul>(&step.work)) {
    std::string outputs;
    for (const Matmul::Part& part : matmul->parts) {
      outputs += fmt::format("{}{}{}", outputs.empty() ? "" : "+", part.first_rows.size() == 2 ? "2*" : "",
                             part.epilogue.domain.back());
    }
    if (const size_t taps = matmul->taps.size(); taps > 0) {
      return fmt::format("convolution {}x{} by {} taps -> {}", matmul->x.shape[0], matmul->x.shape[1], taps, outputs);
    }
    return fmt::format("{}matmul {}x{} -> {}", matmul->routing ? "routed " : "", matmul->x.shape[0], matmul->x.shape[1],
                       outputs);
  }
  if (const auto* attention = std::get_if<Attention>(&step.work)) {
    // Without a cache's size, which is the user's choice, so that tuning holds for any.
    const std::optional<Attention::Causal>& causal = attention->causal;
    const std::string keys = !causal                     ? std::to_string(key_count(*attention))
                             : causal->codebooks.empty() ? "a cache"
                                                         : "a coded cache";
    return fmt::format("attention {}x{} over {}, {}/{} heads of {}{}{}{}", attention->queries.shape[0],
                       attention->queries.shape[1], keys, attention->heads, attention->kv_heads, attention->head_dim(),
                       attention->softcap > 0 ? ", capped" : "", attention->bias ? ", biased" : "",
                       attention->triangular ? ", triangular" : "");
  }
  if (const auto* call = std::get_if<RoutineCall>(&step.work)) {
    const Shape& shape = call->operands[0].shape;
    return fmt::format("{} {}x{}", kRoutineNames.at(static_cast<size_t>(call->routine)), row_count(shape),
                       shape.back());
  }
  if (const auto* resize = std::get_if<Resize>(&step.work)) return "resize " + to_string(resize->images.shape);
  const auto& program = std::get<Program>(step.work);
  return fmt::format("{} {}x{}", program.span > 0 ? "rows" : "pointwise", row_count(program.domain),
                     program.domain.back());
}

double floor_ms(const Cost& cost, const Peaks& peaks) {
  const double teraflops = cost.operands == DType::i8     ? peaks.int8_teraops
                           : cost.operands == DType::e2m1 ? 2 * peaks.fp8_teraflops  // FP4 runs at twice FP8's rate.
                           : cost.operands == DType::e4m3 ? peaks.fp8_teraflops
                           : cost.operands == DType::bf16 ? peaks.bf16_teraflops
                                                          : peaks.f32_teraflops;
  // A teraflop a second is 1e9 flops a millisecond, and a gigabyte a second 1e6 bytes.
  return std::max(cost.flops / (teraflops * 1e9), cost.bytes / (peaks.gigabytes * 1e6));
}

}  // namespace tachy
