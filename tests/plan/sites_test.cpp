// Choosing precision site by site, and the plans that measure a site.
#include <gmock/gmock.h>

#include "backends/cpu/cpu.h"
#include "nn/layers.h"
#include "support/files.h"
#include "support/run.h"

namespace tachy::test {
namespace {

using testing::Each;
using testing::ElementsAre;

constexpr int64_t kWidth = 128;
constexpr int32_t kTrueRows = 5;

// Three sites, and a thin matmul that is none. The first entry point has few rows, so only its norm is deferred.
class Sites : public testing::Test {
 protected:
  Sites() {
    const nn::Weights w(graph_, weights_);
    for (const int64_t rows : {8, 160}) {
      graph_.begin_entry(std::to_string(rows));
      const Value x = with_length(graph_.input("x", DType::f32, {1, rows, kWidth}), graph_.input("n", DType::i32, {1}));
      const Value first = nn::project(x, w / "in", kWidth);
      const Value h = nn::rms(first, 1e-6F);
      const Value gate = silu(nn::project(h, w / "gate", 2 * kWidth));
      const Value y = nn::project(gate * nn::project(h, w / "up", 2 * kWidth), w / "down", kWidth);
      graph_.output("first", first);
      graph_.output("y", nn::project(y, w / "thin", 8));
    }
    sites_ = find_sites(before_rounding(graph_));
  }

  // The padding is far beyond every range.
  static Inputs inputs(int64_t rows = 160, float last_true = 0.5F) {
    const Numbers numbers = numbers_of(uniform(1, {1, rows, kWidth}));
    std::vector<float> x(numbers.begin(), numbers.end());
    std::fill(x.begin() + kTrueRows * kWidth, x.end(), 1e6F);
    x[kTrueRows * kWidth - 1] = last_true;
    return {{"x", tensor_of(DType::f32, {1, rows, kWidth}, x)}, {"n", counts_of({kTrueRows})}};
  }

  [[nodiscard]] Outputs run(const PlanOptions& options, const Inputs& given = inputs()) const {
    return Runner(graph_, cpu::load, options).run(given, given.at("x").shape[1] == 8 ? 0 : 1);
  }

  [[nodiscard]] PlanOptions fp8() const { return {.precision = Precision::fp8, .sites = sites_}; }

