// Matmuls by cuBLASLt: the baseline that tachy's own kernels must beat, and the way to Blackwell's block formats.
#pragma once

#include "backends/cuda/memory.h"

namespace tachy::cuda {

// A step's own memory starts with the products. Of a matmul of two block formats, x's swizzled scales follow here.
inline int64_t products_bytes(const Matmul& matmul) {
  return round_up(bytes_of(DType::bf16, matmul.x.shape[0] * matmul.w.shape[0]), 256);
}

class CublasLt {
 public:
  // Zero if the library is not installed.
  static size_t version();

  explicit CublasLt(Allocator& allocator);

  // Queues x w^T, which it leaves in `products` as dense bf16 [rows, outputs].
  void multiply(const Matmul& matmul, const Memory& memory, void* products, Handle stream) const;

 private:
  Owned handle_;
  Owned workspace_;
};

}  // namespace tachy::cuda
