// Random graphs: transformer blocks, which the passes are written for, mixed with whatever else the op set allows.
// Values stay near one and no op amplifies an error much, so one tolerance fits every graph.
#pragma once

#include <fmt/core.h>

#include <algorithm>
#include <cmath>
#include <initializer_list>
#include <optional>
#include <random>
#include <string>
#include <vector>

#include "graph/ops.h"
#include "nn/layers.h"
#include "nn/transformer/rotary.h"
#include "support/tensors.h"

namespace tachy::test {

struct RandomGraph {
  Graph graph;
  std::vector<Inputs> inputs;  // For each entry point. Their padding rows hold NaN.
};

// Whether the result is all of the last value, or a few of its rows.
enum class Ending : uint8_t { whole, sliced };

// Writes one entry point. No expression draws twice, as compilers differ in the order in which they would.
class RandomEntry {
 public:
  RandomEntry(Graph& graph, nn::WeightSource& weights, uint32_t seed)
      : graph_(graph), weights_(graph, weights), random_(seed) {}

  Inputs build(bool few_rows, Ending ending) {
    graph_.begin_entry(few_rows ? "few" : "many");
    batch_ = one_of({1, 1, 2, 3});
    const int64_t rows = few_rows ? one_of({1, 3, 10, 17}) : ceil_div(one_of({65, 70, 96, 130}), batch_);
    Value x = sequences(rows, any_width());
    for (int64_t steps = 3 + below(6); steps > 0; --steps) {
      x = step(keep(x));
    }
    if (ending == Ending::sliced && !x.node().length) {
      const int64_t first = below(x.dim(1));
      x = slice(x, 1, first, first + 1 + below(ceil_div(x.dim(1) - first, 2)));
    }
    graph_.output("y", x);
    return inputs_;
  }

 private:
  int64_t below(int64_t bound) { return static_cast<int64_t>(random_() % bound); }
  bool chance(int64_t one_in) { return below(one_in) == 0; }
  int64_t one_of(std::initializer_list<int64_t> choices) { return choices.begin()[below(std::ssize(choices))]; }
  int64_t any_width() { return one_of({33, 70, 80, 96, 128, 128, 160, 192, 256}); }
  std::string name(std::string_view kind) { return fmt::format("{}{}", kind, names_++); }

  // Entry points share a weight when they ask for it at the same point and with the same sizes.
  nn::Weights weights(int64_t rows, int64_t columns) {
    return weights_ / fmt::format("{}x{}", rows, columns) / names_++;
  }
  Value row(int64_t width) { return weights(1, width).bias(width); }

  Value input(const HostTensor& contents) {
    const std::string key = name("in");
    inputs_[key] = contents;
    return graph_.input(key, contents.dtype, contents.shape);
  }

  Value noise(const Shape& shape) { return input(uniform(random_(), shape)); }

  std::vector<int32_t> counts(int64_t least, int64_t most) {
    std::vector<int32_t> counts(batch_);
    for (int32_t& count : counts) count = static_cast<int32_t>(least + below(most - least + 1));
    return counts;
  }

  Value sequences(int64_t rows, int64_t width) {
    const DType dtype = chance(4) ? DType::bf16 : DType::f32;
    const HostTensor contents = uniform(random_(), {batch_, rows, width}, dtype);
    if (chance(2)) return input(contents);
    const int64_t base = below(rows);
    const std::vector<int32_t> true_counts = counts(base == 0 ? 1 : 0, rows - base);
    const Value x = input(padded(contents, true_counts, base));
    return with_length(x, input(counts_of(true_counts)), base);
  }

  // Lets a later step, or the caller, read a value that fusion would otherwise leave in registers.
  Value keep(Value x) {
    if (x.rank() == 3) history_.push_back(x);
    if (chance(12)) graph_.output(name("tap"), x);
    return x;
  }

  Value linear(Value x, int64_t width) {
    const nn::Weights w = weights(width, x.dim(-1));
    return keep(chance(2) ? nn::project(x, w, width) : nn::linear(x, w, width));
  }

  // Some value from before with x's rows, perhaps x itself.
  Value earlier(Value x) {
    const Value other = history_[below(std::ssize(history_))];
    return other.dim(1) == x.dim(1) && other.node().length == x.node().length ? other : x;
  }

