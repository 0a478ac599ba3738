// Each layer against its textbook formula, in the checkpoint's own layout.
#include "nn/layers.h"

#include <gmock/gmock.h>

#include <complex>

#include "backends/cpu/cpu.h"
#include "core/error.h"
#include "nn/flow.h"
#include "nn/transformer/rotary.h"
#include "nn/transformer/siglip.h"
#include "support/reference.h"
#include "support/run.h"

namespace tachy::test {
namespace {

using testing::DoubleNear;
using testing::ElementsAre;
using testing::Pointwise;

using Rows = std::vector<Numbers>;

Rows rows_of(const Numbers& numbers, int64_t width) {
  Rows rows;
  for (auto row = numbers.begin(); row != numbers.end(); row += width) rows.emplace_back(row, row + width);
  return rows;
}

Numbers flat(const Rows& rows) {
  Numbers numbers;
  for (const Numbers& row : rows) numbers.insert(numbers.end(), row.begin(), row.end());
  return numbers;
}

double dot(const Numbers& a, const Numbers& b) { return std::inner_product(a.begin(), a.end(), b.begin(), 0.0); }

Rows plus(Rows a, const Rows& b) {
  for (size_t row = 0; row < a.size(); ++row) {
    std::ranges::transform(a[row], b[row % b.size()], a[row].begin(), std::plus());
  }
  return a;
}

class Layers : public testing::Test {
 protected:
  Layers() { graph_.begin_entry("test"); }

  Value input(const std::string& name, const HostTensor& contents) {
    inputs_[name] = contents;
    return graph_.input(name, contents.dtype, contents.shape);
  }

  Numbers result(Value y) {
    graph_.output("y", y);
    return Runner(graph_, cpu::load).run(inputs_).at("y");
  }

  Rows project(const Rows& x, const std::string& name) const {
    const Rows weights = rows_of(source_[name + ".weight"], std::ssize(x[0]));
    Rows y(x.size());
    for (size_t row = 0; row < x.size(); ++row) {
      for (const Numbers& weight : weights) y[row].push_back(dot(x[row], weight));
    }
    return y;
  }

  Rows linear(const Rows& x, const std::string& name) const {
    return plus(project(x, name), {source_[name + ".bias"]});
  }

  Rows layer_norm(Rows x, const std::string& name, double epsilon) const {
    const Numbers weight = source_[name + ".weight"];
    const auto width = static_cast<double>(weight.size());
    for (Numbers& row : x) {
      const double mean = std::accumulate(row.begin(), row.end(), 0.0) / width;
      const double deviation = std::sqrt(dot(row, row) / width - mean * mean + epsilon);
      for (size_t i = 0; i < row.size(); ++i) row[i] = (row[i] - mean) / deviation * weight[i];
    }
    return plus(x, {source_[name + ".bias"]});
  }

  // Each patch of images [n, height, width, 3], in the order of a convolution's weights: channel, row, column.
  static Rows patches(const HostTensor& images, int64_t side) {
    const Numbers pixels = numbers_of(images);
    const int64_t width = images.shape[2];
    Rows rows;
    for (int64_t top = 0; top < images.shape[0] * images.shape[1]; top += side) {
      for (int64_t left = 0; left < width; left += side) {
        Numbers& row = rows.emplace_back();
        for (int64_t i = 0; i < 3 * side * side; ++i) {
          row.push_back(pixels[((top + i / side % side) * width + left + i % side) * 3 + i / (side * side)]);
        }
      }
    }
    return rows;
  }

