// What the matmul families ask about a step.
#pragma once

#include <algorithm>

#include "backends/cuda/families/family.h"
#include "backends/cuda/families/kernel_writer.h"
#include "backends/cuda/families/program_source.h"
#include "plan/epilogue.h"

namespace tachy::cuda {

struct MatmulTask : Task {
  const Matmul& matmul = std::get<Matmul>(step.work);
  // Routed rows that each have their own weights are so many products of one row.
  bool is_alone = matmul.routing && matmul.routing->tile == 1;
  int64_t products = is_alone ? matmul.x.shape[0] : 1;
  int64_t rows = matmul.x.shape[0] / products;
  bool convolves = !matmul.taps.empty();
  int64_t taps = convolves ? std::ssize(matmul.taps) : 1;
  int64_t k = matmul.x.shape[1];  // Of one tap.
  int64_t k_bytes = k * size_of(matmul.x.dtype);
  int64_t block = matmul.x_scales ? matmul.block : 0;
  bool is_packed = matmul.w_scales.has_value();  // Then x is bf16, and kernels expand the weights to match.
  bool is_integer = matmul.x.dtype == DType::i8;
  int results = static_cast<int>(matmul.parts.front().first_rows.size());

  [[nodiscard]] const Shape& domain() const { return matmul.parts.front().epilogue.domain; }

  // Whether x's rows, and w's, are aligned pieces of so many values.
  [[nodiscard]] bool comes_in(int64_t piece) const {
    const auto aligned = [&](const View& view) { return view.offset % piece == 0 && view.strides[0] % piece == 0; };
    return k % piece == 0 && aligned(matmul.x) && aligned(matmul.w);
  }

  // Whether w, and each result's rows in it, are aligned pieces of so many rows.
  [[nodiscard]] bool weights_come_in(int64_t piece) const {
    const auto aligned = [&](int64_t row) { return row % piece == 0; };
    return aligned(matmul.w.shape[0]) && (!matmul.routing || aligned(matmul.routing->stride)) &&
           std::ranges::all_of(matmul.parts,
                               [&](const Matmul::Part& part) { return std::ranges::all_of(part.first_rows, aligned); });
  }

  // Tensor cores take two operands of one narrow type, in aligned pieces of 16 bytes.
  [[nodiscard]] bool suits_tensor_cores() const {
    constexpr int64_t kLongestIntegerK = 1 << 17;  // With more, an accumulator could overflow.
    if (is_packed) return matmul.x.dtype == DType::bf16 && comes_in(16);
    return matmul.x.dtype != DType::f32 && matmul.x.dtype == matmul.w.dtype && comes_in(16 / size_of(matmul.x.dtype)) &&
           (block == 0 || (size_of(matmul.x.dtype) == 1 && block % 32 == 0)) && (!is_integer || k <= kLongestIntegerK);
  }

  // Whether so many neighbouring rows always have the same weights, or else can be cut down to one.
  [[nodiscard]] bool suits_tiles_of(int64_t height) const {
    return !matmul.routing || is_alone || matmul.routing->tile % height == 0;
  }
  [[nodiscard]] int64_t row_tiles(int64_t height) const { return ceil_div(rows, height) * products; }

  // Whether fragments of so many columns hold whole spans, and whole blocks of a rotation.
  [[nodiscard]] bool suits_fragments_of(int64_t columns) const {
    return std::ranges::all_of(matmul.parts, [&](const Matmul::Part& part) {
      const Program& program = part.epilogue;
      if (rotates(program) && columns % kRotatedColumns != 0 && columns < program.domain.back()) return false;
      return program.span == 0 || program.span == columns || std::min(program.span, columns) >= program.domain.back();
    });
  }

  [[nodiscard]] int64_t column_tiles(int64_t outputs) const {
    int64_t tiles = 0;
    for (const Matmul::Part& part : matmul.parts) tiles += ceil_div(part.epilogue.domain.back(), outputs);
    return tiles;
  }

  // The most of each kind that any epilogue has.
  [[nodiscard]] Operands epilogue_operands() const {
    Operands most;
    for (const Matmul::Part& part : matmul.parts) {
      const Operands own = count_operands(part.epilogue);
      most = {std::max(most.by_row, own.by_row), std::max(most.by_column, own.by_column),
              std::max(most.by_element, own.by_element)};
    }
    return most;
  }

  [[nodiscard]] bool any_store(const auto& test) const {
    return std::ranges::any_of(
        matmul.parts, [&](const Matmul::Part& part) { return std::ranges::any_of(part.epilogue.stores, test); });
  }
  [[nodiscard]] bool reports_saturation() const {
    return any_store([](const Program::Store& store) { return store.saturated.has_value(); });
  }
  [[nodiscard]] bool stores_f32() const {
    return any_store([](const Program::Store& store) { return store.span == 0 && store.view.dtype == DType::f32; });
  }

  // Sets what all the matmul templates have in common. Their pointers are x, w, the scales of either, and x's
  // groups.
  [[nodiscard]] KernelWriter writer(Launch launch) const {
    const std::optional<View>& scales = is_packed ? matmul.w_scales : matmul.x_scales;
    launch.pointers = {address_of(matmul.x), address_of(matmul.w)};
    if (scales) launch.pointers.push_back(address_of(*scales));
    launch.early_reads = {matmul.w.buffer};
    if (matmul.w_scales) launch.early_reads.push_back(matmul.w_scales->buffer);
    launch.rows = {rows_of(domain())};
    const int64_t groups_at = std::ssize(launch.pointers);
    if (matmul.routing) {
      launch.pointers.push_back(address_of(matmul.routing->groups));
      if (is_alone) {
        launch.early_groups = matmul.routing->groups.buffer;
      } else {
        launch.early_reads.push_back(matmul.routing->groups.buffer);
      }
      launch.rows[0].length = matmul.routing->used;
    }
    KernelWriter writer(plan, step, std::move(launch));
    writer.set({{"kGroupStride", matmul.routing ? matmul.routing->stride : 0},
                {"kGroupTile", matmul.routing ? matmul.routing->tile : 1},
                {"kGroupsAt", groups_at},
                {"kAlone", is_alone}});
    writer.set_type("X", matmul.x.dtype);
    writer.set_type("W", matmul.w.dtype);
    writer.set_type("Scale", scales ? scales->dtype : DType::f32);
    writer.set({{"kK", k},
                {"kConvolves", convolves},
                {"kTaps", taps},
                {"kBlock", block},
                {"kWeightBlock", is_packed ? matmul.block : 0},
                {"kResults", results},
                {"kAllWeightRows", matmul.w.shape[0]}});
    writer.set_strides({{"kXStride", matmul.x.strides[0]},
                        {"kWStride", matmul.w.strides[0]},
                        {"kScaleStride", scales ? scales->strides[0] : 0}});
    writer.set_table("tap", matmul.taps);
    writer.add_parts(matmul);
    return writer;
  }
};

}  // namespace tachy::cuda
