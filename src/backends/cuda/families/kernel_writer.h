// Writes the source that instantiates one of the templates in kernels/.
#pragma once

#include <initializer_list>
#include <string>
#include <string_view>
#include <utility>

#include "backends/cuda/launch.h"

namespace tachy::cuda {

struct WgmmaForm {
  int instructions = 1;
  bool from_registers = false;  // Its first operand.
};

class KernelWriter {
 public:
  using Constants = std::initializer_list<std::pair<std::string_view, int64_t>>;

  // The kernel's own pointers must be in `launch` already; those of its programs follow them.
  KernelWriter(const Plan& plan, const Step& step, Launch launch)
      : plan_(plan), step_(step), launch_(std::move(launch)) {}

  // Members of the template's first argument.
  void set(Constants constants);
  void set_strides(Constants constants);
  void set_type(std::string_view name, DType dtype);
  void set_float(std::string_view name, float value);
  // A function from an index to its value, or else to 0.
  void set_table(std::string_view name, const std::vector<int64_t>& values);

  // Returns its index.
  int64_t add_pointer(Launch::Address address);

  // Parts of its second. Fragments start at multiples of `granule` columns.
  void add_part(const Program& program, int64_t granule, const std::vector<int64_t>& first_rows = {});
  void add_parts(const Matmul& matmul);

  // Declares `wgmma`, which kernels/hopper.cuh describes, for a second operand of `width` rows.
  void add_wgmma(DType dtype, int width, WgmmaForm form = {});

  // Declares `wgmma_transposed`, for bf16.
  void add_wgmma_transposed(int width);

  // `resident` blocks must fit in one multiprocessor's registers.
  Launch finish(std::string_view kernel, int resident = 1) &&;

 private:
  const Plan& plan_;
  const Step& step_;
  Launch launch_;
  std::string functions_;
  std::string config_;
  std::string parts_;
  std::vector<std::string> part_names_;
};

}  // namespace tachy::cuda
