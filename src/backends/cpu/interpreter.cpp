#include "backends/cpu/interpreter.h"

#include <algorithm>
#include <atomic>
#include <numeric>

#include "backends/cpu/steps.h"
#include "backends/cpu/vectors.h"
#include "quant/formats.h"

namespace tachy::cpu {

using Kind = Program::Instruction::Kind;

int64_t piece_width(const Program& program, int64_t wanted) {
  const int64_t unit = std::lcm(std::max<int64_t>(program.span, 1), rotates(program) ? kRotatedColumns : 2);
  return std::min(round_up(wanted, unit), program.domain.back());
}

Interpreter::Interpreter(const Program& program, const Memory& memory, int64_t width)
    : program_(program),
      memory_(memory),
      width_(width),
      registers_(program.code.size() * width),
      values_(program.code.size()),
      coordinates_(program.domain.size() - 1) {
  for (size_t i = 0; i < program.code.size(); ++i) {
    if (program.code[i].kind == Kind::scalar) std::fill_n(&registers_[i * width], width, program.code[i].scalar);
  }
}

void Interpreter::run(int64_t row, int64_t first, std::span<const float* const> results) {
  row_ = row;
  first_ = first;
  count_ = std::min(width_, program_.domain.back() - first);
  for (size_t axis = coordinates_.size(); axis-- > 0; row /= program_.domain[axis]) {
    coordinates_[axis] = row % program_.domain[axis];
  }
  for (size_t i = 0; i < values_.size(); ++i) values_[i] = evaluate(program_.code[i], results, &registers_[i * width_]);
  for (const Program::Store& each : program_.stores) store(each);
}

const float* Interpreter::evaluate(const Program::Instruction& instruction, std::span<const float* const> results,
                                   float* out) {
  switch (instruction.kind) {
    case Kind::scalar: break;  // Filled once and for all.
    case Kind::load: load(program_.loads[instruction.a], out); break;
    case Kind::result: return results[instruction.a];
    case Kind::apply:
      apply(instruction.fn, values_[instruction.a], instruction.b < 0 ? nullptr : values_[instruction.b],
            row_ * program_.domain.back() + first_, count_, out);
      break;
    case Kind::reduce:
      for (int64_t column = 0; column < count_; column += instruction.span) {
        const int64_t count = std::min(instruction.span, count_ - column);
        fill(reduce(instruction.reduction, values_[instruction.a] + column, count), count, out + column);
      }
      break;
  }
  return out;
}

void Interpreter::load(const Program::Load& load, float* out) const {
  const View& view = load.view;
  const auto index_below = [&](int64_t size) {
    const auto* index = reinterpret_cast<const int32_t*>(memory_.contents(*load.indices, row_offset(*load.indices)));
    return std::clamp<int64_t>(*index, 0, size - 1);
  };
  const bool is_table = load.indices && !load.picks;
  const std::byte* row =
      memory_.contents(view, is_table ? index_below(view.shape.front()) * view.strides.front() : row_offset(view));
  const int64_t columns = view.shape.back();
  const int64_t stride = view.strides.back();
  const auto element = [&](int64_t column) { return load_element(view.dtype, row, column * stride); };

  if (load.picks) return fill(element(index_below(columns)), count_, out);
  if (load.summed) {
    float sum = 0;
    for (int64_t column = 0; column < columns; ++column) sum += element(column);
    return fill(sum, count_, out);
  }
  if (columns == 1 || stride == 0) return fill(element(0), count_, out);

  // In runs: of neighbouring elements up to the view's end, or else of one element as often as it repeats.
  const bool neighbours = load.repeat == 1 && stride == 1;
  int64_t column = first_ / load.repeat % columns;
  int64_t run = neighbours ? columns - column : load.repeat - first_ % load.repeat;
  for (int64_t done = 0; done < count_;) {
    run = std::min(run, count_ - done);
    if (neighbours) {
      widen(view.dtype, row + bytes_of(view.dtype, column), run, out + done);
    } else {
      fill(element(column), run, out + done);
    }
    done += run;
    column = neighbours || column + 1 == columns ? 0 : column + 1;
    run = neighbours ? columns : load.repeat;
  }
}

void Interpreter::store(const Program::Store& store) {
  const View& view = store.view;
  int64_t offset = row_offset(view);
  if (store.position) {
    const auto row = static_cast<uint32_t>(memory_.count(*store.position, coordinates_[0]) + coordinates_[1]);
    offset += (row % view.shape[1] - coordinates_[1]) * view.strides[1];
  }
  const float* values = values_[store.value];
  if (store.saturated && reduce(Reduction::max_abs, values, count_) > kE4m3Saturates) {
    std::atomic_ref(*reinterpret_cast<int32_t*>(memory_.place(*store.saturated))).store(1, std::memory_order_relaxed);
  }
  const int64_t stride = view.strides.back();
  const int64_t step = std::max<int64_t>(store.span, 1);
  if (stride == 1 && step == 1) return narrow(view.dtype, values, count_, memory_.place(view, offset + first_));
  for (int64_t column = 0; column < count_; column += step) {
    narrow(view.dtype, values + column, 1, memory_.place(view, offset + (first_ + column) / step * stride));
  }
}

int64_t Interpreter::row_offset(const View& view) const {
  return std::inner_product(coordinates_.begin(), coordinates_.end(), view.strides.begin(), int64_t{0});
}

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
