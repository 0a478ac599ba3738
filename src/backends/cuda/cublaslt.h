// Matmuls by cuBLASLt: the baseline that tachy's own kernels are measured against.
#pragma once

#include "backends/cuda/memory.h"

namespace tachy::cuda {

class CublasLt {
 public:
  explicit CublasLt(Allocator& allocator);

  // Queues x w^T, which it leaves in `products` as dense bf16 [rows, outputs].
  void multiply(const Matmul& matmul, const Memory& memory, void* products, Handle stream) const;

 private:
  Owned handle_;
  Owned workspace_;
};

}  // namespace tachy::cuda
