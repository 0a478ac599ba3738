#include "backends/cuda/tuning/tuning_table.h"

#include <algorithm>
#include <sstream>

#include "backends/cuda/cache.h"
#include "backends/cuda/embedded.h"
#include "core/error.h"
#include "plan/cost.h"

namespace tachy::cuda {
namespace {

constexpr std::string_view kHeader = "tachy tuning table, version 1";
constexpr std::string_view kSeparator = " = ";

std::map<std::string, std::string> parse(const std::string& text, const std::string& name) {
  std::map<std::string, std::string> table;
  std::istringstream lines(text);
  int number = 0;
  for (std::string line; std::getline(lines, line);) {
    line.erase(line.find_last_not_of(" \t\r") + 1);
    const size_t separator = line.find(kSeparator);
    if (++number == 1 ? !line.ends_with(kHeader) : !line.empty() && separator == std::string::npos) {
      throw Error("line {} of {} should be '{}'; delete the file, and run `tachy tune` to make it again", number, name,
                  number == 1 ? kHeader : "STEP = KERNEL");
    }
    if (separator != std::string::npos) table[line.substr(0, separator)] = line.substr(separator + kSeparator.size());
  }
  return table;
}

// The start of a signature, which its epilogue does not change.
std::string product_of(const Step& step) {
  const auto* matmul = std::get_if<Matmul>(&step.work);
  const bool is_packed = matmul && matmul->w_scales;
  return fmt::format("{}, {}{}{}, ", describe(step), to_string(cost(step).operands),
                     is_packed ? fmt::format(" and {}", to_string(matmul->w.dtype)) : "",
                     matmul && matmul->block > 0 ? fmt::format(" by {}", matmul->block) : "");
}

}  // namespace

std::string signature(const Task& task) {
  constexpr std::array kSuffixes{"", ", portable", ", vendor"};
  return fmt::format("{}{} in, {} out{}", product_of(task.step), reads(task.step).size(), writes(task.step).size(),
                     kSuffixes.at(static_cast<size_t>(task.kernels)));
}

TuningTable::TuningTable(const Gpu& gpu) {
  const std::string name = fmt::format("sm{}x{}.txt", gpu.capability, gpu.multiprocessors);
  path_ = cache_folder() / "tuning" / name;
  if (embedded_files().contains(name)) shipped_ = parse(embedded_files().at(name), name);
  user_ = parse(read_cached(path_), path_.string());
}

std::optional<std::string> TuningTable::users_choice(const std::string& signature) const {
  const auto line = user_.find(signature);
  return line == user_.end() ? std::nullopt : std::optional(line->second);
}

Candidate TuningTable::choose(const Task& task) const {
  const Candidates all = candidates(task);
  for (const std::string& start : {signature(task), product_of(task.step)}) {
    for (const auto* table : {&user_, &shipped_}) {
      for (auto line = table->lower_bound(start); line != table->end() && line->first.starts_with(start); ++line) {
        if (const auto named = std::ranges::find(all, line->second, &Candidate::name); named != all.end())
          return *named;
      }
    }
  }
  return all.front();
}

std::filesystem::path TuningTable::save() const {
  std::string text = fmt::format("{}\n", kHeader);
  for (const auto& [key, candidate] : user_) text += fmt::format("{}{}{}\n", key, kSeparator, candidate);
  write_cached(path_, text);
  return path_;
}

}  // namespace tachy::cuda
