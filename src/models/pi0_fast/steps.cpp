#include "models/pi0_fast/steps.h"

#include <algorithm>
#include <array>

#include "models/pi0_fast/pi0_fast.h"

namespace tachy::pi0_fast {
namespace {

size_t entry_named(const Runner& runner, std::string_view name) {
  return std::ranges::find(runner.entries(), name, &EntryPoint::name) - runner.entries().begin();
}

void write_index(const Ports& ports, const std::string& input, int64_t value) {
  ports.write(input, std::array{static_cast<int32_t>(value)});
}

}  // namespace

Steps::Steps(Runner& runner, size_t prefill)
    : runner_(runner), decode_(entry_named(runner, kDecode)), confirm_(entry_named(runner, kConfirm)) {
  write_index(runner.ports(prefill), "first", 0);
  run(prefill);
}

size_t Steps::next(int32_t token, int64_t row, int64_t position) {
  const Ports ports = runner_.ports(decode_);
  write_index(ports, "token", token);
  write_index(ports, "first", row);
  write_index(ports, "position", position);
  run(decode_);
  logits_ = ports.floats("logits");
  std::ranges::copy(ports.floats("hidden"), std::back_inserter(hidden_));
  const auto best = std::ranges::max_element(logits_);
  best_.push_back(*best);
  return best - logits_.begin();
}

std::optional<int64_t> Steps::first_overruled() {
  const Ports ports = runner_.ports(confirm_);
  const int64_t width = std::ssize(hidden_) / std::ssize(best_);
  for (int64_t first = 0; first < std::ssize(best_); first += kConfirmed) {
    const int64_t count = std::min(kConfirmed, std::ssize(best_) - first);
    write_index(ports, "count", count);
    ports.write("hidden", std::span(hidden_).subspan(first * width, count * width));
    ports.write("best", std::span(best_).subspan(first, count));
    run(confirm_);
    const std::vector<float> rivals = ports.floats("rivals");
    for (int64_t step = 0; step < count; ++step) {
      if (rivals[step] != 0) return first + step;
    }
  }
  return std::nullopt;
}

void Steps::run(size_t entry) {
  for (std::string& site : runner_.run_and_watch(entry)) {
    if (std::ranges::count(saturated_, site) == 0) saturated_.push_back(std::move(site));
  }
}

}  // namespace tachy::pi0_fast
