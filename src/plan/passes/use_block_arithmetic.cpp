#include "graph/quantize.h"
#include "plan/fuse.h"
#include "plan/passes.h"

namespace tachy {
namespace {

// What cuBLASLt needs of K and N.
constexpr int64_t kBlockMultipleOfK = 32;
constexpr int64_t kBlockMultipleOfN = 16;

// What a simulation has multiplied together to make x, if it is that.
std::optional<Quantized> before_dequantizing(Value x, int64_t block) {
  if (!x.node().applies(Fn::to_bf16) || !x.input(0).node().applies(Fn::multiply)) return std::nullopt;
  const Value spread = x.input(0).input(1);
  if (spread.op() != Op::repeat || spread.node().span != block) return std::nullopt;
  return Quantized{.codes = x.input(0).input(0), .scales = spread.input(0)};
}

}  // namespace

Graph use_block_arithmetic(const Graph& graph) {
  return graph.rewrite([&](Graph& into, Node node, NodeId id) {
    if (node.scaled != Scaled::w || graph.is_constant(id)) return into.add(std::move(node));
    const Value w(into, stack_of(into, node.inputs[1]).first);
    const Value w_scales(into, stack_of(into, node.inputs[2]).first);
    const std::optional<Quantized> x = before_dequantizing({into, node.inputs[0]}, node.span);
    const std::optional<Format> format = format_with(w.dtype(), w_scales.dtype());
    const bool suits = x && format != Format::mxfp4 && format == format_with(x->codes.dtype(), x->scales.dtype()) &&
                       w.op() != Op::select && w.dim(1) % kBlockMultipleOfK == 0 && w.dim(0) % kBlockMultipleOfN == 0;
    if (suits) {
      node.inputs = {x->codes.id(), node.inputs[1], x->scales.id(), swizzle(w_scales).id()};
      node.scaled = Scaled::both;
    }
    return into.add(std::move(node));
  });
}

}  // namespace tachy
