// Scale rules, simulated activations and stored weights, against arithmetic written out here.
#include <gmock/gmock.h>

#include "backends/cpu/cpu.h"
#include "graph/stored.h"
#include "support/files.h"
#include "support/run.h"

namespace tachy::test {
namespace {

using testing::ElementsAre;

constexpr int64_t kRows = 6;
constexpr int64_t kDepth = 128;
constexpr int64_t kOutputs = 96;
constexpr int64_t kLoud = 37;  // A column.

Numbers product(const Numbers& x, const Numbers& w) {
  const int64_t outputs = std::ssize(w) / kDepth;
  Numbers y(x.size() / kDepth * outputs);
  for (int64_t at = 0; at < std::ssize(y); ++at) {
    for (int64_t k = 0; k < kDepth; ++k) y[at] += x[at / outputs * kDepth + k] * w[at % outputs * kDepth + k];
  }
  return y;
}

float largest(std::span<const double> values) {
  return static_cast<float>(std::abs(std::ranges::max(values, {}, [](double value) { return std::abs(value); })));
}

// As torchao's, with each `span` of values as a tensor.
Numbers in_nvfp4(Numbers values, size_t span, std::optional<float> range = {}) {
  const Numbers exact = values;
  for (size_t at = 0; at < values.size(); ++at) {
    const float whole = range.value_or(largest(std::span(exact).subspan(at / span * span, span))) / 2688;
    const float wanted = largest(std::span(exact).subspan(at / 16 * 16, 16)) / 6 / whole;
    const float scale = from_e4m3(to_e4m3(std::max(wanted, 0x1p-6F)));
    values[at] = double{from_e2m1(to_e2m1(static_cast<float>(exact[at]) * (1 / whole / scale)))} * scale * whole;
  }
  return values;
}

TEST(RoundedAttention, KeepsALengthThatItsResultIsGiven) {
  Graph graph;
  graph.begin_entry("test");
  const Value x = graph.input("x", DType::f32, {1, 40, kDepth});
  const Value attended = attention(x, {{x, x}}, kDepth);
  const Value keys = with_length(attended, graph.input("n", DType::i32, {1}));
  const Value first = slice(attended, 1, 0, 5);
  graph.output("counted", attention(x, {{keys, keys}}, kDepth));
  graph.output("sliced", attention(x, {{first, first}}, kDepth));
  for (const Precision precision : {Precision::fp32, Precision::bf16}) {
    const Outputs outputs =
        Runner(graph, cpu::load, {.precision = precision}).run({{"x", uniform(1, x.shape())}, {"n", counts_of({5})}});
    EXPECT_THAT(outputs.at("counted"), testing::Pointwise(testing::DoubleNear(1e-6), outputs.at("sliced")));
  }
}

TEST(Int8, SparesAVisionEncodersFirstLayers) {
  constexpr int64_t kPatch = 108;  // No multiple of 16.
  Graph graph;
  graph.begin_entry("test");
  const Inputs inputs{{"image", uniform(1, {1, 6, 24, 3})}};
  const HostTensor filters = uniform(2, {kDepth, kPatch});
  const Value image = graph.input("image", DType::f32, inputs.at("image").shape);
  Value x = matmul(reshape(image, {1, 4, kPatch}) * 2, graph.tensor("patches", filters));
  graph.output("tokens", x);
  for (const char* layer : {"0", "1", "2", "3", "4", "5"}) {
    x = x + matmul(attention(x, {{x, x}}, 64), graph.tensor(layer, uniform(3, {kDepth, kDepth})));
  }
  graph.output("y", x);
  using testing::Key;
  const PlanOptions int8{.precision = Precision::int8};
  EXPECT_THAT(quantized_weights(graph, int8), ElementsAre(Key("2"), Key("3"), Key("4"), Key("5")));
  EXPECT_EQ(quantized_weights(graph, {.precision = Precision::int8, .plain = true}).size(), 6);
  const auto tokens = [&](const PlanOptions& options) {
    return Runner(graph, cpu::load, options).run(inputs).at("tokens");
  };
  EXPECT_LT(error(tokens(int8), tokens({})), 2e-5);
  const auto steps = [&](const PlanOptions& options) { return compile(graph, options).entries[0].steps.size(); };
  EXPECT_LE(steps(int8), steps({.precision = Precision::bf16}));
}

// One matmul, whose last row is padding and holds NaN.
class Rounded : public testing::Test {
 protected:
  Rounded() {
    graph_.begin_entry("only");
    x_ = with_length(graph_.input("x", DType::f32, {1, kRows + 1, kDepth}), graph_.input("n", DType::i32, {1}));
  }

