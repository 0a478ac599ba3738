// Writes a Program as CUDA; kernels/fragment.cuh says what the result runs on.
#pragma once

#include <string>

#include "backends/cuda/launch.h"

namespace tachy::cuda {

// The most elements, up to sixteen, that divide `columns` and that every row of the view can be read or written in.
int64_t alignment(const View& view, int64_t columns);

// A program's loads, by what they vary with; that decides how many registers they take.
struct Operands {
  int by_row = 0;
  int by_column = 0;
  int by_element = 0;
  int64_t column_bytes = 0;  // Of those that `prefetch_values` asks for.
};
Operands count_operands(const Program& program);

// The body of `template <class F> struct Program`. Fragments start at multiples of `granule` columns, which
// outside an epilogue is their width. The addresses
// that it uses are appended to `pointers`. Programs that differ only in their number of rows give the same text.
std::string write_program(const Plan& plan, const Program& program, const std::optional<Length>& length,
                          int64_t granule, std::vector<Launch::Address>& pointers);

}  // namespace tachy::cuda
