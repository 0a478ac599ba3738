#pragma once

#include "core/error.h"

namespace tachy {

// A plan does not fit its device. A smaller one may.
class OutOfMemory : public Error {
 public:
  using Error::Error;
};

}  // namespace tachy
