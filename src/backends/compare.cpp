#include "backends/compare.h"

#include <fmt/core.h>

#include <algorithm>
#include <cmath>
#include <map>
#include <numeric>

#include "plan/cost.h"
#include "quant/formats.h"

namespace tachy {
namespace {

// Reads each buffer of an executor once.
class Copies {
 public:
  Copies(const Plan& plan, Executor& executor) : plan_(plan), executor_(executor) {}

  const std::vector<std::byte>& of(int buffer) {
    const auto [copy, is_new] = copies_.try_emplace(buffer, plan_.buffers[buffer].bytes);
    if (is_new) executor_.read(buffer, 0, copy->second);
    return copy->second;
  }
  Contents contents() {
    return [this](int buffer) { return of(buffer).data(); };
  }

 private:
  const Plan& plan_;
  Executor& executor_;
  std::map<int, std::vector<std::byte>> copies_;
};

WrittenRows rows_of(const Step& step, const Shape& domain, const View& view, const std::optional<Length>& position,
                    const Contents& inputs, std::span<const int64_t> sample) {
  const auto count = [&](const Length& length, int64_t sequence) {
    return length.base + reinterpret_cast<const int32_t*>(inputs(length.counts))[sequence];
  };
  const auto* matmul = std::get_if<Matmul>(&step.work);
  const Matmul::Routing* routing = matmul && matmul->routing ? &*matmul->routing : nullptr;
  WrittenRows written{&view};
  Shape at(domain.size() - 1);
  for (int64_t i = 0; i < (sample.empty() ? row_count(domain) : std::ssize(sample)); ++i) {
    const int64_t row = sample.empty() ? i : sample[i];
    for (int64_t axis = std::ssize(at) - 1, rest = row; axis >= 0; rest /= domain[axis--])
      at[axis] = rest % domain[axis];
    if (step.length && at.size() == 2 && at[1] >= count(*step.length, at[0])) continue;
    if (routing && count({routing->groups.buffer}, routing->groups.offset + row) < 0) continue;
    if (position) at[1] = (at[1] + count(*position, at[0])) % view.shape[1];
    written.starts.push_back(std::inner_product(at.begin(), at.end(), view.strides.begin(), view.offset));
  }
  return written;
}

// What the order of a sum and the width of its partial results may change, relative to an element plus a typical one.
double slack_of(const Step& step) {
  const auto* call = std::get_if<RoutineCall>(&step.work);
  if (call && call->result.dtype != DType::f32) return 0;
  const DType operands = cost(step).operands;
  return operands == DType::e4m3 ? 0.04 : operands == DType::f32 ? 2e-4 : 0.02;
}

// At least the distance from a value of this size to its neighbours.
double spacing_at(DType dtype, double size) {
  switch (dtype) {
    case DType::bf16: return size * 0x1p-7;
    case DType::e4m3: return size * 0x1p-3;
    case DType::e2m1: return std::max(size, 1.0) / 2;
    case DType::e8m0: return size;
    case DType::i8: return 1;
    default: return 0;
  }
}

// Whether the step computes with a value that it has rounded or compared, as a block format's codes follow their
// scale. Two right results then lie far apart wherever the last bit before that rounding tips it.
bool has_jumps(const Step& step) {
  using Kind = Program::Instruction::Kind;
  return std::ranges::any_of(programs(step), [](const Program* program) {
    const auto jumps = [&](int index) {
      if (index < 0 || program->code[index].kind != Kind::apply) return false;
      return program->code[index].fn == Fn::less || program->code[index].fn > Fn::to_f32;
    };
    return std::ranges::any_of(program->code, [&](const Program::Instruction& each) {
      return (each.kind == Kind::apply || each.kind == Kind::reduce) && (jumps(each.a) || jumps(each.b));
    });
  });
}

std::optional<std::string> view_difference(const Step& step, const WrittenRows& rows, const std::byte* expected,
                                           const std::byte* actual) {
  const View& view = *rows.view;
  std::vector<std::pair<int64_t, double>> wanted;
  double squares = 0;
  for (const int64_t start : rows.starts) {
    for (int64_t column = 0; column < view.shape.back(); ++column) {
      const int64_t at = start + column * view.strides.back();
      const double want = load_element(view.dtype, expected, at);
      if (!std::isfinite(want)) continue;  // Where an input was padding, the reference may hold anything.
      wanted.emplace_back(at, want);
      squares += want * want;
    }
  }
  if (wanted.empty()) return rows.starts.empty() ? std::nullopt : std::optional("the reference has no finite value");
  const double typical = std::sqrt(squares / static_cast<double>(wanted.size()));
  const double slack = slack_of(step);
  // A neighbour in these types is up to twice as large, so only a few values may have tipped to one.
  const bool is_coarse = view.dtype == DType::e2m1 || view.dtype == DType::e8m0;
  size_t may_tip = is_coarse ? wanted.size() / 8 + 1 : wanted.size();
  size_t wrong = 0;
  bool all_finite = true;
  std::string first;
  for (const auto& [at, want] : wanted) {
    const double got = load_element(view.dtype, actual, at);
    if (got == want) continue;
    const double allowed = spacing_at(view.dtype, std::abs(want)) + slack * (std::abs(want) + typical);
    if (std::abs(got - want) <= allowed && may_tip > 0) {
      --may_tip;
      continue;
    }
    all_finite = all_finite && std::isfinite(got);
    if (wrong++ == 0) first = fmt::format("element {} is {:.6g} instead of {:.6g}", at, got, want);
  }
  constexpr size_t kValuesPerJump = 100;
  if (wrong <= (all_finite && has_jumps(step) ? wanted.size() / kValuesPerJump : 0)) return std::nullopt;
  return fmt::format("{} of {} {} values are off; {}, and {:.3g} is typical", wrong, wanted.size(),
                     to_string(view.dtype), first, typical);
}

// Where two scales of a block round it about equally well, each back end's set-up may choose another. If only a few
// blocks differ, `other` gets the reference's, so that they are not charged to the matmul.
void settle_ties(const Plan& plan, const Matmul& matmul, Executor& reference, Executor& other) {
  constexpr size_t kBytesPerTie = 1000;
  Copies expected(plan, reference);
  Copies actual(plan, other);
  for (const int buffer : {matmul.w.buffer, matmul.w_scales->buffer}) {
    const std::vector<std::byte>& bytes = expected.of(buffer);
    const size_t different = std::transform_reduce(bytes.begin(), bytes.end(), actual.of(buffer).begin(), size_t{0},
                                                   std::plus(), std::not_equal_to());
    if (different > 0 && different <= bytes.size() / kBytesPerTie) other.write(buffer, 0, bytes);
  }
}

}  // namespace

std::vector<WrittenRows> written_rows(const Step& step, const Contents& inputs, std::span<const int64_t> sample) {
  if (programs(step).empty()) {
    const View& result = *writes(step).front();
    return {rows_of(step, result.shape, result, std::nullopt, inputs, sample)};
  }
  std::vector<WrittenRows> all;
  for (const Program* program : programs(step)) {
    for (const Program::Store& store : program->stores) {
      all.push_back(rows_of(step, program->domain, store.view, store.position, inputs, sample));
    }
  }
  return all;
}

std::optional<std::string> difference(const Step& step, const std::vector<WrittenRows>& rows, const Contents& expected,
                                      const Contents& actual) {
  for (const WrittenRows& each : rows) {
    if (auto found = view_difference(step, each, expected(each.view->buffer), actual(each.view->buffer))) return found;
  }
  return std::nullopt;
}

std::optional<std::string> first_difference(const Plan& plan, size_t entry, Executor& reference, Executor& other) {
  const std::vector<Step>& steps = plan.entries.at(entry).steps;
  for (size_t i = 0; i < steps.size(); ++i) {
    const Step& step = steps[i];
    if (const auto* matmul = std::get_if<Matmul>(&step.work); matmul && matmul->w_scales) {
      settle_ties(plan, *matmul, reference, other);
    }
    reference.run_step(entry, i);
    other.run_step(entry, i);
    Copies expected(plan, reference);
    Copies actual(plan, other);
    if (auto found =
            difference(step, written_rows(step, expected.contents()), expected.contents(), actual.contents())) {
      return fmt::format("in step {} ({}, {}), {}", i, step.name, describe(step), *found);
    }
    for (const View* view : writes(step)) other.write(view->buffer, 0, expected.of(view->buffer));
  }
  return std::nullopt;
}

}  // namespace tachy
