#include "backends/cuda/launcher.h"

#include <algorithm>
#include <cstdlib>
#include <ranges>
#include <unordered_set>
#include <utility>

#include "backends/cuda/compiler.h"
#include "backends/cuda/families/kernel_writer.h"
#include "backends/cuda/kernels/args.cuh"
#include "backends/executor.h"

namespace tachy::cuda {
namespace {

unsigned patience_us() {
  constexpr int kUsual = 2;
  constexpr int kLongest = 3600;
  const char* chosen = std::getenv("TACHY_PATIENCE_S");
  const int64_t seconds = chosen ? std::strtoll(chosen, nullptr, 10) : kUsual;
  if (seconds < 1 || seconds > kLongest) throw Error("TACHY_PATIENCE_S is '{}'; expected 1 to {}", chosen, kLongest);
  return static_cast<unsigned>(seconds * 1'000'000);
}

// Bytes by rows by heads, read in swizzled boxes 128 bytes wide. For `load_permuted_tile`, the axes of the rows are the
// e, q and p of kernels/hopper.cuh, and the group.
device::TensorMap tensor_map(std::byte* data, const Launch::Map& wanted) {
  constexpr int kSwizzle128 = 3;
  constexpr int kFetch128 = 2;
  const View& matrix = *wanted.matrix;
  const auto bytes = [&](int64_t elements) { return static_cast<uint64_t>(elements * size_of(matrix.dtype)); };
  const uint64_t head_bytes = bytes(matrix.shape.back() / wanted.heads);
  const uint64_t row_bytes = bytes(matrix.strides.end()[-2]);
  const auto rows = static_cast<uint64_t>(row_count(matrix.shape));
  const auto box_rows = static_cast<unsigned>(wanted.box_rows);
  std::vector<uint64_t> sizes{head_bytes, rows, static_cast<uint64_t>(wanted.heads)};
  std::vector<uint64_t> strides{row_bytes, head_bytes};
  std::vector<unsigned> box{128, box_rows, 1};
  if (const auto run = static_cast<unsigned>(wanted.run); run > 2) {
    const unsigned group = 4 * run;
    sizes = {head_bytes, 2, 4, run / 2, rows / group};
    strides = {row_bytes, run * row_bytes, 2 * row_bytes, group * row_bytes};
    box = {128, 2, 4, run / 2, box_rows / group};
  }
  const std::vector<unsigned> steps(sizes.size(), 1);
  device::TensorMap map{};
  driver().encode_tensor_map(&map, 0, sizes.size(), data, sizes.data(), strides.data(), box.data(), steps.data(), 0,
                             kSwizzle128, kFetch128, 0);
  return map;
}

}  // namespace

Launch stamp_launch(const Plan& plan) { return KernelWriter(plan, {}, {}).finish("stamp"); }

std::vector<const Launch*> distinct_kernels(const std::vector<std::vector<Launch>>& lists) {
  std::unordered_set<std::string_view> seen;
  std::vector<const Launch*> distinct;
  const auto add = [&](const Launch& launch) {
    if (seen.insert(launch.source).second) distinct.push_back(&launch);
  };
  for (const Launch& launch : lists | std::views::join) {
    std::ranges::for_each(launch.before, add);
    add(launch);
  }
  return distinct;
}

Launcher::Launcher(const Gpu& gpu, const Memory& memory, Handle stream, Allocator& allocator)
    : capability_(gpu.capability),
      spread_bytes_(gpu.architecture().shared_per_multiprocessor / 2),
      memory_(memory),
      stream_(stream),
      allocator_(allocator),
      timed_out_(allocator.pinned(sizeof(unsigned))),
      patience_us_(patience_us()),
      mailbox_bytes_(Launch::kMailboxBytes * gpu.multiprocessors),
      mailbox_(allocator.on_gpu(mailbox_bytes_)) {
  *static_cast<unsigned*>(timed_out_.get()) = 0;
  driver().fill(mailbox_.get(), 0, mailbox_bytes_, stream);
}

void Launcher::load(const std::vector<std::vector<Launch>>& lists, const Progress& progress) {
  int64_t own_bytes = own_bytes_;  // The tuner goes on after a failure here.
  for (const Launch& launch : lists | std::views::join) {
    if (std::holds_alternative<Launch::VendorMatmul>(launch.vendor) && !cublaslt_) cublaslt_.emplace(allocator_);
    if (const auto* call = std::get_if<Launch::VendorAttention>(&launch.vendor)) {
      if (!cudnn_) cudnn_.emplace(stream_, allocator_);
      cudnn_->prepare(*call);
    }
    own_bytes = std::max(own_bytes, launch.own_bytes);
  }
  if (own_bytes > own_bytes_) own_memory_.push_back(allocator_.on_gpu(own_bytes));
  own_bytes_ = own_bytes;
  std::vector<const Launch*> missing = distinct_kernels(lists);
  std::erase_if(missing, [&](const Launch* launch) { return kernels_.contains(launch->source); });
  const std::vector<Binary> binaries = compile_kernels(missing, capability_, progress);
  compilations_ += std::ssize(missing);

  constexpr int kSharedBytes = 8;
  constexpr int kSharedPercent = 9;
  for (size_t i = 0; i < missing.size(); ++i) {
    Handle module = nullptr;
    const int status = driver().load_module.attempt(&module, binaries[i].code.data());
    if (status == kOutOfMemory) throw OutOfMemory("too little GPU memory to load a kernel. Stop other programs");
    if (status != 0) driver().library.fail("cuModuleLoadData", status);
    Kernel kernel{.module = own(module, driver().unload_module), .clean = binaries[i].warnings.empty()};
    driver().find_kernel(&kernel.function, module, missing[i]->kernel.c_str());
    driver().set_kernel_attribute(kernel.function, kSharedBytes,
                                  static_cast<int>(std::max(missing[i]->shared_bytes, spread_bytes_)));
    // Kernels that divide L1 and shared memory differently cannot overlap on a multiprocessor.
    driver().set_kernel_attribute(kernel.function, kSharedPercent, 100);
    kernels_[missing[i]->source] = std::move(kernel);
  }
}

bool Launcher::is_mailbox_clear() const {
  std::vector<uint64_t> words(mailbox_bytes_ / sizeof(uint64_t));
  driver().copy(words.data(), mailbox_.get(), mailbox_bytes_, stream_);
  finish();
  return std::ranges::all_of(words, [](uint64_t word) { return word == 0; });
}

bool Launcher::is_clean(const Launch& launch) const {
  return kernels_.at(launch.source).clean &&
         std::ranges::all_of(launch.before, [&](const Launch& earlier) { return is_clean(earlier); });
}

std::byte* Launcher::address(Launch::Address address) const {
  if (address.buffer >= 0) return memory_.address(address.buffer) + address.byte;
  return static_cast<std::byte*>((address.buffer == Launch::kOwn ? own_memory_.back() : mailbox_).get()) + address.byte;
}

void Launcher::queue(const Launch& launch, uint64_t* stamp) const {
  for (const Launch& earlier : launch.before) queue_kernel(earlier, launch.overlaps, std::exchange(stamp, nullptr));
  if (const auto* matmul = std::get_if<Launch::VendorMatmul>(&launch.vendor)) {
    cublaslt_->multiply(**matmul, memory_, own_memory_.back().get(), stream_);
  } else if (const auto* attention = std::get_if<Launch::VendorAttention>(&launch.vendor)) {
    cudnn_->queue(*attention, [&](Launch::Address each) { return address(each); });
  }
  queue_kernel(launch, launch.overlaps, stamp);
}

void Launcher::queue_kernel(const Launch& launch, bool overlaps, uint64_t* stamp) const {
  device::Args args{.stamp = reinterpret_cast<unsigned long long*>(stamp),
                    .timed_out = static_cast<unsigned*>(timed_out_.get()),
                    .patience_us = patience_us_,
                    .holds_next = launch.holds_next};
  std::ranges::transform(launch.pointers, args.pointers, [&](Launch::Address each) { return address(each); });
  std::ranges::transform(launch.maps, args.maps,
                         [&](const Launch::Map& map) { return tensor_map(address(address_of(*map.matrix)), map); });
  std::ranges::transform(launch.rows, args.rows, [&](const Launch::Rows& rows) {
    return device::Rows{rows.length ? reinterpret_cast<const int*>(memory_.address(rows.length->counts)) : nullptr,
                        rows.length ? static_cast<int>(rows.length->base) : 0, static_cast<int>(rows.bound)};
  });

  const auto cluster = static_cast<unsigned>(launch.cluster);
  const std::array<LaunchAttribute, 2> attributes{
      {{LaunchAttribute::cluster, {cluster, 1, 1}}, {LaunchAttribute::dependent_launch, {1}}}};
  LaunchConfig config{{static_cast<unsigned>(launch.grid[0]), static_cast<unsigned>(launch.grid[1]), 1},
                      {static_cast<unsigned>(launch.threads), 1, 1},
                      static_cast<unsigned>(std::max(launch.shared_bytes, launch.spreads ? spread_bytes_ : 0)),
                      stream_,
                      attributes.data(),
                      1};
  Handle function = kernels_.at(launch.source).function;
  if (launch.persistent) {
    int clusters = 0;
    driver().resident_clusters(&clusters, function, &config);
    config.grid[0] = std::min(config.grid[0], clusters * cluster);
  }
  config.attributes += cluster > 1 ? 0 : 1;
  config.attribute_count = (cluster > 1 ? 1 : 0) + (overlaps ? 1 : 0);
  void* parameters = &args;
  driver().launch(&config, function, &parameters, nullptr);
}

void Launcher::finish() const {
  driver().synchronize(stream_);
  if (*static_cast<unsigned*>(timed_out_.get()) != 0) {
    throw DeviceError(
        "a kernel gave up after waiting {} s, so the model must be loaded again. Under a debugger or a sanitizer, "
        "raise TACHY_PATIENCE_S",
        patience_us_ / 1'000'000);
  }
}

}  // namespace tachy::cuda