  Graph graph_;
  Inputs inputs_;
  HostWeights source_;
  nn::Weights w_{graph_, source_};
};

TEST_F(Layers, Linear) {
  const HostTensor x = uniform(1, {2, 3, 19});
  const Numbers y = result(nn::linear(input("x", x), w_ / "layers" / 3, 7));
  EXPECT_LE(error(y, flat(linear(rows_of(numbers_of(x), 19), "layers.3"))), 1e-6);
}

TEST_F(Layers, Rms) {
  const Value x = input("x", tensor_of(DType::f32, {2, 2}, {3, -4, 0, 0}));
  EXPECT_THAT(result(nn::rms(x, 3.5F)), Pointwise(DoubleNear(1e-7), {0.75, -1.0, 0.0, 0.0}));
}

// In float32, the variance as a difference of means would be wrong by a percent here.
TEST_F(Layers, LayerNormOfRowsFarFromZero) {
  const HostTensor x = uniform(1, {3, 37});
  const Numbers y = result(nn::layer_norm(input("x", x) + 256, w_ / "norm", 0.01F));
  EXPECT_LE(error(y, flat(layer_norm(rows_of(numbers_of(x), 37), "norm", 0.01))), 2e-4);
}

TEST_F(Layers, EmbedPatches) {
  const HostTensor images = uniform(1, {2, 6, 9, 3});
  const Value tokens = nn::embed_patches(input("images", images), w_ / "conv", 3, 5);
  EXPECT_EQ(tokens.shape(), Shape({2, 6, 5}));
  const Numbers y = result(tokens);
  EXPECT_LE(error(y, flat(linear(patches(images, 3), "conv"))), 1e-6);
}

// Turns column j of each head with column j + head_dim / 2, and lays the two side by side.
Numbers rotated(const Rows& rows, const std::vector<int>& positions, int64_t head_dim, double theta) {
  Numbers out;
  for (size_t row = 0; row < rows.size(); ++row) {
    for (const Numbers& head : rows_of(rows[row], head_dim)) {
      for (int64_t j = 0; j < head_dim / 2; ++j) {
        const double angle = positions[row] * std::pow(theta, -2.0 * j / head_dim);
        const std::complex<double> pair = std::complex(head[j], head[j + head_dim / 2]) * std::polar(1.0, angle);
        out.insert(out.end(), {pair.real(), pair.imag()});
      }
    }
  }
  return out;
}

TEST_F(Layers, RotaryCountsEachSequenceFromZero) {
  const HostTensor x = uniform(1, {2, 3, 11});
  const Numbers y = result(nn::Rotary(graph_, 3, 6, 100).project(input("x", x), w_ / "q", 2));
  EXPECT_LE(error(y, rotated(project(rows_of(numbers_of(x), 11), "q"), {0, 1, 2, 0, 1, 2}, 6, 100)), 1e-6);
}

TEST_F(Layers, RotaryAtGivenPositions) {
  const HostTensor x = uniform(1, {2, 2, 11});
  const nn::Rotary rotary =
      nn::Rotary(graph_, 20, 6, 100).at(input("positions", tensor_of(DType::i32, {2, 2}, {7, 8, 19, 0})));
  const Numbers y = result(rotary.project(input("x", x), w_ / "q", 3));
  EXPECT_LE(error(y, rotated(project(rows_of(numbers_of(x), 11), "q"), {7, 8, 19, 0}, 6, 100)), 1e-6);
}

// Among the rows of each image.
Rows attend(const Rows& queries, const Rows& keys, const Rows& values, size_t tokens, int64_t head_dim) {
  Rows out(queries.size());
  for (size_t row = 0; row < queries.size(); ++row) {
    for (size_t head = 0; head < queries[row].size() / head_dim; ++head) {
      const auto own = [&](const Numbers& all) { return rows_of(all, head_dim)[head]; };
      Numbers sum(head_dim);
      double total = 0;
      for (size_t key = row / tokens * tokens; key < (row / tokens + 1) * tokens; ++key) {
        const double weight = std::exp(dot(own(queries[row]), own(keys[key])) / std::sqrt(head_dim));
        for (int64_t i = 0; i < head_dim; ++i) sum[i] += weight * own(values[key])[i];
        total += weight;
      }
      for (const double x : sum) out[row].push_back(x / total);
    }
  }
  return out;
}

TEST_F(Layers, Siglip) {
  const nn::SiglipConfig config{
      .width = 24, .hidden = 50, .depth = 2, .heads = 3, .patch = 4, .epsilon = 0.125F, .activation = Fn::silu};
  const HostTensor images = uniform(1, {2, 8, 12, 3});
  const Numbers y = result(nn::siglip(input("images", images), w_, config));

  Rows x = plus(linear(patches(images, 4), "embeddings.patch_embedding"),
                rows_of(source_["embeddings.position_embedding.weight"], 24));
  for (const std::string layer : {"encoder.layers.0.", "encoder.layers.1."}) {
    const Rows h = layer_norm(x, layer + "layer_norm1", 0.125);
    const auto head = [&](const char* name) { return linear(h, layer + "self_attn." + name); };
    x = plus(x, linear(attend(head("q_proj"), head("k_proj"), head("v_proj"), 6, 8), layer + "self_attn.out_proj"));
    Rows hidden = linear(layer_norm(x, layer + "layer_norm2", 0.125), layer + "mlp.fc1");
    for (Numbers& row : hidden)
      std::ranges::transform(row, row.begin(), [](double u) { return u / (1 + std::exp(-u)); });
    x = plus(x, linear(hidden, layer + "mlp.fc2"));
  }
  EXPECT_LE(error(y, flat(layer_norm(x, "post_layernorm", 0.125))), 1e-6);
}

TEST_F(Layers, SiglipNeedsWholeHeads) {
  const Value images = input("images", uniform(1, {1, 4, 4, 3}));
  EXPECT_THROW(nn::siglip(images, w_, {.width = 24, .hidden = 8, .depth = 1, .heads = 5, .patch = 4}), Error);
}

// Periods of 1, 2 and 4 make a half, a quarter and an eighth of a turn.
TEST_F(Layers, SinusoidalEmbedding) {
  const double root = std::sqrt(0.5);
  EXPECT_THAT(result(nn::sinusoidal_embedding(graph_, 0.5F, 6, 1, 4)),
              Pointwise(DoubleNear(1e-7), {0.0, 1.0, root, -1.0, 0.0, root}));
}

TEST_F(Layers, EulerStepsFromOneToZero) {
  std::vector<float> times;
  const Value sample = nn::euler(input("noise", tensor_of(DType::f32, {1}, {256})), 4, [&](Value x, float time) {
    times.push_back(time);
    return x;
  });
  EXPECT_THAT(times, ElementsAre(1, 0.75, 0.5, 0.25));
  EXPECT_THAT(result(sample), ElementsAre(81));
}

TEST_F(Layers, ACachedStepAdvancesByTheLastVelocity) {
  const nn::Velocity velocity = nn::only_at_steps({2}, [](Value x, float /*time*/) { return x; });
  // 256 - 64 - 64, then 128 - 32 - 32.
  EXPECT_THAT(result(nn::euler(input("noise", tensor_of(DType::f32, {1}, {256})), 4, velocity)), ElementsAre(64));
}

Numbers random_weight(uint32_t seed, const std::string& name) {
  Graph graph;
  graph.begin_entry("test");
  graph.output("w", nn::RandomWeights(seed).load(graph, name, {100, 300}));
  return Runner(graph, cpu::load).run({}).at("w");
}

TEST(RandomWeights, FollowFromSeedAndNameAndKeepVariance) {
  const Numbers w = random_weight(1, "ab");
  EXPECT_TRUE(w == random_weight(1, "ab"));
  EXPECT_NEAR(dot(w, w) / 100, 1, 0.03);
  EXPECT_NEAR(dot(w, random_weight(2, "ab")) / 100, 0, 0.03);
  EXPECT_NEAR(dot(w, random_weight(1, "ba")) / 100, 0, 0.03);
}

}  // namespace
}  // namespace tachy::test
