// What the matmul families ask about a step.
#pragma once

#include <algorithm>

#include "backends/cuda/family.h"
#include "backends/cuda/kernel_writer.h"
#include "backends/cuda/program_source.h"

namespace tachy::cuda {

struct MatmulShape {
  explicit MatmulShape(const Matmul& work) : matmul(work) {}

  const Matmul& matmul;
  int64_t rows = matmul.x.shape[0];
  int64_t depth = matmul.x.shape[1];
  int64_t depth_bytes = depth * size_of(matmul.x.dtype);
  int64_t block = matmul.x_scales ? matmul.block : 0;
  int results = static_cast<int>(matmul.parts.front().first_rows.size());

  [[nodiscard]] const Shape& domain() const { return matmul.parts.front().epilogue.domain; }

  // Tensor cores take two operands of one narrow type, in aligned pieces of 16 bytes.
  [[nodiscard]] bool suits_tensor_cores() const {
    const int64_t piece = 16 / size_of(matmul.x.dtype);
    const auto aligned = [&](const View& view) { return view.offset % piece == 0 && view.strides[0] % piece == 0; };
    return matmul.x.dtype != DType::f32 && matmul.x.dtype == matmul.w.dtype && depth % piece == 0 &&
           aligned(matmul.x) && aligned(matmul.w) && (block == 0 || (matmul.x.dtype == DType::e4m3 && block % 32 == 0));
  }

  // Whether fragments of so many columns hold whole spans.
  [[nodiscard]] bool suits_fragments_of(int64_t columns) const {
    return std::ranges::all_of(matmul.parts, [&](const Matmul::Part& part) {
      const Program& program = part.epilogue;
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

  [[nodiscard]] bool reports_saturation() const {
    return std::ranges::any_of(matmul.parts, [](const Matmul::Part& part) {
      return std::ranges::any_of(part.epilogue.stores,
                                 [](const Program::Store& store) { return store.saturated.has_value(); });
    });
  }

  // x and w, then x's scales if it has any.
  [[nodiscard]] std::vector<Launch::Address> operands() const {
    std::vector addresses{address_of(matmul.x), address_of(matmul.w)};
    if (matmul.x_scales) addresses.push_back(address_of(*matmul.x_scales));
    return addresses;
  }

  // Sets what all the matmul templates have in common.
  [[nodiscard]] KernelWriter writer(const Task& task, Launch launch) const {
    launch.pointers = operands();
    launch.early_reads = {matmul.w.buffer};
    KernelWriter writer(task.plan, task.step, std::move(launch));
    writer.set_type("X", matmul.x.dtype);
    writer.set_type("W", matmul.w.dtype);
    writer.set({{"kDepth", depth}, {"kBlock", block}, {"kResults", results}, {"kAllWeightRows", matmul.w.shape[0]}});
    writer.set_strides({{"kXStride", matmul.x.strides[0]},
                        {"kWStride", matmul.w.strides[0]},
                        {"kScaleStride", matmul.x_scales ? matmul.x_scales->strides[0] : 0}});
    writer.add_parts(matmul);
    return writer;
  }
};

}  // namespace tachy::cuda
