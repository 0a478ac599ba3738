#include "backends/cuda/tuning/tuning_table.h"

#include <algorithm>
#include <sstream>

#include "backends/cuda/cache.h"
#include "backends/cuda/embedded.h"
#include "core/error.h"
#include "plan/cost.h"
#include "plan/epilogue.h"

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

// The products that have a few more or fewer rows than this one, and so nearly the same tiles; the nearest first.
std::vector<std::string> neighbours_of(const Step& step, const std::string& product) {
  const auto* matmul = std::get_if<Matmul>(&step.work);
  if (!matmul) return {};
  const int64_t rows = matmul->x.shape[0];
  const int64_t unit = rows > kFewRows ? kWgmmaM : 8;
  const size_t start = product.find(' ' + std::to_string(rows) + 'x');
  std::vector<std::string> neighbours;
  for (int64_t distance = 1; start != std::string::npos && distance < unit; ++distance) {
    for (const int64_t other : {rows + distance, rows - distance}) {
      if (ceil_div(other, unit) != ceil_div(rows, unit)) continue;
      neighbours.push_back(
          fmt::format("{} {}{}", product.substr(0, start), other, product.substr(product.find('x', start))));
    }
  }
  return neighbours;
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
  std::vector<std::string> starts{signature(task), product_of(task.step)};
  std::ranges::move(neighbours_of(task.step, starts.back()), std::back_inserter(starts));
  for (const std::string& start : starts) {
    for (const auto* table : {&user_, &shipped_}) {
      for (auto line = table->lower_bound(start); line != table->end() && line->first.starts_with(start); ++line) {
        if (const std::optional<Candidate> named = find_named(all, line->second)) return *named;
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