  Value norm(Value x) {
    constexpr float kEpsilon = 0.01F;
    const int64_t width = x.dim(-1);
    switch (below(5)) {
      case 0: return nn::layer_norm(x, weights(1, width), kEpsilon);
      case 1: return nn::rms(x, kEpsilon);
      case 2: return nn::rms(x, kEpsilon) * (row(width) + 1);
      case 3: {  // Each row chooses among three modulations; all sequences choose alike.
        const Value table = weights(3, width).weight({3, 2 * width});
        const Value rows = input(uniform(names_, {x.dim(1)}, DType::i32, 4));
        const Value scaled = nn::rms(x, kEpsilon) * choose(slice(table, 1, 0, width) + 1, rows);
        return scaled + choose(slice(table, 1, width, 2 * width), rows);
      }
      default:  // Adaptive, on a constant condition.
        const Value modulation = linear(silu(reshape(row(40), {1, 40})), 2 * width);
        const Value scaled = nn::rms(x, kEpsilon) * (slice(modulation, 1, 0, width) + 1);
        return scaled + slice(modulation, 1, width, 2 * width);
    }
  }

  Value add_branch(Value x, Value branch) {
    const Value out = linear(branch, x.dim(-1));
    return x + (chance(2) ? out * row(x.dim(-1)) : out);
  }

  Value feed_forward(Value x) {
    const Value h = keep(norm(x));
    const int64_t hidden = any_width();
    const Value gate = linear(h, hidden);
    const Value active = keep(chance(2) ? gelu_tanh(gate) : silu(gate));
    return add_branch(x, chance(3) ? active : active * linear(h, hidden));
  }

  Value attend(Value x) {
    const int64_t head_dim = one_of({6, 32, 64, 72});
    const int64_t kv_heads = one_of({1, 1, 2});
    const int64_t heads = kv_heads * one_of({1, 2, 3});
    const Value h = keep(norm(x));
    const std::optional<nn::Rotary> rotary =
        chance(2) ? std::optional(nn::Rotary(graph_, x.dim(1), head_dim, 100)) : std::nullopt;
    const auto project = [&](int64_t count) {
      return rotary ? rotary->project(h, weights(count * head_dim, x.dim(-1)), count) : linear(h, count * head_dim);
    };
    const Value queries = project(heads);
    std::vector<KeyValues> segments{{project(kv_heads), linear(h, kv_heads * head_dim)}};
    if (chance(2)) {
      const Value context = sequences(one_of({1, 9, 75}), 2 * kv_heads * head_dim);
      const int64_t half = context.dim(2) / 2;
      segments.insert(segments.begin(), {slice(context, 2, 0, half), slice(context, 2, half, 2 * half)});
    }
    return add_branch(x, keep(attention(queries, segments, head_dim)));
  }

  // Projections of one value that meet again in any order.
  Value siblings(Value x) {
    const int64_t width = any_width();
    std::vector<Value> parts;
    for (int64_t count = 2 + below(3); count > 0; --count) parts.push_back(linear(x, width));
    std::ranges::rotate(parts, parts.begin() + below(std::ssize(parts)));
    Value y = silu(parts[0]);
    for (size_t i = 1; i < parts.size(); ++i) y = (chance(2) ? y + parts[i] : parts[i] - y) * 0.7F;
    return chance(2) ? y : y * 0.7F + linear(x, width);
  }

  Value pointwise(Value x) {
    const int64_t width = x.dim(-1);
    const Value other = earlier(x);
    switch (below(9)) {
      case 0: return other.dim(-1) == width ? (x - silu(other)) * 0.9F : x * (row(width) + 1);
      case 1: return x / (maximum(x * x, 0.5F) + 0.25F);
      case 2: return width % 2 == 0 ? turn_pairs(x, sin(x)) * 0.5F + x : gelu_tanh(x) + 0.3F;
      case 3: return width % 8 == 0 ? x + tile(slice(other, 2, 1, 5), width) * 0.5F : x + slice(other, 2, 0, 1);
      case 4: return x + noise({batch_, 1, width});
      case 5: return x * (noise({x.dim(1), 1}) + 1.5F) * 0.6F;
      case 6: return x + random(input(counts_of({static_cast<int32_t>(below(1000))})), x.shape());
      case 7: return x + cast(noise({width}), chance(2) ? DType::bf16 : DType::e4m3);
      default:
        const Value indices = input(uniform(random_(), {batch_, x.dim(1)}, DType::i32, 12));
        return x + (width % 64 == 0 ? choose : gather)(weights(9, width).weight({9, width}), indices);
    }
  }

