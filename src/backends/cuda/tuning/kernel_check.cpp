#include "backends/cuda/tuning/kernel_check.h"

#include <algorithm>
#include <map>
#include <set>

#include "backends/compare.h"
#include "backends/cpu/cpu.h"
#include "plan/cost.h"

namespace tachy::cuda {
namespace {

constexpr int64_t kPadding = 3;

// Copies those rows from the GPU to the same places of `to`, neighbours together.
void download(PlanOnGpu& on_gpu, const WrittenRows& rows, std::byte* to) {
  constexpr int64_t kNearBytes = 1 << 16;
  const View& view = *rows.view;
  const int64_t reach = (view.shape.back() - 1) * view.strides.back() + 1;
  std::vector<int64_t> starts = rows.starts;
  std::ranges::sort(starts);
  for (size_t i = 0; i < starts.size();) {
    const int64_t begin = bytes_of(view.dtype, starts[i]);
    int64_t end = begin;
    for (; i < starts.size() && bytes_of(view.dtype, starts[i]) <= end + kNearBytes; ++i) {
      end = bytes_of(view.dtype, starts[i] + reach);
    }
    driver().copy(to + begin, on_gpu.memory().address(view.buffer) + begin, end - begin, on_gpu.stream());
  }
  on_gpu.launcher().finish();
}

}  // namespace

// It has both ends, where tiles are partial, and rows at random places between them.
std::vector<int64_t> sample_rows(const Step& step) {
  constexpr double kFlops = 2e9;  // A tenth of a second on one core of a Jetson.
  constexpr double kValues = 2e5;
  constexpr double kLeast = 32;
  constexpr int64_t kAtTheEnd = 2 * kPadding;
  if (programs(step).empty()) return {};
  const Shape& domain = rows_shape(step);
  const int64_t rows = row_count(domain);
  const double affordable = std::min(kValues / domain.back(), kFlops / (cost(step).flops + 1) * rows);
  const auto count = static_cast<int64_t>(std::max(affordable, kLeast));
  if (rows <= count) return {};
  std::set<int64_t> sample{0};
  for (int64_t row = rows - kAtTheEnd; row < rows; ++row) sample.insert(row);
  // One from each of equally long stretches.
  const int64_t stretches = count - std::ssize(sample);
  for (int64_t i = 0; i < stretches; ++i) {
    sample.insert((i * rows + random_bits(static_cast<uint32_t>(domain.back()), i) % rows) / stretches);
  }
  return {sample.begin(), sample.end()};
}

std::optional<std::string> check_kernel(PlanOnGpu& on_gpu, const Step& step, const Launch& launch, Patterns& patterns) {
  const Plan& plan = on_gpu.plan();
  const SyntheticData data(plan, {&step, 1}, kPadding, patterns);
  const std::vector<std::byte*> places = data.places();
  for (int buffer = 0; buffer < std::ssize(places); ++buffer) {
    if (places[buffer]) data.upload(buffer, on_gpu);
  }
  on_gpu.launcher().load({{launch}}, no_progress);
  on_gpu.run_alone(launch);
  if (!on_gpu.launcher().is_mailbox_clear())
    return "it leaves messages in the mailbox, which the next kernel would read";

  const std::vector<int64_t> sample = sample_rows(step);
  const Contents expected = [&](int buffer) { return places[buffer]; };
  const std::vector<WrittenRows> written = written_rows(step, expected, sample);
  std::map<int, std::shared_ptr<std::byte>> results;
  for (const WrittenRows& rows : written) {
    std::shared_ptr<std::byte>& result = results[rows.view->buffer];
    if (!result)
      result = patterns.map({.spread = Pattern::Spread::unwritten}, plan.buffers[rows.view->buffer].bytes, 0);
    download(on_gpu, rows, result.get());
  }
  cpu::run_step(plan, step, places, sample);
  return difference(step, written, expected, [&](int buffer) { return results.at(buffer).get(); });
}

Step with_fault(Step step) {
  using Kind = Program::Instruction::Kind;
  const auto spoil = [](Program& program) {
    const auto factor = static_cast<int>(program.code.size());
    program.code.push_back({.kind = Kind::scalar, .scalar = 1.5F});
    for (Program::Store& store : program.stores) {
      program.code.push_back({.kind = Kind::apply, .a = store.value, .b = factor, .fn = Fn::multiply});
      store.value = static_cast<int>(program.code.size()) - 1;
    }
  };
  if (auto* program = std::get_if<Program>(&step.work)) spoil(*program);
  if (auto* attention = std::get_if<Attention>(&step.work)) spoil(attention->epilogue);
  if (auto* matmul = std::get_if<Matmul>(&step.work)) {
    for (Matmul::Part& part : matmul->parts) spoil(part.epilogue);
  }
  return step;
}

}  // namespace tachy::cuda
