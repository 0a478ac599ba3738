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

using Bytes = std::vector<std::byte>;

Bytes contents(const Plan& plan, Executor& executor, int buffer) {
  Bytes bytes(plan.buffers[buffer].bytes);
  executor.read(buffer, 0, bytes);
  return bytes;
}

int64_t count(Executor& executor, const Length& length, int64_t sequence) {
  int32_t value = 0;
  executor.read(length.counts, sequence * int64_t{sizeof(value)}, std::as_writable_bytes(std::span(&value, 1)));
  return length.base + value;
}

// The offsets of the elements that a store must write.
std::vector<int64_t> written(const Step& step, const Shape& domain, const Program::Store& store, Executor& inputs) {
  const View& view = store.view;
  const auto* matmul = std::get_if<Matmul>(&step.work);
  const Matmul::Routing* routing = matmul && matmul->routing ? &*matmul->routing : nullptr;
  std::vector<int64_t> offsets;
  Shape at(domain.size() - 1);
  for (int64_t row = 0; row < row_count(domain); ++row) {
    for (int64_t axis = std::ssize(at) - 1, rest = row; axis >= 0; rest /= domain[axis--])
      at[axis] = rest % domain[axis];
    if (step.length && at.size() == 2 && at[1] >= count(inputs, *step.length, at[0])) continue;
    if (routing && count(inputs, {routing->groups.buffer}, routing->groups.offset + row) < 0) continue;
    if (store.position) at[1] = (at[1] + count(inputs, *store.position, at[0])) % view.shape[1];
    const int64_t first = std::inner_product(at.begin(), at.end(), view.strides.begin(), view.offset);
    for (int64_t column = 0; column < view.shape.back(); ++column)
      offsets.push_back(first + column * view.strides.back());
  }
  return offsets;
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

std::optional<std::string> difference(DType dtype, std::vector<int64_t> offsets, const Bytes& expected,
                                      const Bytes& actual, double slack) {
  // Where an input was padding, the reference may hold anything.
  const auto unknown =
      std::erase_if(offsets, [&](int64_t at) { return !std::isfinite(load_element(dtype, expected.data(), at)); });
  if (offsets.empty() && unknown > 0) return "the reference has no finite value";
  double squares = 0;
  for (const int64_t at : offsets) squares += std::pow(load_element(dtype, expected.data(), at), 2);
  const double typical = std::sqrt(squares / static_cast<double>(offsets.size()));
  int64_t wrong = 0;
  std::string first;
  for (const int64_t at : offsets) {
    const double want = load_element(dtype, expected.data(), at);
    const double got = load_element(dtype, actual.data(), at);
    if (std::abs(got - want) <= spacing_at(dtype, std::abs(want)) + slack * (std::abs(want) + typical)) continue;
    if (wrong++ == 0) first = fmt::format("element {} is {:.6g} instead of {:.6g}", at, got, want);
  }
  if (wrong == 0) return std::nullopt;
  return fmt::format("{} of {} {} values are off; {}, and {:.3g} is typical", wrong, offsets.size(), to_string(dtype),
                     first, typical);
}

std::optional<std::string> compare_and_align(const Plan& plan, const Step& step, Executor& reference, Executor& other) {
  std::map<int, std::pair<Bytes, Bytes>> results;
  for (const View* view : writes(step)) {
    results[view->buffer] = {contents(plan, reference, view->buffer), contents(plan, other, view->buffer)};
  }
  const auto check = [&](const Shape& domain, const Program::Store& store) {
    const auto& [expected, actual] = results.at(store.view.buffer);
    return difference(store.view.dtype, written(step, domain, store, reference), expected, actual, slack_of(step));
  };
  if (programs(step).empty()) {
    const View& result = *writes(step).front();
    if (auto found = check(result.shape, {.view = result})) return found;
  }
  for (const Program* program : programs(step)) {
    for (const Program::Store& store : program->stores) {
      if (auto found = check(program->domain, store)) return found;
    }
  }
  for (const auto& [buffer, both] : results) other.write(buffer, 0, both.first);
  return std::nullopt;
}

}  // namespace

std::optional<std::string> first_difference(const Plan& plan, size_t entry, Executor& reference, Executor& other) {
  const std::vector<Step>& steps = plan.entries.at(entry).steps;
  for (size_t i = 0; i < steps.size(); ++i) {
    reference.run_step(entry, i);
    other.run_step(entry, i);
    if (const auto found = compare_and_align(plan, steps[i], reference, other)) {
      return fmt::format("in step {} ({}, {}), {}", i, steps[i].name, describe(steps[i]), *found);
    }
  }
  return std::nullopt;
}

}  // namespace tachy
