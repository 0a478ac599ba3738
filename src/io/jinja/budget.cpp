#include "io/jinja/budget.h"

#include <utility>

#include "core/error.h"

namespace tachy::io::jinja {
namespace {

thread_local Budget* active = nullptr;

}  // namespace

Budget::Budget(const Limits& limits) : limits_(limits), left_(limits) { active = this; }

Budget::~Budget() { active = nullptr; }

void Budget::spend(size_t steps) {
  if (active == nullptr) return;
  if (std::cmp_greater(steps, active->left_.steps)) {
    throw Error("the template takes more than {} steps; look for a runaway loop, or shorten the conversation",
                active->limits_.steps);
  }
  active->left_.steps -= static_cast<int64_t>(steps);
}

void Budget::allocate(size_t bytes) {
  if (active == nullptr) return;
  if (std::cmp_greater(bytes, active->left_.bytes)) {
    throw Error("the template needs more than {} MiB; look for a runaway loop, or shorten the conversation",
                active->limits_.bytes >> 20);
  }
  scan(bytes / sizeof(char32_t));
  active->left_.bytes -= static_cast<int64_t>(bytes);
}

void Budget::release(size_t bytes) {
  if (active != nullptr) active->left_.bytes += static_cast<int64_t>(bytes);
}

}  // namespace tachy::io::jinja
