#include "backends/cuda/architecture.h"

#include <algorithm>
#include <array>
#include <cctype>

#include "core/error.h"

namespace tachy::cuda {
namespace {

constexpr int64_t kKB = 1024;
constexpr bool kYes = true;
constexpr bool kNo = false;

// Before 12.9, NVRTC serialises the `wgmma` of some kernels for sm_90. For the other architectures, the release is the
// first that knows them.
// clang-format off
constexpr std::array<Architecture, 10> kArchitectures{{
    // sm  shared     NVRTC    FP8   dependent  clusters  wgmma  block-scaled  mma
    {80,   164 * kKB, {12, 4}, kNo,  kNo,       kNo,      kNo,   kNo,          2},    // A100
    {86,   100 * kKB, {12, 4}, kNo,  kNo,       kNo,      kNo,   kNo,          8},    // RTX 30, A10
    {87,   164 * kKB, {12, 4}, kNo,  kNo,       kNo,      kNo,   kNo,          2},    // Jetson Orin
    {89,   100 * kKB, {12, 4}, kYes, kNo,       kNo,      kNo,   kNo,          8},    // RTX 40, L4, L40
    {90,   228 * kKB, {12, 9}, kYes, kYes,      kYes,     kYes,  kNo,          1.6},  // H100, H200
    {100,  228 * kKB, {12, 8}, kYes, kYes,      kYes,     kNo,   kYes,         2},    // B200
    {103,  228 * kKB, {12, 9}, kYes, kYes,      kYes,     kNo,   kYes,         2},    // B300
    {110,  228 * kKB, {13, 0}, kYes, kYes,      kYes,     kNo,   kYes,         2},    // Jetson Thor
    {120,  100 * kKB, {12, 8}, kYes, kYes,      kYes,     kNo,   kYes,         8},    // RTX 50
    {121,  100 * kKB, {12, 9}, kYes, kYes,      kYes,     kNo,   kYes,         8},    // DGX Spark
}};

// NVIDIA's published figures: dense, at the boost clock, and with float32 accumulators.
constexpr std::array<NamedGpu, 6> kNamedGpus{{
    //                       sm   SMs   GB/s   f32    bf16   FP8    INT8
    {"h100",    "H100",      90,  132, {3350,  67,    989,   1979,  1979}},   // SXM
    {"a100",    "A100",      80,  108, {2039,  19.5,  312,   0,     624}},    // SXM, 80 GB
    {"rtx4090", "RTX 4090",  89,  128, {1008,  82.6,  165.2, 330.3, 660.6}},
    {"rtx5090", "RTX 5090",  120, 170, {1792,  104.8, 209.5, 419,   838}},
    {"orin",    "Orin",      87,  16,  {204.8, 5.3,   43,    0,     85}},     // Jetson AGX Orin, 64 GB
    {"thor",    "Thor",      110, 20,  {273,   8,     258,   517,   517}},    // Jetson T5000
}};
// clang-format on

}  // namespace

std::string Version::text() const { return fmt::format("{}.{}", major, minor); }

std::string Architecture::target() const {
  return fmt::format("sm_{}{}", capability, wgmma || block_scaled ? "a" : "");
}

Architecture Architecture::portable() const {
  Architecture held = architecture_of(89);
  held.capability = capability;
  held.fp8 = fp8;
  held.dependent_launch = dependent_launch;
  return held;
}

Architecture architecture_of(int capability) {
  const auto* listed = std::ranges::find(kArchitectures, capability, &Architecture::capability);
  if (listed != kArchitectures.end()) return *listed;
  return Architecture{.capability = capability, .fp8 = capability >= 89, .dependent_launch = capability >= 90}
      .portable();
}

const NamedGpu& gpu_named(std::string_view name) {
  std::string plain;
  for (const unsigned char letter : name) {
    if (letter != ' ' && letter != '-') plain += static_cast<char>(std::tolower(letter));
  }
  std::string known;
  for (const NamedGpu& gpu : kNamedGpus) {
    if (gpu.name == plain) return gpu;
    known += fmt::format("{}{}", known.empty() ? "" : ", ", gpu.name);
  }
  throw Error("the GPU is '{:.40}'; expected one of {}", name, known);
}

}  // namespace tachy::cuda