  Outputs run(const PlanOptions& options) {
    if (graph_.entries().front().outputs.empty()) graph_.output("y", matmul(x_, graph_.tensor("w", w_)));
    std::vector<float> x(input_.begin(), input_.end());
    x.resize((kRows + 1) * kDepth, kNan);
    Outputs outputs = Runner(graph_, cpu::load, options)
                          .run({{"x", tensor_of(DType::f32, {1, kRows + 1, kDepth}, x)}, {"n", counts_of({kRows})}});
    for (auto& [name, values] : outputs) {
      if (name != kSaturated) values.resize(values.size() / (kRows + 1) * kRows);
    }
    return outputs;
  }

  Outputs run(Precision precision, Site site = {}, bool plain = true) {
    site.weights = {"w"};
    site.precision = precision;
    return run({.precision = precision, .plain = plain, .sites = {site}});
  }

  [[nodiscard]] Numbers exact() const { return product(input_, numbers_of(w_)); }

  // The product stays as it was.
  void make_a_column_loud() {
    const Numbers numbers = numbers_of(w_);
    std::vector<float> w(numbers.begin(), numbers.end());
    for (int64_t row = 0; row < kRows; ++row) input_[row * kDepth + kLoud] *= 1024;
    for (int64_t row = 0; row < kOutputs; ++row) w[row * kDepth + kLoud] /= 1024;
    w_ = tensor_of(DType::f32, w_.shape, w);
  }

