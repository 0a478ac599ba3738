// The bodies that both servers read and write: those of /v1/run, and of an error.
#pragma once

#include <nlohmann/json_fwd.hpp>
#include <string>
#include <string_view>
#include <vector>

#include "engine/request/message.h"
#include "serve/transport/common.h"

namespace tachy::serve {

inline constexpr auto kJson = "application/json";
inline constexpr auto kMsgpack = "application/msgpack";
inline constexpr int64_t kMaxMessageBytes = int64_t{64} << 20;

// The same request as `wire::Message` reads it. {"base64": TEXT} is bytes, and with a "dtype" and a "shape" an array.
std::string json_to_msgpack(std::string_view json);

enum class Encoding : uint8_t {
  msgpack,
  json_lists,   // An array is nested lists,
  json_base64,  // or {"base64", "dtype", "shape"}.
};

// The results, the members of `more`, and any id and warnings. In JSON an image is {"base64": a PNG file}.
std::string reply_body(Encoding encoding, const wire::Message& request, Fields results,
                       const std::vector<std::string>& warnings, nlohmann::ordered_json more);

std::string error_body(const ApiError& error);

// With a replacement character for whatever is not UTF-8.
std::string dump(const nlohmann::ordered_json& value);

}  // namespace tachy::serve
