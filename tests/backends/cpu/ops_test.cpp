// Each op, from the builder to its result, at sizes that fit no vector, tile or piece.
#include "graph/ops.h"

#include <gmock/gmock.h>

#include "backends/cpu/cpu.h"
#include "backends/cpu/targets.h"
#include "core/error.h"
#include "support/reference.h"
#include "support/run.h"

namespace tachy::test {
namespace {

using testing::DoubleNear;
using testing::ElementsAre;
using testing::HasSubstr;
using testing::Pointwise;
using testing::ThrowsMessage;

class Ops : public EachTarget {
 protected:
  Ops() { graph_.begin_entry("test"); }

  Value input(const HostTensor& contents) {
    const std::string name = std::to_string(inputs_.size());
    inputs_[name] = contents;
    return graph_.input(name, contents.dtype, contents.shape);
  }

  Value noise(const Shape& shape, DType dtype = DType::f32, float range = 1) {
    return input(uniform(inputs_.size(), shape, dtype, range));
  }

  // 0, 1, 2, ...
  Value ramp(const Shape& shape) {
    std::vector<float> elements(element_count(shape));
    std::iota(elements.begin(), elements.end(), 0.0F);
    return input(tensor_of(DType::f32, shape, elements));
  }

  // With NaN in its padding.
  Value ragged(const Shape& shape, const std::vector<int32_t>& counts, int64_t base = 0) {
    const Value x = input(padded(uniform(inputs_.size(), shape), counts, base));
    return with_length(x, input(counts_of(counts)), base);
  }

  Numbers result(Value y) {
    const std::string name = "y" + std::to_string(graph_.entries()[0].outputs.size());
    graph_.output(name, y);
    return Runner(graph_, cpu::load).run(inputs_).at(name);
  }

  void expect_as_reference(const std::vector<Value>& results, double tolerance = 1e-6) {
    for (size_t i = 0; i < results.size(); ++i) graph_.output(std::to_string(i), results[i]);
    const Outputs found = Runner(graph_, cpu::load).run(inputs_);
    for (const auto& [name, truth] : Reference(graph_).run(inputs_)) {
      EXPECT_LE(error(found.at(name), truth), tolerance) << "result " << name;
    }
  }

