// Where a plan's buffers are in host memory.
#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <optional>
#include <span>
#include <vector>

#include "plan/plan.h"

namespace tachy::cpu {

// Regions are mappings whose pages exist only once written. The set-up reads weights where they already are, so the
// places of those that it alone reads cost nothing.
class Memory {
 public:
  explicit Memory(const Plan& plan);
  // The caller's memory, by buffer. Only the rows in `sample`, which rises, are computed; all if it is empty.
  Memory(const Plan& plan, std::vector<std::byte*> places, std::span<const int64_t> sample);

  // Copies the weights that requests read, as a mapped file changes with whoever writes to it.
  void end_setup();

  // To write a buffer, and to read it.
  [[nodiscard]] std::byte* place(int buffer) const { return places_[buffer]; }
  [[nodiscard]] const std::byte* contents(int buffer) const;

  // The same, from `element` elements past a view's first.
  [[nodiscard]] std::byte* place(const View& view, int64_t element = 0) const {
    return place(view.buffer) + bytes_of(view.dtype, view.offset + element);
  }
  [[nodiscard]] const std::byte* contents(const View& view, int64_t element = 0) const {
    return contents(view.buffer) + bytes_of(view.dtype, view.offset + element);
  }
  // Of a view whose rows are contiguous and evenly spaced.
  template <class T>
  [[nodiscard]] std::span<const T> row(const View& view, int64_t index = 0) const {
    const int64_t stride = view.shape.size() > 1 ? view.strides.end()[-2] : 0;
    return {reinterpret_cast<const T*>(contents(view, index * stride)), static_cast<size_t>(view.shape.back())};
  }

  // `base + counts[sequence]`.
  [[nodiscard]] int64_t count(const Length& length, int64_t sequence) const;
  // How many of a sequence's `rows` are not padding.
  [[nodiscard]] int64_t true_count(const std::optional<Length>& length, int64_t sequence, int64_t rows) const;
  [[nodiscard]] std::span<const int64_t> sample() const { return sample_; }

 private:
  const Plan& plan_;
  std::array<std::shared_ptr<std::byte>, kRegions> regions_;
  std::vector<std::byte*> places_;
  std::span<const int64_t> sample_;
  bool in_setup_ = true;
};

// The rows of a shape that are not padding, and are in the sample if there is one, numbered as in row-major order.
class TrueRows {
 public:
  TrueRows(const Shape& shape, const std::optional<Length>& length, const Memory& memory);

  [[nodiscard]] int64_t size() const { return sampled_ ? std::ssize(*sampled_) : starts_.back(); }
  [[nodiscard]] int64_t operator[](int64_t index) const;

 private:
  int64_t rows_;                    // Of one sequence, with its padding.
  std::vector<int64_t> starts_{0};  // How many true rows come before each sequence; then how many there are.
  std::optional<std::vector<int64_t>> sampled_;
};

}  // namespace tachy::cpu