  HostWeights weights_;
  Graph graph_;
  std::vector<Site> sites_;
};

TEST_F(Sites, AreMatmulsThatShareAnInput) {
  EXPECT_THAT(sites_, ElementsAre(Site{{"in.weight"}}, Site{{"gate.weight", "up.weight"}}, Site{{"down.weight"}}));
}

TEST(PlainSites, StayOnTheSideOfTheNormWhereOlderCalibrationsMeasuredThem) {
  for (const int64_t rows : {64, 65}) {
    HostWeights weights;
    Graph graph;
    const nn::Weights w(graph, weights);
    graph.begin_entry("test");
    const Value x = nn::project(graph.input("x", DType::f32, {1, rows, kWidth}), w / "in", kWidth);
    graph.output("y", nn::project(nn::rms(x, 1e-6F), w / "out", kWidth));
    EXPECT_TRUE(find_sites(before_rounding(graph)).back().before_norm);
    EXPECT_EQ(find_sites(before_rounding(graph, true)).back().before_norm, rows == 64);
  }
}

TEST_F(Sites, WithNothingChosenChangeNothing) { EXPECT_EQ(run(fp8()), run({.precision = Precision::fp8})); }

TEST_F(Sites, TakeTheirOwnPrecision) {
  for (Site& site : sites_) site.precision = Precision::bf16;
  EXPECT_EQ(run(fp8()), run({.precision = Precision::bf16}));
  EXPECT_NE(run(fp8()), run({.precision = Precision::fp8}));
}

TEST_F(Sites, StaticScalesRoundAsTheFormatSays) {
  constexpr float kRange = 0.75F;  // A quarter of the values are clipped.
  sites_[0] = {.weights = sites_[0].weights, .precision = Precision::fp8, .range = kRange};
  const Numbers x = numbers_of(inputs().at("x"));
  const Numbers w = weights_["in.weight"];
  const auto rounded = [](double value, double range) {
    return from_e4m3(to_e4m3(static_cast<float>(value) * (kE4m3Max / static_cast<float>(range)))) * range / kE4m3Max;
  };
  Numbers expected(160 * kWidth);
  for (int64_t at = 0; at < kTrueRows * kWidth; ++at) {
    const std::span row = std::span(w).subspan(at % kWidth * kWidth, kWidth);
    const double largest = std::abs(std::ranges::max(row, {}, [](double value) { return std::abs(value); }));
    for (int64_t k = 0; k < kWidth; ++k) {
      expected[at] += rounded(x[at / kWidth * kWidth + k], kRange) * rounded(row[k], largest);
    }
  }
  // A weight that lies on a tie may round either way. Dynamic scales would be off by 0.13.
  EXPECT_LT(error(run(fp8()).at("first"), expected), 0.01);
}

TEST_F(Sites, SaturateOnlyOnATrueRowsValue) {
  for (Site& site : sites_) site = {.weights = site.weights, .precision = Precision::fp8, .range = 100};
  sites_[0].range = 1;
  // The runner starts every output at -1.
  EXPECT_THAT(run(fp8(), inputs(160, 1)).at(kSaturated), Each(-1));
  EXPECT_THAT(run(fp8(), inputs(160, -1.1F)).at(kSaturated), ElementsAre(1, -1, -1));
  sites_[2].range = 0.01F;
  EXPECT_THAT(run(fp8()).at(kSaturated), ElementsAre(-1, -1, 1));
}

TEST_F(Sites, ARangeHoldsOnlyOnItsSideOfTheNorm) {
  sites_[1].range = 1e-3F;
  for (const bool before_norm : {false, true}) {
    sites_[1].before_norm = before_norm;
    EXPECT_EQ(run(fp8(), inputs(8)).at(kSaturated)[1] == 1, before_norm);
    EXPECT_EQ(run(fp8(), inputs(160)).at(kSaturated)[1] == 1, !before_norm);
  }
}

TEST_F(Sites, RangesAreEachRowsLargestMagnitude) {
  const Outputs outputs = run({.sites = sites_, .instrument = Instrument::ranges}, inputs(160, -3));
  EXPECT_EQ(outputs.size(), 2 + sites_.size());
  EXPECT_EQ(outputs.lower_bound(site_outputs(0))->second[kTrueRows - 1], 3);
  EXPECT_LT(error(outputs.at("y"), run({}, inputs(160, -3)).at("y")), 1e-6);
}

TEST_F(Sites, ASwitchRoundsItsSiteAlone) {
  const PlanOptions switched{.precision = Precision::bf16, .sites = sites_, .instrument = Instrument::switches};
  const Outputs exact = run({});
  for (size_t on = 0; on < sites_.size(); ++on) {
    std::vector<float> switches(sites_.size());
    Inputs given = inputs();
    given[kSwitches] = tensor_of(DType::f32, {3}, switches);
    EXPECT_LT(error(run(switched, given), exact), 1e-6);

    switches[on] = 1;
    given[kSwitches] = tensor_of(DType::f32, {3}, switches);
    for (size_t i = 0; i < sites_.size(); ++i) sites_[i].precision = i == on ? Precision::bf16 : Precision::fp32;
    EXPECT_LT(error(run(switched, given), run(fp8())), 1e-6);
    EXPECT_GT(error(run(switched, given), exact), 1e-4);
  }
}

TEST_F(Sites, AnOverrideTakesItsWeightsFromTheirSite) {
  sites_[1].range = 3;
  EXPECT_THAT(
      with_overrides(before_rounding(graph_), sites_, {{"[ud]*", Precision::int8}, {"d*", Precision::fp32}}),
      ElementsAre(sites_[0], Site{.weights = {"gate.weight"}, .range = 3}, Site{},
                  Site{.weights = {"up.weight"}, .precision = Precision::int8}, Site{.precision = Precision::int8},
                  Site{.weights = {"down.weight"}, .precision = Precision::fp32}));
  EXPECT_EQ(run({.overrides = {{"*", Precision::bf16}}}), run({.precision = Precision::bf16}));
  EXPECT_THAT([&] { compile(graph_, {.overrides = {{"thin.*", Precision::bf16}}}); }, FailsWith("'thin.*' matches"));
}

TEST_F(Sites, MustNameLargeMatmulsOnce) {
  sites_[0].weights = {"thin.weight"};
  EXPECT_THAT([&] { compile(graph_, fp8()); }, FailsWith("'thin.weight', which is the weight of no large matmul"));
  sites_[0].weights = {"up.weight"};
  EXPECT_THAT([&] { compile(graph_, fp8()); }, FailsWith("up.weight twice"));
}

}  // namespace
}  // namespace tachy::test
