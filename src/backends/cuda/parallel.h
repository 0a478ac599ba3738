#pragma once

#include <algorithm>
#include <atomic>
#include <cstdint>
#include <future>
#include <thread>
#include <vector>

namespace tachy::cuda {

// Calls `body(i)` for every i below `count`, on all cores, and passes on one of the exceptions. It is not OpenMP, whose
// threads spin between calls and so crawl when other programs want the cores.
template <class Body>
void parallel_for(int64_t count, const Body& body) {
  std::atomic<int64_t> next = 0;
  const auto work = [&] {
    for (int64_t i = next++; i < count; i = next++) body(i);
  };
  std::vector<std::future<void>> others;
  while (std::ssize(others) + 1 < std::min<int64_t>(count, std::thread::hardware_concurrency())) {
    others.push_back(std::async(std::launch::async, work));
  }
  work();
  for (std::future<void>& other : others) other.get();
}

}  // namespace tachy::cuda
