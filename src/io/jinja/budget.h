// Bounds the time and the memory of a template. It comes with a checkpoint, so it may be endless or wasteful.
#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>

namespace tachy::io::jinja {

struct Limits {
  int64_t steps = 50'000'000;  // A step evaluates one node, or handles one item or a few characters.
  int64_t bytes = 256 << 20;   // Held at one time.
};

// Charges whatever this thread does with values while it lives, and throws once that is past the limits.
class Budget {
 public:
  explicit Budget(const Limits& limits);
  Budget(const Budget&) = delete;
  Budget& operator=(const Budget&) = delete;
  ~Budget();

  static void spend(size_t steps);
  static void scan(size_t characters) { spend(1 + characters / 8); }
  static void allocate(size_t bytes);
  static void release(size_t bytes);

 private:
  Limits limits_;
  Limits left_;
};

// All texts and containers use this allocator, so an operation that builds one needs no check of its own.
template <class T>
struct Metered {
  using value_type = T;

  Metered() = default;
  template <class Other>
  Metered(const Metered<Other>& /*other*/) {}

  T* allocate(size_t count) {
    Budget::allocate(count * sizeof(T));
    return std::allocator<T>().allocate(count);
  }
  void deallocate(T* memory, size_t count) {
    Budget::release(count * sizeof(T));
    std::allocator<T>().deallocate(memory, count);
  }
  bool operator==(const Metered&) const = default;
};

}  // namespace tachy::io::jinja
