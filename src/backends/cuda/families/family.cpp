#include "backends/cuda/families/family.h"

#include <algorithm>

#include "core/error.h"
#include "plan/cost.h"

namespace tachy::cuda {
namespace {

void check_formats(const Step& step, const Gpu& gpu) {
  for (const auto& views : {reads(step), writes(step)}) {
    if (gpu.has_fp8() || std::ranges::find(views, DType::e4m3, &View::dtype) == views.end()) continue;
    throw Error("{} (sm_{}) has no FP8, which starts at sm_89; use the precision bf16, int8 or mxfp4", gpu.name,
                gpu.capability);
  }
}

constexpr auto kStartSuffixes = std::to_array<std::string_view>({"", " spread", " late"});

using Families = std::vector<const Family*>;

// A later line is asked only if no earlier one can run the step.
const std::vector<Families>& preferences() {
  static const std::vector<Families> lines{{&kRows, &kResize, &kRoutine, &kMatmulVendor, &kAttentionVendor},
                                           {&kMatmulFewRows, &kMatmulPacked, &kAttentionSplit},
                                           {&kMatmulWgmma, &kAttentionWgmma, &kAttentionStacked},
                                           {&kMatmulMma, &kAttentionMma, &kAttentionSplitL2},
                                           {&kMatmulF32, &kAttentionF32}};
  return lines;
}

Candidates offers_of(const Families& families, const Task& task) {
  Candidates found;
  for (const Family* family : families) {
    for (const Offer& offer : family->offer(task)) found.push_back({family, offer});
  }
  std::ranges::stable_sort(found, {}, [](const Candidate& candidate) { return candidate.offer.cycles; });
  return found;
}

}  // namespace

Launch::Rows Task::rows_of(const Shape& domain) const {
  // The true rows of a batch are not one run, so its padding is computed too.
  return {domain.front() == 1 ? step.length : std::nullopt, row_count(domain)};
}

std::string Candidate::name() const {
  std::string text(family->name);
  for (const int size : offer.tiling) {
    if (size > 0) text += fmt::format(" {}", size);
  }
  return text.append(kStartSuffixes.at(static_cast<size_t>(start)));
}

Launch Candidate::write(const Task& task) const {
  Launch launch = family->write(task, offer.tiling);
  launch.name = name();
  launch.spreads = start == Start::spread;
  launch.would_crowd |= start == Start::late;
  return launch;
}

std::optional<Candidate> find_named(const Candidates& candidates, std::string_view name) {
  Start start = Start::early;
  for (const Start other : {Start::spread, Start::late}) {
    if (const std::string_view suffix = kStartSuffixes.at(static_cast<size_t>(other)); name.ends_with(suffix)) {
      name.remove_suffix(suffix.size());
      start = other;
    }
  }
  std::optional<Candidate> nearest;
  ptrdiff_t most_words = 3;  // The family and two numbers are too few.
  const std::string wanted = fmt::format("{} ", name);
  for (Candidate candidate : candidates) {
    if (!name.starts_with(candidate.family->name)) continue;
    candidate.start = Start::early;
    const std::string own = candidate.name() + ' ';
    candidate.start = start;
    if (own == wanted) return candidate;
    const ptrdiff_t words = std::count(own.begin(), std::ranges::mismatch(own, wanted).in1, ' ');
    if (words > most_words) std::tie(nearest, most_words) = std::pair(candidate, words);
  }
  return nearest;
}

void check_formats(const Plan& plan, const Gpu& gpu) {
  for (const Step& step : plan.setup) check_formats(step, gpu);
  for (const EntryPoint& entry : plan.entries) {
    for (const Step& step : entry.steps) check_formats(step, gpu);
  }
}

Candidates candidates(const Task& task) {
  check_formats(task.step, task.gpu);
  for (const Families& families : preferences()) {
    if (Candidates found = offers_of(families, task); !found.empty()) return found;
  }
  throw Error("no GPU kernel can run {} ({}); use --device cpu", task.step.name, describe(task.step));
}

Candidates candidates_and_fallbacks(const Task& task) {
  Candidates all;
  for (const Families& families : preferences()) std::ranges::copy(offers_of(families, task), std::back_inserter(all));
  return all;
}

}  // namespace tachy::cuda
