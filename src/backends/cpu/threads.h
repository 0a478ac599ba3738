#pragma once

namespace tachy::cpu {

// From now on this process's OpenMP threads sleep when they wait. Otherwise they spin on every core for up to 20 ms,
// and a thread that wakes meanwhile waits for a timer tick. Sleeping costs tens of microseconds in each parallel loop.
void stop_spinning();

}  // namespace tachy::cpu
