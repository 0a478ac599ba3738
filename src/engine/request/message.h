// Messages in openpi's dialect of msgpack: maps, in which a NumPy array is a map with binary keys.
#pragma once

#include <cstdint>
#include <memory>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "engine/options.h"

namespace tachy::wire {

inline constexpr std::string_view kRequestId = "request_id";
inline constexpr int kMaxDepth = 32;
inline constexpr int64_t kMaxValues = int64_t{1} << 21;  // Each takes 24 bytes once unpacked.

// A message as flat fields. Nested keys are joined by '/', numbers and lists become arrays, and nil is left out.
// The fields point into the bytes, which must outlive it.
class Message {
 public:
  // Throws if the bytes are malformed, or nested or long beyond the limits. A list for an option that repeats becomes a
  // field for each item.
  explicit Message(std::string_view bytes, const OptionTable& table = {});

  [[nodiscard]] std::span<const Field> fields() const { return contents_.fields; }
  // The request's id as msgpack, to be echoed, and as text. Both are empty without one.
  [[nodiscard]] const std::string& packed_id() const { return contents_.packed_id; }
  [[nodiscard]] const std::string& id() const { return contents_.id; }

 private:
  struct Contents {
    std::vector<Field> fields;
    std::vector<std::shared_ptr<const void>> numbers;  // Of the fields that were no arrays on the wire.
    std::string packed_id;
    std::string id;
  };
  class Flattener;

  Contents contents_;
};

// Appends one value with each call. After `map(n)` come n keys and values in turn; after `list(n)`, n values.
class MessageWriter {
 public:
  MessageWriter& map(size_t size);
  MessageWriter& list(size_t size);
  MessageWriter& text(std::string_view value);
  MessageWriter& binary(std::string_view value);
  MessageWriter& integer(int64_t value);
  MessageWriter& array(std::span<const float> values, const Shape& shape);
  MessageWriter& array(std::span<const uint8_t> values, const Shape& shape);
  MessageWriter& array(std::span<const std::byte> data, std::string_view type, const Shape& shape);
  // A value that is msgpack already.
  MessageWriter& packed(std::string_view value);

  [[nodiscard]] std::string take() { return std::move(bytes_); }

 private:
  std::string bytes_;
};

}  // namespace tachy::wire
