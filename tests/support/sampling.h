// What `sample` must do on any back end.
#pragma once

#include <gtest/gtest.h>

#include "graph/routines.h"
#include "io/json.h"
#include "support/files.h"
#include "support/run.h"

namespace tachy::test {

class Sampler {
 public:
  Sampler(int64_t columns, const Loader& load) : graph_(write(columns)), runner_(graph_, load) {}

  int64_t operator()(const std::vector<float>& logits, const std::vector<float>& settings, int32_t seed) const {
    const Inputs inputs{{"logits", tensor_of(DType::f32, {1, std::ssize(logits)}, logits)},
                        {"settings", tensor_of(DType::f32, {3}, settings)},
                        {"seed", counts_of({seed})}};
    return std::llround(runner_.run(inputs).at("column").front());
  }

 private:
  static Graph write(int64_t columns) {
    Graph graph;
    graph.begin_entry("draw");
    const Value logits = graph.input("logits", DType::f32, {1, columns});
    const Value settings = graph.input("settings", DType::f32, {3});
    graph.output("column", sample(logits, settings, graph.input("seed", DType::i32, {1})));
    return graph;
  }

  Graph graph_;
  Runner runner_;
};

inline void expect_transformers_probabilities(const Loader& load) {
  constexpr int kDraws = 4000;
  const auto floats = [](const io::Json& list) {
    std::vector<float> numbers;
    for (const io::Json& item : list.items()) numbers.push_back(static_cast<float>(item.number()));
    return numbers;
  };
  const io::Json fixture = io::Json::read(repository() / "tests/fixtures/decoder/sampling.json");
  const std::vector<float> logits = floats(fixture["logits"]);
  const Sampler draw(std::ssize(logits), load);
  for (const io::Json& each : fixture["cases"].items()) {
    std::vector<int> counts(logits.size());
    const std::vector<float> settings = floats(each["settings"]);
    for (int seed = 0; seed < kDraws; ++seed) ++counts.at(draw(logits, settings, seed));
    const std::vector<float> shares = floats(each["probabilities"]);
    for (size_t i = 0; i < shares.size(); ++i) {
      const double expected = double{shares[i]} * kDraws;
      EXPECT_NEAR(counts[i], expected, 4 * std::sqrt(expected * (1 - shares[i])))
          << "column " << i << " with " << testing::PrintToString(settings);
    }
  }
}

inline void expect_sampling_at_the_edges(const Loader& load) {
  const Sampler draw(4, load);
  EXPECT_EQ(draw({1, 3, 3, 2}, {0, 0, 1}, 0), 1);
  EXPECT_EQ(draw({1, 3, 4, 2}, {1e-40F, 0, 1}, 0), 2);
  EXPECT_EQ(draw({-INFINITY, -INFINITY, -5, -INFINITY}, {100, 3, 0.5F}, 0), 2);
  EXPECT_EQ(draw({1, kNan, 3, 2}, {0, 0, 1}, 0), -1);
  EXPECT_EQ(draw({1, INFINITY, 3, 2}, {1, 0, 1}, 0), -1);
  EXPECT_EQ(draw(std::vector(4, -INFINITY), {1, 0, 1}, 0), -1);
}

}  // namespace tachy::test
