// Each thread multiplies a tile of the result and runs the epilogue on it while it is still in cache.
#include <omp.h>

#include <algorithm>
#include <vector>

#include "backends/cpu/gemm.h"
#include "backends/cpu/interpreter.h"
#include "backends/cpu/steps.h"
#include "backends/cpu/vectors.h"
#include "quant/formats.h"

namespace tachy::cpu {
namespace {

// Wide enough that fetching x costs little, narrow enough that the accumulators stay in cache.
constexpr int64_t kTileColumns = 288;

struct ColumnTile {
  const Matmul::Part* part;
  int64_t first;
  int64_t width;  // The last tile of a part may have fewer columns.
};

// Every thread gets as many tiles as the others, if the spans allow it.
std::vector<ColumnTile> column_tiles(const Matmul& matmul) {
  std::vector<ColumnTile> tiles;
  for (const Matmul::Part& part : matmul.parts) {
    const int64_t columns = part.epilogue.domain.back();
    const int64_t count = round_up(ceil_div(columns, kTileColumns), omp_get_max_threads());
    const int64_t width = piece_width(part.epilogue, round_up(ceil_div(columns, count), kWholeStrips));
    for (int64_t first = 0; first < columns; first += width) tiles.push_back({&part, first, width});
  }
  return tiles;
}

// Columns of one of x's rows, times their scales.
void read_row(const Matmul& matmul, const Memory& memory, int64_t row, int64_t first, int64_t count, float* out) {
  widen(matmul.x.dtype, memory.contents(matmul.x, row * matmul.x.strides[0] + first), count, out);
  if (!matmul.x_scales) return;
  const View& scales = *matmul.x_scales;
  for (int64_t column = first; column < first + count;) {
    const int64_t block = column / matmul.block;
    const float scale =
        load_element(scales.dtype, memory.contents(scales), row * scales.strides[0] + block * scales.strides[1]);
    const int64_t end = std::min((block + 1) * matmul.block, first + count);
    for (; column < end; ++column) out[column - first] *= scale;
  }
}

// The same of a convolution, whose row is its taps' side by side.
void read_taps(const Matmul& matmul, const Memory& memory, int64_t row, int64_t first, int64_t count, float* out) {
  const int64_t channels = matmul.x.shape[1];
  for (const int64_t end = first + count; first < end; first += count, out += count) {
    count = std::min(channels - first % channels, end - first);
    const int64_t source = row + matmul.taps[first / channels];
    if (source >= 0 && source < matmul.x.shape[0]) {
      read_row(matmul, memory, source, first % channels, count, out);
    } else {
      std::fill_n(out, count, 0.0F);
    }
  }
}

// True rows that take the same weights, which lie `shift` rows down.
struct Run {
  int64_t begin = 0;
  int64_t end = 0;
  int64_t shift = 0;
};

std::vector<Run> runs_of(const Matmul& matmul, const TrueRows& rows, const Memory& memory) {
  if (rows.size() == 0) return {};
  if (!matmul.routing) return {{0, rows.size()}};
  const auto* groups = reinterpret_cast<const int32_t*>(memory.contents(matmul.routing->groups));
  std::vector<Run> runs;
  for (int64_t row = 0; row < rows.size(); ++row) {
    const int32_t group = groups[rows[row]];
    if (group < 0) continue;
    if (row == 0 || group != groups[rows[row - 1]]) runs.push_back({row, row, group * matmul.routing->stride});
    ++runs.back().end;
  }
  return runs;
}

// So many rows of the weights' swizzled scales, as a dense matrix.
std::vector<std::byte> unswizzle(const Matmul& matmul, const Memory& memory, int64_t first, int64_t rows) {
  const int64_t blocks = matmul.w.shape[1] / matmul.block;
  const std::byte* tiles = memory.contents(matmul.w_scales.value());
  std::vector<std::byte> dense;
  for (int64_t row = first; row < first + rows; ++row) {
    const std::byte* start = tiles + row / 128 * 128 * round_up(blocks, 4) + row % 32 * 16 + row % 128 / 32 * 4;
    for (int64_t block = 0; block < blocks; ++block) dense.push_back(start[block / 4 * 512 + block % 4]);
  }
  return dense;
}

// `x` holds `rows[top]` and those after it.
void run_tile(const PackedRows& x, const TrueRows& rows, int64_t top, int64_t shift, const Matmul& matmul,
              const ColumnTile& tile, const Memory& memory) {
  const Matmul::Part& part = *tile.part;
  const int64_t columns = std::min(tile.width, part.epilogue.domain.back() - tile.first);
  std::vector<float> products(part.first_rows.size() * x.rows() * columns);
  std::vector<const float*> results;
  for (const int64_t first_row : part.first_rows) {
    float* product = &products[results.size() * x.rows() * columns];
    const auto rows_of = [&](const View& view) {
      return Matrix{memory.contents(view, (shift + first_row + tile.first) * view.strides[0]), view.dtype, columns,
                    view.strides[0]};
    };
    Weights weights{rows_of(matmul.w), {}, matmul.w_scales ? matmul.block : 0};
    std::vector<std::byte> unswizzled;
    if (matmul.w_scales && matmul.x_scales) {
      unswizzled = unswizzle(matmul, memory, first_row + tile.first, columns);
      weights.scales = {unswizzled.data(), matmul.w_scales->dtype, columns, std::ssize(unswizzled) / columns};
    } else if (matmul.w_scales) {
      weights.scales = rows_of(*matmul.w_scales);
    }
    multiply(x, weights, product);
    results.push_back(product);
  }
  Interpreter epilogue(part.epilogue, memory, tile.width);
  for (int64_t row = 0; row < x.rows(); ++row) {
    epilogue.run(rows[top + row], tile.first, results);
    for (const float*& result : results) result += columns;
  }
}

}  // namespace

void run(const Matmul& matmul, const std::optional<Length>& length, const Memory& memory) {
  const TrueRows rows(matmul.parts.front().epilogue.domain, length, memory);
  const std::vector<ColumnTile> tiles = column_tiles(matmul);
  const auto read = matmul.taps.empty() ? read_row : read_taps;
  for (const Run& run : runs_of(matmul, rows, memory)) {
    const int64_t passes = ceil_div(run.end - run.begin, PackedRows::kMaxRows);
    const int64_t height = round_up(ceil_div(run.end - run.begin, passes), 2 * PackedRows::kPanel);
    for (int64_t top = run.begin; top < run.end; top += height) {
      const PackedRows x(std::min(height, run.end - top), matmul.w.shape[1],
                         [&](int64_t row, int64_t first, int64_t count, float* out) {
                           read(matmul, memory, rows[top + row], first, count, out);
                         });
#pragma omp parallel for schedule(dynamic) if (height * element_count(matmul.w.shape) >= kParallelProducts)
      for (const ColumnTile& tile : tiles) run_tile(x, rows, top, run.shift, matmul, tile, memory);
    }
  }
}

}  // namespace tachy::cpu
