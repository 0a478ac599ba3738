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

}  // namespace tachy
