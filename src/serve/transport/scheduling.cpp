#include "serve/transport/scheduling.h"

#include <sched.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <cstdint>

namespace tachy::serve {
namespace {

// Linux's sched_attr, which glibc has only from 2.41 on.
struct SchedulingAttributes {
  uint32_t size;
  uint32_t policy;
  uint64_t flags;
  int32_t nice;
  uint32_t priority;
  uint64_t slice_ns;
  uint64_t deadline_ns;
  uint64_t period_ns;
};

void change_scheduling(const auto& change) {
  SchedulingAttributes attributes{};
  if (syscall(SYS_sched_getattr, 0, &attributes, sizeof attributes, 0) != 0) return;
  change(attributes);
  syscall(SYS_sched_setattr, 0, &attributes, 0);
}

}  // namespace

void use_time_slice(std::chrono::microseconds slice) {
  change_scheduling([&](SchedulingAttributes& thread) { thread.slice_ns = std::chrono::nanoseconds(slice).count(); });
}

// SCHED_IDLE would disturb requests even less, but on a busy machine the work would never end.
void run_in_background() {
  change_scheduling([](SchedulingAttributes& thread) {
    thread = {.size = thread.size, .policy = SCHED_BATCH, .nice = thread.nice + 10};
  });
}

}  // namespace tachy::serve
