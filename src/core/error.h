#pragma once

#include <fmt/core.h>

#include <stdexcept>
#include <utility>

namespace tachy {

// Every failure that a user can cause. Its message names the thing, what was expected, and the fix.
class Error : public std::runtime_error {
 public:
  template <class... Args>
  explicit Error(fmt::format_string<Args...> format, Args&&... args)
      : std::runtime_error(fmt::format(format, std::forward<Args>(args)...)) {}
};

// The device failed, and may fail from now on. Unlike other errors, it says nothing about the request.
class DeviceError : public Error {
 public:
  using Error::Error;
};

// A plan does not fit its device. A smaller one may.
class OutOfMemory : public Error {
 public:
  using Error::Error;
};

}  // namespace tachy
