#include "graph/quantize.h"
#include "plan/fuse.h"
#include "plan/passes.h"

namespace tachy {
namespace {

// What cuBLASLt needs of the depth, and of the number of weight rows.
constexpr int64_t kBlockDepthMultiple = 32;
constexpr int64_t kBlockRowMultiple = 16;

struct CodesAndScales {
  Value codes;
  Value scales;
};

// What a simulation has multiplied together to make x, if it is that.
std::optional<CodesAndScales> before_dequantizing(Value x, int64_t block) {
  const auto is = [](Value value, Fn fn) { return value.node().op == Op::apply && value.node().fn == fn; };
  if (!is(x, Fn::to_bf16) || !is(x.input(0), Fn::multiply)) return std::nullopt;
  const Value spread = x.input(0).input(1);
  if (spread.node().op != Op::repeat || spread.node().ints[0] != block) return std::nullopt;
  return CodesAndScales{x.input(0).input(0), spread.input(0)};
}

}  // namespace

Graph use_block_arithmetic(const Graph& graph) {
  return graph.rewrite([&](Graph& into, Node node, NodeId id) {
    if (!node.has_weight_scales() || graph.is_constant(id)) return into.add(std::move(node));
    const Value w(into, stack_of(into, node.inputs[1]).first);
    const Value w_scales(into, stack_of(into, node.inputs[2]).first);
    const std::optional<CodesAndScales> x = before_dequantizing({into, node.inputs[0]}, node.ints[0]);
    const std::optional<Format> format = format_with(w.dtype(), w_scales.dtype());
    const bool suits = x && format != Format::mxfp4 && format == format_with(x->codes.dtype(), x->scales.dtype()) &&
                       w.node().op != Op::select && w.dim(1) % kBlockDepthMultiple == 0 &&
                       w.dim(0) % kBlockRowMultiple == 0;
    if (suits) node.inputs = {x->codes.id(), node.inputs[1], x->scales.id(), swizzle(w_scales).id()};
    return into.add(std::move(node));
  });
}

}  // namespace tachy