  Graph graph_;
  Inputs inputs_;
};
INSTANTIATE_TEST_SUITE_P(, Ops, targets(), target_name);

TEST_P(Ops, Pointwise) {
  const Value x = noise({2, 3, 2086}, DType::f32, 6);
  const Value y = noise({2, 3, 2086}, DType::bf16);
  const Value positive = y * y + 0.1F;
  expect_as_reference({x + y, x - y, x * y, x / positive, maximum(x, 0.3F), rsqrt(positive), gelu_erf(x), gelu_tanh(x),
                       silu(x), turn_pairs(x, y), 2 / positive});
}

TEST_P(Ops, Broadcasting) {
  const Value x = noise({2, 3, 5, 19});
  expect_as_reference({x + noise({19}), x * noise({5, 1}), x - noise({2, 1, 1, 19}), noise({3, 1}) + noise({1, 7})});
}

TEST_P(Ops, CastsAreExact) {
  const Value x = noise({3, 37}, DType::f32, 600);
  expect_as_reference({cast(x, DType::bf16), cast(x, DType::e4m3), cast(x, DType::i32), cast(x, DType::e4m3) * 2,
                       cast(x, DType::i32) * 2, cast(input(tensor_of(DType::u8, {3}, {0, 128, 255})), DType::f32)},
                      0);
}

TEST_P(Ops, RandomIsExact) {
  const Value seed = input(counts_of({(1 << 24) - 1}));
  expect_as_reference({random(seed, {2, 3, 1501}), random(seed, {1})}, 0);
}

TEST_P(Ops, Reductions) {
  const Value x = noise({2, 3, 2111});
  std::vector<Value> results;
  for (const Reduction reduction : {Reduction::sum, Reduction::sum_squares, Reduction::max_abs}) {
    for (const int64_t span : {0, 2, 7, 128, 2110}) results.push_back(reduce(reduction, x, span));
  }
  expect_as_reference(results, 3e-6);  // Without vectors, one float adds up a whole row.
}

TEST_P(Ops, RepeatAndTile) {
  const Value x = noise({3, 301});
  expect_as_reference({repeat(x, 7, 2101), tile(x, 2107), repeat(noise({3, 1}), 9, 9), tile(slice(x, 1, 2, 4), 6),
                       tile(permute(x, {1, 0}), 9)},
                      0);
}

TEST_P(Ops, Views) {
  const Value x = ramp({2, 2, 3});
  EXPECT_THAT(result(slice(x, -1, 1, 3)), ElementsAre(1, 2, 4, 5, 7, 8, 10, 11));
  EXPECT_THAT(result(slice(slice(x, 0, 1, 2), 1, 1, 2)), ElementsAre(9, 10, 11));
  EXPECT_THAT(result(permute(x, {2, 0, 1})), ElementsAre(0, 3, 6, 9, 1, 4, 7, 10, 2, 5, 8, 11));
  EXPECT_THAT(result(slice(reshape(x, {3, 4}), 1, 3, 4)), ElementsAre(3, 7, 11));
  EXPECT_THAT(result(slice(reshape(permute(x, {1, 0, 2}), {12}), 0, 2, 8)), ElementsAre(2, 6, 7, 8, 3, 4));
}

TEST_P(Ops, Concat) {
  const Value x = noise({2, 3, 5});
  const Value computed = silu(x);
  const Value pair = concat({computed, x}, 2);
  const Value bytes = input(tensor_of(DType::u8, {2}, {7, 250}));
  expect_as_reference({concat({x, computed, computed}, 0), concat({noise({2, 1, 5}), computed}, 1), pair * 2,
                       concat({pair, reduce(Reduction::sum, x)}, -1), concat({bytes, bytes}, 0)});
}

TEST_P(Ops, ConcatAlongRowsKeepsTheLastLength) {
  const Value words = with_length(ramp({2, 2, 1}) + 10, input(counts_of({0, 1})));
  EXPECT_THAT(result(concat({ramp({2, 1, 1}) + 1, words}, 1)), ElementsAre(1, 0, 0, 2, 12, 0));
}

TEST_P(Ops, GatherClampsItsIndices) {
  EXPECT_THAT(result(gather(ramp({3, 2}), input(counts_of({2, -5, 1, 99})))), ElementsAre(4, 5, 0, 1, 2, 3, 4, 5));
}

TEST_P(Ops, GatherFromAnyTable) {
  const Value indices = input(tensor_of(DType::i32, {2, 2}, {4, 0, 2, 4}));
  expect_as_reference({gather(noise({5, 1037}, DType::bf16), indices), gather(permute(noise({3, 5}), {1, 0}), indices),
                       gather(noise({5, 3}), permute(indices, {1, 0}))},
                      0);
}

TEST_P(Ops, MatmulAtAnySize) {
  std::vector<Value> results;
  for (const auto& [rows, outputs, depth] : std::vector<std::array<int64_t, 3>>{
           {1, 1, 1}, {1, 601, 257}, {10, 13, 1031}, {17, 25, 3}, {50, 290, 72}, {49, 7, 512}, {801, 11, 19}}) {
    const Value x = noise({rows, depth});
    results.push_back(matmul(x, noise({outputs, depth})));
  }
  expect_as_reference(results);
}

TEST_P(Ops, MatmulOfAnyTypes) {
  std::vector<Value> results;
  for (const DType x_type : {DType::f32, DType::bf16, DType::e4m3}) {
    const Value x = noise({2, 5, 275}, x_type);
    for (const DType w_type : {DType::f32, DType::bf16, DType::e4m3}) {
      results.push_back(matmul(x, noise({19, 275}, w_type)));
    }
  }
  expect_as_reference(results);
}

TEST_P(Ops, MatmulOfViews) {
  const Value x = noise({2, 9, 40});
  const Value w = noise({40, 40});
  expect_as_reference({matmul(slice(x, 2, 3, 24), slice(w, 1, 10, 31)), matmul(slice(x, 1, 2, 5), slice(w, 0, 7, 30)),
                       matmul(x, permute(w, {1, 0})), matmul(slice(reshape(x, {720}), 0, 1, 41), w)});
}

TEST_P(Ops, MatmulScalesEachBlock) {
  const Value x = noise({3, 300}, DType::e4m3);
  const Value w = noise({5, 300}, DType::e4m3);
  const Value scales = noise({3, 4});
  const Value product = graph_.add(
      {.op = Op::matmul, .shape = {3, 5}, .inputs = {x.id(), w.id(), scales.id()}, .span = 96, .scaled = Scaled::x});
  EXPECT_LE(error(result(product), result(matmul(x * repeat(scales, 96, 300), w))), 1e-6);
}

TEST_P(Ops, EpiloguesSeeWholeSpansAndPairs) {
  std::vector<Value> results;
  for (const int64_t rows : {3, 67}) {
    const Value y = matmul(noise({rows, 9}), graph_.tensor("w", uniform(7, {666, 9})));
    results.insert(results.end(),
                   {turn_pairs(y, sin(y)), reduce(Reduction::max_abs, y, 64), reduce(Reduction::sum, y, 128)});
  }
  expect_as_reference(results);
}

TEST_P(Ops, Attention) {
  std::vector<Value> results;
  for (const auto& [rows, keys, heads, kv_heads, head_dim] : std::vector<std::array<int64_t, 5>>{
           {1, 1, 1, 1, 1}, {19, 111, 6, 2, 7}, {10, 261, 8, 1, 32}, {67, 13, 2, 2, 72}, {3, 5, 1, 1, 258}}) {
    const Value queries = noise({2, rows, heads * head_dim}, DType::f32, 4);
    const Value both = noise({2, keys, 2 * kv_heads * head_dim}, DType::bf16);
    const int64_t half = both.dim(2) / 2;
    results.push_back(attention(queries, {{slice(both, 2, 0, half), slice(both, 2, half, 2 * half)}}, head_dim));
  }
  expect_as_reference(results);
}

TEST_P(Ops, AttentionIsScaledByItsHeadsWidthUnlessTold) {
  const Value x = noise({1, 5, 32});
  EXPECT_EQ(attention(x, {{x, x}}, 16).id(), attention(x, {x, x}, 16, {.scale = 0.25F}).id());
}

TEST_P(Ops, AttentionCapsAndThenBiasesItsScores) {
  const Value queries = noise({2, 19, 42}, DType::f32, 4);
  const KeyValues seen{noise({2, 111, 14}), noise({2, 111, 14})};
  std::vector<Value> results{attention(queries, seen, 7, {.scale = 0.6F}),
                             attention(queries, seen, 7, {.scale = 0.6F, .softcap = 2})};
  for (const Value bias :
       {noise({2, 6, 19, 111}, DType::f32, 3), noise({1, 6, 1, 111}, DType::bf16), noise({2, 1, 19, 111}) * 2,
        slice(slice(noise({1, 1, 30, 200}), 2, 3, 22), 3, 5, 116), permute(noise({1, 19, 111, 6}), {0, 3, 1, 2})}) {
    results.push_back(attention(queries, seen, 7, {0.3F, 1.5F, bias}));
  }
  const Value some = ragged({2, 23, 14}, {23, 4});
  results.push_back(attention(ragged({2, 19, 42}, {7, 19}), {some, some}, 7, {.bias = noise({2, 6, 19, 23})}));
  expect_as_reference(results);
}

TEST_P(Ops, PrefixAttentionSeesTheTruePrefixAndNoLaterRow) {
  const Value prefix = with_length(input(tensor_of(DType::f32, {1, 3, 1}, {1, 3, NAN})), input(counts_of({2})));
  const Value own = input(tensor_of(DType::f32, {1, 2, 1}, {20, 400}));
  EXPECT_THAT(result(prefix_attention(noise({1, 2, 1}), {prefix * 0, prefix}, {own * 0, own}, 1)),
              testing::Pointwise(testing::DoubleNear(1e-4), Numbers{8, 106}));
}

TEST_P(Ops, ABiasOfMinusInfinityHidesAKey) {
  const Value mask = input(tensor_of(DType::f32, {1, 1, 2, 3}, {-INFINITY, 0, -INFINITY, 0, -INFINITY, 0}));
  const Value values = input(tensor_of(DType::f32, {1, 3, 1}, {1, 20, 300}));
  const Value mixed = attention(noise({1, 2, 1}), {values * 0, values}, 1, {.softcap = 5, .bias = mask});
  EXPECT_THAT(result(mixed), ElementsAre(20, 150.5));
}

TEST_P(Ops, NanInPaddingNeverLeaks) {
  const Value x = ragged({3, 21, 24}, {0, 19, 7}, 2);
  const Value context = ragged({3, 40, 8}, {0, 33, 99});  // None, some, and more than its rows.
  const Value keys = matmul(x, noise({8, 24}));
  const Value mixed = attention(x, {{context, context * 2}, {keys, silu(keys)}}, 8);
  expect_as_reference({mixed, reduce(Reduction::sum_squares, x), attention(noise({3, 2, 8}), {{keys, keys}}, 8),
                       matmul(ragged({2, 4, 24}, {0, -3}), noise({5, 24}))});
}

TEST_P(Ops, AttentionNeedsAKey) {
  const Value keys = ragged({2, 3, 4}, {1, 0});
  const Value mixed = attention(noise({2, 1, 4}), {{keys, keys}}, 4);
  EXPECT_THAT([&] { result(mixed); }, ThrowsMessage<Error>(HasSubstr("sequence 1 has no keys")));
}

TEST_P(Ops, InputsAndConstantsCanBeOutputs) {
  const Value table = graph_.tensor("table", uniform(3, {1, 4, 6}));
  expect_as_reference({noise({3}), table, table * 2, graph_.scalar(3), attention(table, {{table, table}}, 3)});
}

TEST_P(Ops, ResizesAsTorchAndCentres) {
  // Of torch's `interpolate`, to 3x4 from 5x7, and to 5x3 from 2x2.
  const Numbers shrunk{0.2181373, 0.3632353, 0.5083333, 0.8544118, 0.1210784, 0.2661765, 0.7377452, 0.8828431,
                       0.1495098, 0.4955882, 0.6406863, 0.7857843, 0.2769608, 0.4220589, 0.5671569, 0.9132353,
                       0.1799020, 0.3250000, 0.7965686, 0.9416667, 0.2083333, 0.5544118, 0.6995098, 0.2171569,
                       0.3357843, 0.4808823, 0.6259804, 0.0936274, 0.2387255, 0.3838235, 0.8553922, 0.1220588,
                       0.2671569, 0.6132353, 0.7583333, 0.2759804};
  const Numbers grown{0.0431373, 0.1882353, 0.3333333, 0.2607843, 0.4058824, 0.5509804, 0.4784314, 0.6235294,
                      0.7686275, 0.1301961, 0.1749020, 0.3200000, 0.2976471, 0.3925490, 0.5376471, 0.4650980,
                      0.6101961, 0.7552941, 0.4784314, 0.1215686, 0.2666667, 0.4450980, 0.3392157, 0.4843137,
                      0.4117647, 0.5568628, 0.7019608, 0.8266667, 0.0682353, 0.2133333, 0.5925490, 0.2858824,
                      0.4309804, 0.3584314, 0.5035294, 0.6486275, 0.9137255, 0.0549020, 0.2000000, 0.6294118,
                      0.2725490, 0.4176471, 0.3450980, 0.4901960, 0.6352941};
  std::vector<float> pixels(1 + 5 * 7 * 3);
  for (size_t i = 1; i < pixels.size(); ++i) pixels[i] = static_cast<float>(((i - 1) * 37 + 11) % 256);
  const Value bytes = input(tensor_of(DType::u8, {std::ssize(pixels)}, pixels));
  const Value frames = input(tensor_of(DType::i32, {2, 5}, {1, 5, 7, 3, 4, 1, 2, 2, 5, 3}));

  constexpr int64_t kSide = 6;
  Numbers truth(2 * kSide * kSide * 3);
  for (int64_t y = 0; y < 3; ++y) std::copy_n(&shrunk[y * 12], 12, &truth[((1 + y) * kSide + 1) * 3]);
  for (int64_t y = 0; y < 5; ++y) std::copy_n(&grown[y * 9], 9, &truth[((kSide + y) * kSide + 1) * 3]);
  EXPECT_THAT(result(resize(bytes, frames, kSide, kSide)), Pointwise(DoubleNear(2e-7), truth));
}

TEST_P(Ops, ResizeRefusesAFrameOutsideThePixels) {
  const Value bytes = input(tensor_of(DType::u8, {12}, std::vector<float>(12)));
  const Value images = resize(bytes, input(tensor_of(DType::i32, {1, 5}, {1, 2, 2, 4, 4})), 4, 4);
  EXPECT_THAT([&] { result(images); }, ThrowsMessage<Error>(HasSubstr("2x2 at offset 1, is not inside the 12 bytes")));
}

TEST_P(Ops, ResizeRefusesToScalePastTheImage) {
  const Value bytes = input(tensor_of(DType::u8, {12}, std::vector<float>(12)));
  const Value images = resize(bytes, input(tensor_of(DType::i32, {1, 5}, {0, 2, 2, 4, 5})), 4, 4);
  EXPECT_THAT([&] { result(images); }, ThrowsMessage<Error>(HasSubstr("scaled to 5x4, which is not inside 4x4")));
}

}  // namespace
}  // namespace tachy::test
