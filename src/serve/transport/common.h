// What both servers speak of.
#pragma once

#include <chrono>
#include <cstdint>
#include <functional>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "engine/workload.h"

namespace tachy::serve {

// How a request has ended.
enum class Status : uint8_t { answered, refused, failed, abandoned };

// A failure of an HTTP request, as OpenAI's clients know it: an HTTP status, and a body that may name a parameter and a
// code.
struct ApiError : Error {
  ApiError(int status, std::string_view message, std::string param = "", std::string code = "")
      : Error("{}", message), status(status), param(std::move(param)), code(std::move(code)) {}

  [[nodiscard]] Status outcome() const { return status < 500 ? Status::refused : Status::failed; }

  int status;
  std::string param;
  std::string code;
};

inline constexpr auto kStopping = "the server is shutting down";
inline constexpr auto kDeviceFailed = "the device has failed, and the server must be restarted";

struct ServerOptions {
  std::string host = "127.0.0.1";
  uint16_t port = 8000;  // 0 takes a free one.
  std::optional<std::string> api_key;
  std::optional<std::string> admin_key;      // For what robots may not do.
  bool no_api_key = false;                   // Whether other machines may come in without one.
  std::vector<std::string> allowed_origins;  // Of web pages.
  // Called on the first SIGTERM or SIGINT, from any thread. A second one has its usual effect.
  std::function<void()> on_signal;
};

}  // namespace tachy::serve
