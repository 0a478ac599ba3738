// How one step runs on a GPU. A Launch is plain data, and making one needs no GPU.
#pragma once

#include <array>
#include <optional>
#include <string>
#include <vector>

#include "plan/plan.h"

namespace tachy::cuda {

struct Launch {
  // What stands in for a buffer: memory that only this step uses; and memory that is zero between kernels, of
  // `kMailboxBytes` for each multiprocessor.
  static constexpr int kOwn = -1;
  static constexpr int kMailbox = -2;
  static constexpr int64_t kMailboxBytes = 128 << 10;

  // These three become the fields of `device::Args`, in kernels/args.cuh.
  struct Address {
    int buffer = kOwn;
    int64_t byte = 0;
  };
  struct Map {
    const View* matrix = nullptr;  // Its rows are evenly spaced.
    int box_rows = 0;
    int64_t heads = 1;
    int run = 2;  // With more, rows are ordered for `load_permuted_tile`, and there is one head.
  };
  struct Rows {
    std::optional<Length> length;
    int64_t bound = 0;
  };

  // What cuBLASLt does: x w^T, as dense bf16 at the start of the step's own memory.
  using VendorMatmul = const Matmul*;
  // What cuDNN does. Operands are bf16 [batch, heads, rows, head_dim].
  struct Strided {
    Address data;
    Shape shape;
    Shape strides;
  };
  struct VendorAttention {
    Strided queries;
    Strided keys;
    Strided values;
    Strided result;
    float scale = 1;
    std::optional<std::array<Address, 2>> counts;  // Of each sequence's true queries and keys.
  };

  std::string name;    // The kernel and its tiling.
  std::string kernel;  // Its function in `source`.
  std::string source;

  std::array<int64_t, 2> grid{1, 1};
  int threads = 32;
  int cluster = 1;
  int64_t shared_bytes = 0;
  bool persistent = false;  // Blocks take tile after tile, so the grid may shrink to what the GPU holds at once.

  std::vector<Address> pointers;
  std::vector<Map> maps;
  std::vector<Rows> rows;
  std::vector<int> early_reads;  // Buffers read before the previous kernel ends, besides the epilogue's constants.
  // The same for the groups of single routed rows. Kernels read those past L1, so a `holds_next` is enough for them.
  std::optional<int> early_groups;

  // The step is `before`, then any vendor's call, then the kernel above.
  std::variant<std::monostate, VendorMatmul, VendorAttention> vendor;
  std::vector<Launch> before;
  int64_t own_bytes = 0;

  // Started early, its blocks would crowd onto the multiprocessors that fall idle first, and take longer.
  bool would_crowd = false;
  bool spreads = false;  // Whether it takes over half of the shared memory, so that no two of its blocks meet.

  // The schedule decides these two.
  bool overlaps = false;    // Whether it may start before the previous kernel ends.
  bool holds_next = false;  // As in `device::Args`.

  [[nodiscard]] bool calls_vendor() const { return vendor.index() > 0; }
};

inline Launch::Address address_of(const View& view) { return {view.buffer, bytes_of(view.dtype, view.offset)}; }

}  // namespace tachy::cuda
