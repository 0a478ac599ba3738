// How much a server may record.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>

#include "engine/options.h"

namespace tachy {

struct RecordingLimit {
  enum class WhenFull : uint8_t { stop, rotate };

  std::optional<int64_t> bytes = 10'000'000'000;
  WhenFull when_full = WhenFull::stop;
};

// The flags that go with --record, and what they ask for.
OptionTable recording_limit_options();
RecordingLimit recording_limit(const Options& given);

// The bytes of a text such as "500MB", "2 GiB" or "1.5g". Nothing if it is not a number with a unit.
std::optional<int64_t> parse_size(std::string_view text);
// Such as "1.5 GB".
std::string size_text(int64_t bytes);

}  // namespace tachy
