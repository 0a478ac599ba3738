#include "tasks/policy/recording/limit.h"

#include <algorithm>
#include <array>
#include <cctype>
#include <charconv>
#include <cmath>

#include "core/error.h"
#include "io/text/spaces.h"

namespace tachy {
namespace {

constexpr auto kLimit =
    Option::text("record_limit", "The most to record, such as 500MB, 2GiB or none (default: 10GB)", "SIZE")
        .needing("record");
constexpr std::array<std::string_view, 2> kWhenFullNames{"stop", "rotate"};
constexpr auto kWhenFull =
    Option::choice("record_when_full", "Stop recording (the default), or delete its oldest files", kWhenFullNames)
        .needing("record");

constexpr int64_t kSmallestLimit = 10'000;
constexpr double kLargestSize = 1e18;
// Each counts a thousand of the one before, or 1,024 with an "i".
constexpr std::array<std::string_view, 5> kUnitPrefixes{"", "k", "M", "G", "T"};

bool same_letters(std::string_view a, std::string_view b) {
  const auto small = [](unsigned char letter) { return std::tolower(letter); };
  return std::ranges::equal(a, b, {}, small, small);
}

std::optional<double> bytes_in(std::string_view unit) {
  if (same_letters(unit, "B")) return 1;
  for (size_t power = 1; power < kUnitPrefixes.size(); ++power) {
    if (!same_letters(unit.substr(0, 1), kUnitPrefixes[power])) continue;
    const std::string_view rest = unit.substr(1);
    if (rest.empty() || same_letters(rest, "B")) return std::pow(1000, power);
    if (same_letters(rest, "i") || same_letters(rest, "iB")) return std::pow(1024, power);
  }
  return std::nullopt;
}

}  // namespace

OptionTable recording_limit_options() { return {kLimit, kWhenFull}; }

RecordingLimit recording_limit(const Options& given) {
  RecordingLimit limit;
  limit.when_full = given.choice<RecordingLimit::WhenFull>(kWhenFull).value_or(limit.when_full);
  const std::optional<std::string> text = given.text(kLimit);
  if (!text) return limit;
  limit.bytes = parse_size(*text);
  if (!same_letters(io::trimmed(*text), "none") && limit.bytes.value_or(0) < kSmallestLimit) {
    throw Error(
        "--record-limit is '{:.100}'; expected a size of at least {} with its unit, such as 500MB, 1.5GB or 2GiB, or "
        "none",
        *text, size_text(kSmallestLimit));
  }
  return limit;
}

std::optional<int64_t> parse_size(std::string_view text) {
  text = io::trimmed(text);
  double number = 0;
  const auto [end, failure] = std::from_chars(text.data(), text.data() + text.size(), number);
  const std::optional<double> unit = bytes_in(io::trimmed(text.substr(end - text.data())));
  if (failure != std::errc() || !unit || !(number >= 0 && number * *unit <= kLargestSize)) return std::nullopt;
  return std::llround(number * *unit);
}

std::string size_text(int64_t bytes) {
  auto number = static_cast<double>(bytes);
  size_t power = 0;
  for (; number >= 1000 && power + 1 < kUnitPrefixes.size(); ++power) number /= 1000;
  return fmt::format("{:.4g} {}B", number, kUnitPrefixes[power]);
}

}  // namespace tachy