  Graph graph_;
  Value x_;
  Numbers input_ = numbers_of(uniform(1, {kRows, kDepth}));
  HostTensor w_ = uniform(2, {kOutputs, kDepth});
};

TEST_F(Rounded, SimulationGivesTheProductOfBothOperandsCodes) {
  const Numbers w = in_nvfp4(numbers_of(w_), kOutputs * kDepth);
  EXPECT_LT(error(run(simulated(Format::nvfp4)).at("y"), product(in_nvfp4(input_, kDepth), w)), 1e-6);
  for (const float range : {2.0F, 0.5F}) {
    const Outputs outputs = run(simulated(Format::nvfp4), {.range = range});
    EXPECT_LT(error(outputs.at("y"), product(in_nvfp4(input_, kDepth, range), w)), 1e-6);
    EXPECT_THAT(outputs.at(kSaturated), ElementsAre(range < 1 ? 1 : -1));  // The runner starts it at -1.
  }
}

TEST_F(Rounded, SoDoesThatOfMx) {
  for (const Precision precision : {simulated(Format::mxfp8), simulated(Format::mxfp4)}) {
    const bool wide = precision == simulated(Format::mxfp8);
    const auto in_mx = [&](const Numbers& exact) {
      Numbers values(exact.size());
      for (size_t at = 0; at < values.size(); ++at) {
        const float scale =
            from_e8m0(to_e8m0(largest(std::span(exact).subspan(at / 32 * 32, 32)) / (wide ? 448 : 6.0F)));
        const float scaled = static_cast<float>(exact[at]) / scale;
        values[at] = (wide ? from_e4m3(to_e4m3(scaled)) : from_e2m1(to_e2m1(scaled))) * scale;
      }
      return values;
    };
    EXPECT_LT(error(run(precision).at("y"), product(in_mx(input_), in_mx(numbers_of(w_)))), 1e-6);
  }
}

TEST_F(Rounded, ASimulationsInputTakesEveryRule) {
  const auto with = [&](InputRule rule, float range = 0) {
    return run(simulated(Format::mxfp8), {.input_rule = rule, .block_ranges = std::vector(kDepth / 32, range)});
  };
  // MX scales are powers of two, so these ranges are exact.
  constexpr float kSmall = 448.0F / 1024;
  EXPECT_THAT(with(InputRule::fixed, 4 * kSmall).at(kSaturated), ElementsAre(-1));
  EXPECT_THAT(with(InputRule::fixed, kSmall).at(kSaturated), ElementsAre(1));
  EXPECT_EQ(with(InputRule::clipped, 100), with(InputRule::max));
  EXPECT_LT(error(with(InputRule::search).at("y"), exact()), 0.05);
  const std::array clipped{with(InputRule::fixed, kSmall).at("y"), with(InputRule::clipped, kSmall).at("y")};
  for (double& value : input_) value = std::clamp<double>(value, -kSmall, kSmall);
  for (const Numbers& y : clipped) EXPECT_LT(error(y, exact()), 0.05);
  EXPECT_THAT([&] { run(simulated(Format::nvfp4), {.input_rule = InputRule::clipped, .block_ranges = {1}}); },
              FailsWith("each of its 8 blocks"));
}

TEST_F(Rounded, StaticInt8ClipsAndSaysSo) {
  EXPECT_THAT(run(Precision::int8, {.range = 1}).at(kSaturated), ElementsAre(-1));
  const Outputs clipped = run(Precision::int8, {.range = 0.5F});
  EXPECT_THAT(clipped.at(kSaturated), ElementsAre(1));
  for (double& value : input_) value = std::clamp(value, -0.5, 0.5);
  EXPECT_LT(error(clipped.at("y"), exact()), 0.006);
}

TEST_F(Rounded, SmoothingOrASidePathTamesALoudColumn) {
  make_a_column_loud();
  std::vector<float> smoothing(kDepth, 1);
  smoothing[kLoud] = 1.0F / 1024;
  EXPECT_GT(error(run(Precision::int8).at("y"), exact()), 0.5);
  EXPECT_LT(error(run(Precision::int8, {.smoothing = smoothing}).at("y"), exact()), 0.007);
  EXPECT_LT(error(run(Precision::int8, {.outliers = {3, kLoud}}).at("y"), exact()), 0.007);
  EXPECT_LT(error(run(Precision::int8, {.smoothing = smoothing, .outliers = {3}}).at("y"), exact()), 0.007);
}

TEST_F(Rounded, RotationTamesALoudColumnOfTheInput) {
  for (int64_t row = 0; row < kRows; ++row) input_[row * kDepth + kLoud] = 40;
  EXPECT_LT(error(run(Precision::int8, {}, false).at("y"), exact()), error(run(Precision::int8).at("y"), exact()) / 2);
}

TEST_F(Rounded, SmoothingAndOutliersComeBeforeTheRotation) {
  make_a_column_loud();
  std::vector<float> smoothing(kDepth, 1);
  smoothing[kLoud] = 1.0F / 1024;
  EXPECT_GT(error(run(Precision::int8, {}, false).at("y"), exact()), 0.1);
  EXPECT_LT(error(run(Precision::int8, {.smoothing = smoothing}, false).at("y"), exact()), 0.01);
  EXPECT_LT(error(run(Precision::int8, {.outliers = {kLoud}}, false).at("y"), exact()), 0.01);
}

TEST_F(Rounded, AStaticRangeIsThatOfTheRotatedInput) {
  const Outputs ranges =
      run({.sites = {{.weights = {"w"}, .precision = Precision::int8}}, .instrument = Instrument::ranges});
  const float range = largest(ranges.lower_bound(site_outputs(0))->second);
  const Outputs fitting = run(Precision::int8, {.range = range}, false);
  EXPECT_THAT(fitting.at(kSaturated), ElementsAre(-1));
  EXPECT_LT(error(fitting.at("y"), exact()), 0.012);
  EXPECT_THAT(run(Precision::int8, {.range = 0.9F * range}, false).at(kSaturated), ElementsAre(1));
}

TEST_F(Rounded, FourBitsSearchTheirScalesUnlessToldOtherwise) {
  for (const Precision precision : {Precision::nvfp4, Precision::mxfp4}) {
    EXPECT_EQ(run(precision, {}, false), run(precision, {.rule = Rule::search}));
    EXPECT_EQ(run(precision, {.rule = Rule::max}, false), run(precision));
  }
}

TEST_F(Rounded, FourBitsRotateAVocabularysMatrix) {
  // As in a trained table, a few columns are large for all tokens.
  constexpr int64_t kTokens = 32000;
  const Numbers numbers = numbers_of(uniform(2, {kTokens, kDepth}));
  std::vector<float> w(numbers.begin(), numbers.end());
  for (size_t at = 5; at < w.size(); at += 32) w[at] += 8;
  w_ = tensor_of(DType::f32, {kTokens, kDepth}, w);
  const auto error_if = [&](bool plain) {
    return error(run(Precision::mxfp4, {.rule = Rule::max}, plain).at("y"), exact());
  };
  EXPECT_LT(error_if(false), 0.7 * error_if(true));
}

TEST_F(Rounded, TheWeightsTakeTheirRule) {
  const double usual = error(run(Precision::nvfp4).at("y"), exact());
  EXPECT_LT(error(run(Precision::nvfp4, {.rule = Rule::search}).at("y"), exact()), 0.97 * usual);
}

TEST_F(Rounded, AnInstrumentGivesEachRowsSquaredError) {
  const Numbers rounded = run(Precision::mxfp4).at("y");
  const Outputs outputs = run({.precision = Precision::mxfp4,
                               .plain = true,
                               .sites = {{.weights = {"w"}, .precision = Precision::mxfp4}},
                               .instrument = Instrument::errors});
  Numbers expected(kRows);
  for (size_t at = 0; at < rounded.size(); ++at)
    expected[at / kOutputs] += std::pow(rounded[at] - outputs.at("y")[at], 2);
  EXPECT_LT(error(outputs.at("y"), exact()), 1e-6);
  EXPECT_LT(error(outputs.lower_bound(site_outputs(0))->second, expected), 1e-5);
}

TEST_F(Rounded, StoredCodesSurviveReorderingAndStacking) {
  // Whole numbers up to 127 in every row, which int8 holds exactly.
  for (size_t at = 0; at < input_.size(); ++at) input_[at] = at % kDepth == 0 ? 127 : std::rint(input_[at] * 127);
  std::map<std::string, Numbers> expected;
  for (const uint32_t seed : {3, 4}) {
    std::vector<int8_t> codes(kOutputs * kDepth);
    for (uint32_t at = 0; at < codes.size(); ++at) codes[at] = static_cast<int8_t>(random_bits(seed, at));
    const StoredMatrix matrix{HostTensor::from(DType::i8, {kOutputs, kDepth}, codes), uniform(seed, {kOutputs, 1}),
                              kDepth};
    const Value halves = reshape(add_stored(graph_, std::to_string(seed), matrix), {2, kOutputs / 2, kDepth});
    graph_.output(std::to_string(seed), matmul(x_, reshape(permute(halves, {1, 0, 2}), {kOutputs, kDepth})));
    const Numbers scales = numbers_of(matrix.scales);
    Numbers w(codes.size());
    for (int64_t at = 0; at < std::ssize(w); ++at) {
      const int64_t row = at / kDepth % 2 * (kOutputs / 2) + at / kDepth / 2;
      w[at] = codes[row * kDepth + at % kDepth] * scales[row];
    }
    ASSERT_GT(std::ranges::count(codes, INT8_MIN), 0);
    expected[std::to_string(seed)] = product(input_, w);
  }
  const PlanOptions options{.precision = Precision::int8, .as_stored = true};
  EXPECT_LT(error(run(options), expected), 1e-6);
  const auto is_matmul = [](const Step& step) { return std::holds_alternative<Matmul>(step.work); };
  EXPECT_EQ(std::ranges::count_if(compile(graph_, options).entries.front().steps, is_matmul), 1);
}

TEST(Casts, ThatStayInRegistersGiveWhatTheStoredOnesDo) {
  std::vector<float> values(1 << 16);
  for (uint32_t bits = 0; bits < values.size(); ++bits) values[bits] = from_bf16(bits);
  for (const DType dtype : {DType::e2m1, DType::e8m0}) {
    Graph graph;
    graph.begin_entry("only");
    const Value narrow = cast(graph.input("x", DType::f32, {std::ssize(values)}), dtype);
    graph.output("stored", narrow);
    graph.output("kept", narrow * 1);
    const Outputs outputs = Runner(graph, cpu::load).run({{"x", tensor_of(DType::f32, narrow.shape(), values)}});
    EXPECT_THAT(outputs.at("kept"), testing::Pointwise(testing::NanSensitiveDoubleEq(), outputs.at("stored")));
  }
}

TEST(Swizzle, PutsEachScaleWhereBlackwellReadsIt) {
  constexpr int64_t kHeight = 200;
  constexpr int64_t kBlocks = 10;
  std::vector<uint8_t> scales(kHeight * kBlocks);
  std::vector<uint8_t> expected(3072);
  for (int64_t at = 0; at < std::ssize(scales); ++at) {
    const auto [row, block] = std::div(at, kBlocks);
    scales[at] = static_cast<uint8_t>(1 + random_bits(1, at) % 126);
    expected[(row / 128 * 3 + block / 4) * 512 + row % 32 * 16 + row % 128 / 32 * 4 + block % 4] = scales[at];
  }
  for (const DType dtype : {DType::e4m3, DType::e8m0}) {
    Graph graph;
    graph.begin_entry("only");
    graph.output("y", swizzle(graph.input("scales", dtype, {kHeight, kBlocks})));
    EXPECT_EQ(Runner(graph, cpu::load).run({{"scales", HostTensor::from(dtype, {kHeight, kBlocks}, scales)}}).at("y"),
              numbers_of(HostTensor::from(dtype, {3072}, expected)));
  }
}

}  // namespace
}  // namespace tachy::test
