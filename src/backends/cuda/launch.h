// How one step runs on a card. A Launch is plain data, and making one needs no card.
#pragma once

#include <array>
#include <optional>
#include <string>
#include <vector>

#include "plan/plan.h"

namespace tachy::cuda {

struct Launch {
  // The step's fields below become those of `device::Args`, in kernels/args.cuh.
  struct Address {
    int buffer = -1;  // Without one, where the vendor's matmul leaves its products.
    int64_t byte = 0;
  };
  struct Map {
    const View* matrix = nullptr;  // Its rows are evenly spaced.
    int box_rows = 0;
    int64_t heads = 1;
  };
  struct Rows {
    std::optional<Length> length;
    int64_t bound = 0;
  };
  struct Range {
    Address begin;
    int64_t bytes = 0;
  };

  std::string name;    // The kernel and its tiling.
  std::string kernel;  // Its function in `source`.
  std::string source;

  std::array<int64_t, 2> grid{1, 1};
  int threads = 32;
  int cluster = 1;
  int64_t shared_bytes = 0;
  bool persistent = false;  // Blocks take tile after tile, so the grid may shrink to what the card holds at once.

  std::vector<Address> pointers;
  std::vector<Map> maps;
  std::vector<Rows> rows;
  const Matmul* vendor = nullptr;  // cuBLASLt runs this first.
  std::vector<int> early_reads;    // Buffers, besides constants and inputs, read before the previous kernel ends.

  // The schedule sets these.
  bool overlaps = false;  // Whether it may start before the previous kernel ends.
  std::vector<Range> prefetch;
};

inline Launch::Address address_of(const View& view) { return {view.buffer, view.offset * size_of(view.dtype)}; }

}  // namespace tachy::cuda
