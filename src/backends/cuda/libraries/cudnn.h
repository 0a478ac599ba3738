// Attention by cuDNN: the baseline that tachy's own kernels are measured against.
#pragma once

#include <functional>
#include <map>

#include "backends/cuda/launch.h"
#include "backends/cuda/memory.h"

namespace tachy::cuda {

class Cudnn {
 public:
  // Zero if the library is not installed, is older than 9.10, or does not suit the driver.
  static size_t version();

  Cudnn(Handle stream, Allocator& allocator);

  // Compiles for such a call, which cannot be done while a graph is being captured.
  void prepare(const Launch::VendorAttention& call);
  void queue(const Launch::VendorAttention& call, const std::function<void*(Launch::Address)>& address) const;

 private:
  struct Compiled {
    std::vector<Owned> descriptors;  // The last is the execution plan.
    Owned workspace;
  };

  Allocator& allocator_;
  Owned handle_;
  std::map<std::vector<Shape>, Compiled> compiled_;
};

}  // namespace tachy::cuda
