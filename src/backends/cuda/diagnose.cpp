#include <fmt/core.h>

#include <algorithm>

#include "backends/cuda/libraries/nvrtc.h"
#include "backends/cuda/tuning/first_load.h"
#include "core/error.h"

namespace tachy::cuda {
namespace {

std::string vendor_text(size_t version) {
  if (version == 0) return "none that suits; it is optional, in tachy's `vendor` extra";
  return fmt::format("{}.{}", version / 10'000, version % 10'000 / 100);
}

void add_checks(const Gpu& gpu, std::vector<Finding>& findings) {
  const TuningTable table(gpu);
  if (!must_check_kernels(table)) {
    findings.push_back({"kernels", table.is_shipped() ? "tested and tuned on this model of GPU, so loading checks none"
                                                      : "not checked, because TACHY_CHECK_KERNELS is never"});
    return;
  }
  const CheckRecord record = record_for(gpu);
  if (record.faults.empty()) {
    findings.push_back({"kernels", "not checked yet; a model's first load does that, in up to two minutes"});
    return;
  }
  const auto passed = std::ranges::count_if(record.faults, [](const auto& line) { return line.second.empty(); });
  const auto timed = std::ranges::count_if(record.rankings, [](const auto& line) { return !line.second.empty(); });
  findings.push_back({"kernels", fmt::format("{} of {} agree with the CPU, and {} kinds of step are tuned; see {}",
                                             passed, record.faults.size(), timed, record.path().string())});
  for (const auto& [key, fault] : record.faults) {
    if (!fault.empty()) findings.push_back({"never used", fault, true});
  }
}

}  // namespace

std::vector<Finding> diagnose() {
  if (const auto reason = unavailable()) return {{"GPU", "none to run on: " + *reason, true}};
  const Gpu gpu = cuda::gpu();
  const auto [free, total] = memory_info();
  const std::string text =
      fmt::format("{}, sm_{}, {} multiprocessors, {:.1f} of {:.1f} GB free{}", gpu.name, gpu.capability,
                  gpu.multiprocessors, free / 1e9, total / 1e9, gpu.is_integrated ? " (shared with the CPU)" : "");
  std::vector<Finding> findings{{"GPU", text}, {"driver", "for CUDA " + driver_version().value_or(Version{}).text()}};
  try {
    const Version version = nvrtc_for(gpu.capability).version();
    findings.push_back({"NVRTC", fmt::format("{}, compiling for {}", version.text(), gpu.architecture().target())});
  } catch (const Error& error) {
    findings.push_back({"NVRTC", error.what(), true});
    return findings;
  }
  findings.push_back({"cuBLASLt", vendor_text(CublasLt::version())});
  findings.push_back({"cuDNN", vendor_text(Cudnn::version())});
  add_checks(gpu, findings);
  return findings;
}

}  // namespace tachy::cuda
