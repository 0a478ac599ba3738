// What a server's threads ask of Linux's scheduler. It takes no privilege, and a refusal costs only time. Threads that
// the calling one starts later inherit its setting.
#pragma once

#include <chrono>

namespace tachy::serve {

// A thread that wakes on a busy core waits until the running one's time slice has ended, at a timer tick that may be
// 10 ms away. From Linux 6.12 on, it runs at once if its own slice is shorter. Its share of the core stays the same.
void use_time_slice(std::chrono::microseconds slice);

inline constexpr std::chrono::microseconds kNetworkSlice{100};  // The shortest that Linux allows.
inline constexpr std::chrono::microseconds kDeviceSlice{400};   // Linux's default is at least 700.

// For long work that no request waits for.
void run_in_background();

}  // namespace tachy::serve
