#include "backends/cpu/interpreter.h"
#include "backends/cpu/steps.h"

namespace tachy::cpu {

void run(const Program& program, const std::optional<Length>& length, const Memory& memory) {
  constexpr int64_t kPiece = 1024;
  const TrueRows rows(program.domain, length, memory);
  const int64_t columns = program.domain.back();
  const int64_t width = piece_width(program, kPiece);
  const int64_t pieces = ceil_div(columns, width);
#pragma omp parallel if (rows.size() * columns >= kParallelElements)
  {
    Interpreter interpreter(program, memory, width);
#pragma omp for
    for (int64_t i = 0; i < rows.size() * pieces; ++i) interpreter.run(rows[i / pieces], i % pieces * width);
  }
}

}  // namespace tachy::cpu
