#include <algorithm>
#include <chrono>

#include "backends/cuda/cuda.h"
#include "backends/cuda/memory.h"

namespace tachy::cuda {

double copy_bytes_per_ms() {
  constexpr int64_t kBytes = int64_t{1} << 29;
  constexpr int kCopies = 20;
  constexpr int kRounds = 5;
  Allocator allocator;
  const Owned from = allocator.on_gpu(kBytes);
  const Owned to = allocator.on_gpu(kBytes);
  driver().fill(from.get(), 1, kBytes, nullptr);
  double best = 0;
  for (int round = 0; round < kRounds; ++round) {
    const auto start = std::chrono::steady_clock::now();
    for (int i = 0; i < kCopies; ++i) driver().copy(to.get(), from.get(), kBytes, nullptr);
    driver().synchronize(nullptr);
    const std::chrono::duration<double, std::milli> time = std::chrono::steady_clock::now() - start;
    best = std::max(best, 2.0 * kBytes * kCopies / time.count());
  }
  return best;
}

}  // namespace tachy::cuda
