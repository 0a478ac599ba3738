// Matmuls by cuBLASLt: the baseline that tachy's own kernels are measured against.
#pragma once

#include "backends/cuda/memory.h"

namespace tachy::cuda {

class CublasLt {
 public:
  CublasLt(const Plan& plan, Allocator& allocator);

  // Queues x w^T, which it leaves in `products` as dense bf16 [rows, outputs].
  void multiply(const Matmul& matmul, const Memory& memory, Handle stream) const;
  [[nodiscard]] void* products() const { return products_.get(); }

 private:
  Owned handle_;
  Owned workspace_;
  Owned products_;
};

}  // namespace tachy::cuda
