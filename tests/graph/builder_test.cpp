// What the builder makes and what it refuses. `tests/backends/cpu` checks what the ops compute.
#include <gmock/gmock.h>

#include "core/error.h"
#include "graph/ops.h"

namespace tachy {
namespace {

#define EXPECT_REFUSED(expression, message) \
  EXPECT_THAT([&] { static_cast<void>(expression); }, testing::ThrowsMessage<Error>(testing::HasSubstr(message)))

class Builder : public testing::Test {
 protected:
  Builder() { graph_.begin_entry("first"); }

  Value input(const Shape& shape, DType dtype = DType::f32) {
    return graph_.input(std::to_string(graph_.size()), dtype, shape);
  }
  Value ragged(const Shape& shape) { return with_length(input(shape), input({shape[0]}, DType::i32)); }
  Value weight(const std::string& name) {
    return graph_.tensor(name, HostTensor::from<float>(DType::f32, {2}, {1, 2}));
  }

  Graph graph_;
};

TEST_F(Builder, EqualNodesAreOne) {
  const Value x = input({2});
  EXPECT_EQ((silu(x) * 2).id(), (silu(x) * 2).id());
  EXPECT_NE((silu(x) * 2).id(), (silu(x) * 3).id());
  EXPECT_NE(x.id(), input({2}).id());
  EXPECT_EQ(weight("w").id(), weight("w").id());
  EXPECT_NE(weight("w").id(), weight("v").id());
}

TEST_F(Builder, OnlyInputsAndStateMakeAValueVary) {
  EXPECT_TRUE(graph_.is_constant((silu(weight("w")) + 1).id()));
  EXPECT_FALSE(graph_.is_constant((weight("w") + input({2})).id()));
  EXPECT_FALSE(graph_.is_constant((weight("w") + graph_.state("s", DType::f32, {2})).id()));
}

TEST_F(Builder, ScopesNest) {
  const Value x = input({2});
  const Graph::Scope outer(graph_, "expert");
  {
    const Graph::Scope inner(graph_, "mlp");
    EXPECT_EQ(graph_.scope_of(silu(x).id()), "expert/mlp");
  }
  EXPECT_EQ(graph_.scope_of(rsqrt(x).id()), "expert");
}

TEST_F(Builder, ViewsOfViewsAreOneWindow) {
  const Value x = input({4, 6});
  const Value window = slice(permute(slice(x, 0, 1, 3), {1, 0}), 0, 2, 5);
  EXPECT_EQ(window.input(0).id(), x.id());
  EXPECT_EQ(window.shape(), Shape({3, 2}));
  EXPECT_EQ(window.node().offset, 8);
  EXPECT_EQ(window.node().strides, Shape({1, 6}));
}

TEST_F(Builder, NodesAreOneOnlyIfTheirAttributesAreEqual) {
  const Value x = input({1, 4, 8});
  const auto attend = [&](int64_t head_dim, const Scores& scores) {
    return attention(x, {x, x}, head_dim, scores).id();
  };
  EXPECT_EQ(attend(4, {}), attend(4, {}));
  EXPECT_NE(attend(4, {}), attend(2, {}));
  EXPECT_NE(attend(4, {}), attend(4, {.scale = 2}));
  EXPECT_NE(attend(4, {}), attend(4, {.softcap = 30}));
  EXPECT_NE(reduce(Reduction::sum, x, 4).id(), reduce(Reduction::sum, x, 5).id());
  EXPECT_NE(graph_.scalar(0).id(), graph_.scalar(-0.0F).id());
}

TEST_F(Builder, AMatmulReadsSomeRowsOfOneSequenceInPlace) {
  const Value rows = slice(input({1, 6, 4}), 1, 2, 5);
  EXPECT_EQ(matmul(rows, input({3, 4})).input(0).id(), rows.id());
}

// Kernels take the stride of rows as it is, and that of a lone row may be less than its width.
TEST_F(Builder, AMatmulCopiesALoneRowWithAnOddStride) {
  const Value row = permute(input({1, 4, 1}), {0, 2, 1});
  EXPECT_NE(matmul(row, input({3, 4})).input(0).id(), row.id());
}

TEST_F(Builder, LengthsFollowTheRows) {
  const Value x = ragged({2, 5, 4});
  const RowCount length = x.node().length.value();
  for (const Value y : {x * input({4}), reduce(Reduction::sum, x), matmul(x, input({3, 4})), slice(x, 2, 0, 2),
                        attention(x, {{input({2, 3, 4}), input({2, 3, 4})}}, 4), concat({x, input({2, 5, 1})}, 2)}) {
    EXPECT_EQ(y.node().length, length);
  }
  EXPECT_EQ(concat({input({2, 7, 4}), x}, 1).node().length, RowCount(length.counts, 7));
}

TEST_F(Builder, ErrorsNameTheOpTheRuleAndTheOperands) {
  const Value x = input({2, 3});
  EXPECT_REFUSED(x + input({4}, DType::bf16), "pointwise op: shapes must broadcast; found f32 [2, 3], bf16 [4]");
  EXPECT_REFUSED(matmul(x, input({3, 5})),
                 "matmul: needs floating-point or i8 [..., K] and [outputs, K]; found f32 [2, 3], f32 [3, 5]");
}

TEST_F(Builder, RefusesBadRowOps) {
  const Value x = input({2, 3});
  EXPECT_REFUSED(turn_pairs(x, x), "turn_pairs: needs the same even number of columns");
  EXPECT_REFUSED(cast(x, DType::u8), "only inputs are u8");
  EXPECT_REFUSED(random(x, {4}), "random: the seed must be i32 [1]");
  EXPECT_REFUSED(reduce(Reduction::sum, x, 1), "reduce: a span covers at least two columns");
  EXPECT_REFUSED(repeat(x, 4, 13), "repeat: needs one column for each span");
  EXPECT_REFUSED(tile(x, 7), "tile: the row must fit");
  EXPECT_REFUSED(gather(x, x), "gather: needs a table [n, columns] and i32 indices");
  EXPECT_REFUSED(matmul(x, input({4, 3}, DType::i32)), "matmul: needs floating-point");
  EXPECT_REFUSED(choose(x, x), "choose: needs a table");
  EXPECT_REFUSED(resize(x, input({1, 5}, DType::i32), 4, 4), "resize: needs inputs u8 [bytes] and i32 [n, 5]");
}

TEST_F(Builder, RefusesBadViews) {
  const Value x = input({2, 3});
  EXPECT_REFUSED(reshape(x, {7}), "reshape: the element count must stay");
  EXPECT_REFUSED(reshape(x, {-2, -3}), "not shape [-2, -3]");
  EXPECT_REFUSED(slice(x, 1, 2, 4), "slice: the range must lie inside");
  EXPECT_REFUSED(slice(x, 1, 2, 2), "slice: the range must lie inside");
  EXPECT_REFUSED(slice(x, -3, 0, 1), "slice: the range must lie inside");
  EXPECT_REFUSED(permute(x, {1, 1}), "permute: each axis must be named once");
  EXPECT_REFUSED(concat({}, 0), "concat: needs a part");
  EXPECT_REFUSED(concat({x, x}, 2), "concat: the axis must exist");
  EXPECT_REFUSED(concat({x, input({2, 4})}, 0), "concat: parts may differ only along the axis");
  EXPECT_REFUSED(concat({x, input({2, 3}, DType::bf16)}, 0), "f32 [2, 3], bf16 [2, 3]");
}

TEST_F(Builder, RefusesWhatWouldMixPaddingWithTrueRows) {
  const Value x = ragged({1, 5, 4});
  EXPECT_REFUSED(x + ragged({1, 5, 4}), "must have the same length");
  EXPECT_REFUSED(x + input({3, 5, 4}), "cannot be broadcast");
  EXPECT_REFUSED(reshape(x, {5, 4}), "keep their shape");
  EXPECT_REFUSED(slice(x, 1, 0, 2), "sliced only by column");
  EXPECT_REFUSED(permute(x, {0, 2, 1}), "keep their place");
  EXPECT_REFUSED(concat({x, input({1, 2, 4})}, 1), "only the last rows may have a length");
  EXPECT_REFUSED(concat({input({1, 5, 4}), x}, 0), "only the last rows may have a length");
  EXPECT_REFUSED(attention(x, {{x, input({1, 5, 4})}}, 4), "keys and values must have the same length");
  EXPECT_REFUSED(with_length(input({2, 5, 4}), input({1}, DType::i32)), "an i32 input [batch]");
}

TEST_F(Builder, RefusesBadAttention) {
  const Value x = input({1, 5, 12});
  const Value kv = input({1, 5, 8});
  EXPECT_REFUSED(attention(x, {}, 4), "needs one or two segments");
  EXPECT_REFUSED(attention(x, {{x, x}}, 5), "whole heads");
  EXPECT_REFUSED(attention(x, {{kv, kv}}, 4), "a whole number of query heads for each key head");
  EXPECT_REFUSED(attention(x, {{x, x}, {kv, kv}}, 4), "f32 [1, 5, 8]");
  EXPECT_REFUSED(attention(x, {x, x}, 4, {.scale = 0}), "the scale must be positive and finite; found 0");
  EXPECT_REFUSED(attention(x, {x, x}, 4, {.softcap = -1}), "the softcap must be positive and finite");
  for (const Shape& shape : {Shape{5, 5}, {2, 3, 5, 5}, {1, 2, 5, 5}, {1, 3, 4, 5}, {1, 3, 5, 1}}) {
    EXPECT_REFUSED(attention(x, {x, x}, 4, {.bias = input(shape)}), "needs a bias [batch or 1, heads or 1,");
  }
}

TEST_F(Builder, RefusesBadState) {
  const Value cache = graph_.state("cache", DType::f32, {1, 8, 4});
  const Value counts = input({1}, DType::i32);
  EXPECT_REFUSED(graph_.state("cache", DType::bf16, {1, 8, 4}), "state 'cache' is f32 [1, 8, 4], not bf16 [1, 8, 4]");
  EXPECT_REFUSED(write(cache, input({1, 2, 5}), counts), "write: needs a state");
  EXPECT_REFUSED(write(input({1, 8, 4}), input({1, 2, 4}), counts), "write: needs a state");
  EXPECT_REFUSED(write(cache, slice(cache, 1, 0, 2), counts), "not a view of state");
}

TEST_F(Builder, RefusesBadEntryPoints) {
  const Value x = graph_.input("x", DType::f32, {2});
  graph_.output("y", x);
  EXPECT_REFUSED(graph_.input("x", DType::f32, {2}), "entry point 'first' already has an input 'x'");
  EXPECT_REFUSED(graph_.output("y", x), "entry point 'first' already has an output 'y'");
  EXPECT_REFUSED(input({2, 0}), "not shape [2, 0]");
  EXPECT_REFUSED(Graph().input("x", DType::f32, {2}), "call begin_entry first");
  graph_.begin_entry("second");
  EXPECT_REFUSED(silu(x), "entry point 'second' uses an input of 'first'");
}

}  // namespace
}  // namespace tachy
