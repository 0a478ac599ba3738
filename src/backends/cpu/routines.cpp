// Each routine as plainly as `graph/routines.h` defines it; none takes much of a request's time.
#include <algorithm>
#include <cmath>
#include <cstring>
#include <numeric>

#include "backends/cpu/steps.h"
#include "graph/routines.h"

namespace tachy::cpu {
namespace {

template <class T>
std::span<T> result_row(const RoutineCall& call, const Memory& memory, int64_t row) {
  const int64_t columns = call.result.shape.back();
  return {reinterpret_cast<T*>(memory.place(call.result, row * columns)), static_cast<size_t>(columns)};
}

// The columns from the largest element on. The order is total, so NaN has a place in it.
std::vector<int32_t> falling(std::span<const float> x, std::vector<int32_t> columns) {
  std::ranges::stable_sort(columns, [&](int32_t a, int32_t b) { return std::is_gt(std::weak_order(x[a], x[b])); });
  return columns;
}

void top_k(std::span<const float> x, std::span<int32_t> out) {
  std::vector<int32_t> columns(x.size());
  std::iota(columns.begin(), columns.end(), 0);
  std::copy_n(falling(x, columns).begin(), out.size(), out.begin());
}

void group(const RoutineCall& call, int64_t true_rows, const Memory& memory) {
  const View& choices = call.operands[0];
  const int64_t each = choices.shape.back();
  const GroupLayout layout{element_count(choices.shape), call.sizes.groups, call.sizes.tile};
  std::vector<std::vector<int32_t>> members(layout.count);
  for (int32_t choice = 0; choice < true_rows * each; ++choice) {
    const int32_t chosen = memory.row<int32_t>(choices, choice / each)[choice % each];
    members[std::clamp<int64_t>(chosen, 0, layout.count - 1)].push_back(choice);
  }
  const std::span out = result_row<int32_t>(call, memory, 0);
  std::ranges::fill(out.first(layout.groups), 0);
  std::ranges::fill(out.subspan(layout.groups), -1);
  int32_t& row = out[0];
  for (int32_t index = 0; index < layout.count; ++index) {
    for (const int32_t choice : members[index]) {
      out[layout.slots + choice] = row;
      out[layout.sources + row] = static_cast<int32_t>(choice / each);
      out[layout.groups + row++] = index;
    }
    row = static_cast<int32_t>(round_up(row, layout.tile));
  }
}

void hadamard(std::span<const float> x, size_t head_dim, std::span<float> out) {
  std::ranges::copy(x, out.begin());
  for (size_t gap = 1; gap < head_dim; gap *= 2) {
    for (size_t i = 0; i < out.size(); ++i) {
      if ((i & gap) == 0) std::tie(out[i], out[i + gap]) = std::pair(out[i] + out[i + gap], out[i] - out[i + gap]);
    }
  }
  for (float& element : out) element /= std::sqrt(static_cast<float>(head_dim));
}

// Eight codes make whole bytes.
void encode(std::span<const float> x, int64_t head_dim, std::span<const float> codebook, std::byte* out) {
  const int bits = code_bits(std::ssize(codebook));
  for (; !x.empty(); x = x.subspan(head_dim)) {
    double squares = 0;  // So that the order of the sum does not show.
    for (const double element : x.first(head_dim)) squares += element * element;
    const auto length = static_cast<float>(std::sqrt(squares));
    std::memcpy(std::exchange(out, out + sizeof length), &length, sizeof length);
    for (int64_t first = 0; first < head_dim; first += 8) {
      uint32_t codes = 0;
      for (int i = 0; i < 8; ++i) {
        const float unit = x[first + i] / std::max(length, 1e-6F);
        for (size_t j = 1; j < codebook.size(); ++j) {
          if ((codebook[j - 1] + codebook[j]) / 2 < unit) codes += 1U << (i * bits);
        }
      }
      std::memcpy(std::exchange(out, out + bits), &codes, bits);
    }
  }
}

// The column whose logit is largest once Gumbel noise is added is a fair draw, and needs no order among the columns.
int32_t sample(std::span<const float> logits, std::span<const float> settings, uint32_t seed) {
  const auto [temperature, most, share] = std::tuple(settings[0], static_cast<size_t>(settings[1]), settings[2]);
  const auto best = std::ranges::max_element(logits);
  if (!std::isfinite(*best) || std::ranges::any_of(logits, [](float x) { return std::isnan(x); })) return -1;
  if (temperature == 0) return static_cast<int32_t>(best - logits.begin());

  const auto gap = [&](int32_t column) { return (*best - logits[column]) / temperature; };
  std::vector<int32_t> kept;
  for (int32_t column = 0; column < std::ssize(logits); ++column) {
    if (gap(column) < kSampledRange) kept.push_back(column);
  }
  kept = falling(logits, std::move(kept));
  const auto keep_up_to = [&](int32_t last) {
    std::erase_if(kept, [&](int32_t c) { return logits[c] < logits[last]; });
  };
  if (most > 0 && most < kept.size()) keep_up_to(kept[most - 1]);
  std::vector<double> masses(kept.size());
  std::transform_inclusive_scan(kept.begin(), kept.end(), masses.begin(), std::plus(),
                                [&](int32_t column) { return std::exp(-double{gap(column)}); });
  if (share < 1) keep_up_to(kept[std::ranges::lower_bound(masses, share * masses.back()) - masses.begin()]);
  return std::ranges::max(kept, {}, [&](int32_t column) {
    const float uniform = (static_cast<float>(random_bits(seed, column)) + 0.5F) * 0x1p-32F;
    return -gap(column) - std::log(-std::log1p(-uniform));
  });
}

}  // namespace

void decode(const std::byte* coded, std::span<const float> codebook, int64_t head_dim, std::span<float> out) {
  const int bits = code_bits(std::ssize(codebook));
  float length = 0;
  for (int64_t first = 0; first < std::ssize(out); first += 8) {
    if (first % head_dim == 0) std::memcpy(&length, std::exchange(coded, coded + sizeof length), sizeof length);
    uint32_t codes = 0;
    std::memcpy(&codes, std::exchange(coded, coded + bits), bits);
    for (int i = 0; i < 8; ++i) out[first + i] = length * codebook[(codes >> (i * bits)) % codebook.size()];
  }
}

void run(const RoutineCall& call, const std::optional<Length>& length, const Memory& memory) {
  const TrueRows rows(call.operands[0].shape, length, memory);
  if (call.routine == Routine::group) return group(call, rows.size(), memory);
  for (int64_t i = 0; i < rows.size(); ++i) {
    const std::span x = memory.row<float>(call.operands[0], rows[i]);
    if (call.routine == Routine::top_k) {
      top_k(x, result_row<int32_t>(call, memory, rows[i]));
    } else if (call.routine == Routine::hadamard) {
      hadamard(x, call.sizes.head_dim, result_row<float>(call, memory, rows[i]));
    } else if (call.routine == Routine::encode) {
      encode(x, call.sizes.head_dim, memory.row<float>(call.operands[1]),
             result_row<std::byte>(call, memory, rows[i]).data());
    } else {
      result_row<int32_t>(call, memory, 0)[0] =
          sample(x, memory.row<float>(call.operands[1]), memory.row<uint32_t>(call.operands[2])[0]);
    }
  }
}

}  // namespace tachy::cpu
