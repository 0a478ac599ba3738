#pragma once

#include <cstdint>
#include <exception>

namespace tachy::cuda {

// Calls `body(i)` for every i below `count`, on all cores. Afterwards it throws again one of what they threw.
template <class Body>
void parallel_for(int64_t count, const Body& body) {
  std::exception_ptr failure;
#pragma omp parallel for schedule(dynamic) if (count > 1)
  for (int64_t i = 0; i < count; ++i) {
    try {
      body(i);
    } catch (...) {
#pragma omp critical
      failure = std::current_exception();
    }
  }
  if (failure) std::rethrow_exception(failure);
}

}  // namespace tachy::cuda