  Value by_span(Value x) {
    const int64_t width = x.dim(-1);
    const int64_t span = std::min(one_of({2, 7, 32, 64, 64, 128, 1000}), width);
    const auto mean = [&](Reduction reduction, Value v) { return reduce(reduction, v, span) * (1.0F / span); };
    Value factor =
        chance(2) ? rsqrt(mean(Reduction::sum_squares, x) + 0.5F) : 2.0F / (reduce(Reduction::max_abs, x, span) + 1);
    if (chance(3)) factor = factor * (row(factor.dim(-1)) + 1);
    if (chance(3)) factor = factor + silu(mean(Reduction::sum, x)) * 0.25F;
    if (chance(4)) graph_.output(name("factor"), factor);
    if (chance(4)) x = x * rsqrt(reduce(Reduction::max_abs, factor) + 0.5F);
    return x * repeat(factor, span, width);
  }

  Value rearrange(Value x) {
    const int64_t width = x.dim(-1);
    if (width > 64 && chance(2)) {
      const int64_t begin = one_of({0, 1, 16});
      return slice(x, 2, begin, width - one_of({0, 3, 16}));
    }
    if (x.node().length || chance(3)) {
      const Value other = earlier(x);
      const Value left = cast(slice(other, 2, 0, std::min<int64_t>(other.dim(-1), 48)), DType::f32);
      return concat({left, chance(2) ? silu(x) : cast(x, DType::f32)}, 2);
    }
    switch (below(4)) {
      case 0: return concat({cast(x, DType::f32), sequences(one_of({1, 5}), width) * 1.5F}, 1);
      case 1: return slice(x, 1, below(ceil_div(x.dim(1), 4)), x.dim(1));
      case 2: return permute(gelu_tanh(permute(x, {2, 0, 1})) + 0.2F, {1, 2, 0});
      default: return reshape(permute(x, {1, 0, 2}), x.shape());
    }
  }

  // Through a cache, which may be too short for the last rows.
  Value remember(Value x) {
    const Shape shape{batch_, x.dim(1) + 1, x.dim(2)};
    const Value state = graph_.state(name(fmt::format("cache {} ", to_string(shape))), DType::f32, shape);
    const Value cache = write(state, silu(x), input(counts_of(counts(0, 2))));
    return x + slice(cache, 1, 1, shape[1]) * 0.5F;
  }

  // A matmul whose weights arrive with the request.
  Value mix(Value x) {
    const int64_t width = any_width();
    const Value w = noise({x.dim(-1), width}) * std::sqrt(3.0F / static_cast<float>(x.dim(-1)));
    return matmul(x, permute(w, {1, 0}));
  }

  Value step(Value x) {
    switch (below(16)) {
      case 0:
      case 1: return attend(x);
      case 2:
      case 3:
      case 4: return feed_forward(x);
      case 5: return siblings(x);
      case 6: return linear(x, any_width());
      case 7: return add_branch(x, earlier(x));
      case 8:
      case 9: return pointwise(x);
      case 10: return by_span(x);
      case 11:
      case 12: return rearrange(x);
      case 13: return chance(2) ? remember(x) : mix(x);
      default: step(x); return x;  // Nothing reads it.
    }
  }

  Graph& graph_;
  nn::Weights weights_;
  std::mt19937 random_;
  int64_t batch_ = 1;
  int64_t names_ = 0;
  Inputs inputs_;
  std::vector<Value> history_;
};

// Its entry points have few rows or many; or there is one of each, sharing weights.
inline RandomGraph random_graph(uint32_t seed, Ending ending = Ending::whole) {
  RandomGraph result;
  HostWeights weights;
  const uint32_t kind = random_bits(seed, 1) % 5;
  if (kind != 0) result.inputs.push_back(RandomEntry(result.graph, weights, seed).build(true, ending));
  if (kind <= 1) result.inputs.push_back(RandomEntry(result.graph, weights, seed).build(false, ending));
  return result;
}

}  // namespace tachy::test
