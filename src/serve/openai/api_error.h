#pragma once

#include <string>
#include <utility>

#include "core/error.h"
#include "serve/transport/common.h"

namespace tachy::serve {

// A failure as OpenAI's clients know it: an HTTP status, and a body that may name a parameter and a code.
struct ApiError : Error {
  ApiError(int status, std::string_view message, std::string param = "", std::string code = "")
      : Error("{}", message), status(status), param(std::move(param)), code(std::move(code)) {}

  [[nodiscard]] Status outcome() const { return status < 500 ? Status::refused : Status::failed; }

  int status;
  std::string param;
  std::string code;
};

}  // namespace tachy::serve
