#include "backends/cuda/memory.h"

#include <algorithm>
#include <cstring>
#include <fstream>
#include <limits>

#include "backends/cuda/cuda.h"
#include "backends/cuda/parallel.h"
#include "backends/executor.h"

namespace tachy::cuda {
namespace {

constexpr int64_t kStagingBytes = 64 << 20;

std::byte* start_of(const Owned& memory) { return static_cast<std::byte*>(memory.get()); }

// An entry point's small inputs lie before its large ones. The driver moves a large one faster than a copy to pinned
// memory and on from there would.
bool is_gathered(const Buffer& buffer) { return buffer.region == Region::input && buffer.bytes <= 100'000; }

int64_t available_on_host() {
  std::ifstream info("/proc/meminfo");
  int64_t kilobytes = 0;
  for (std::string name; info >> name >> kilobytes; info.ignore(std::numeric_limits<int>::max(), '\n')) {
    if (name == "MemAvailable:") return kilobytes * 1024;
  }
  return 0;
}

void check_free(const Plan& plan) {
  constexpr int64_t kForKernels = 100'000'000;
  const int64_t needed = plan.resident_bytes() + plan.bytes(Region::setup) + kForKernels;
  const auto [free, total] = memory_info();
  if (needed > free) {
    throw OutOfMemory(
        "too little GPU memory: loading needs {:.2f} GB, and {:.2f} of the GPU's {:.2f} GB are free. Stop other "
        "programs on it, choose a narrower --precision, or use --device cpu",
        needed / 1e9, free / 1e9, total / 1e9);
  }
}

}  // namespace

MemoryInfo memory_info() {
  size_t free = 0;
  size_t total = 0;
  driver().memory_info(&free, &total);
  MemoryInfo info{static_cast<int64_t>(free), static_cast<int64_t>(total)};
  if (gpu().is_integrated) info.free = std::clamp(available_on_host(), info.free, info.total);
  return info;
}

Owned Allocator::on_gpu(int64_t bytes) {
  void* address = nullptr;
  const int status = driver().allocate.attempt(&address, std::max<int64_t>(bytes, 1));
  if (status == kOutOfMemory) {
    throw OutOfMemory("too little GPU memory for {:.2f} GB more. Stop other programs, or choose a narrower --precision",
                      bytes / 1e9);
  }
  if (status != 0) driver().library.fail("cuMemAlloc", status);
  ++count_;
  return own(address, driver().free);
}

Owned Allocator::pinned(int64_t bytes) {
  constexpr unsigned kMapped = 2;
  ++count_;
  return make(driver().allocate_pinned, driver().free_pinned, std::max<int64_t>(bytes, 1), kMapped);
}

Memory::Memory(const Plan& plan, Handle stream, Allocator& allocator) : plan_(plan), stream_(stream) {
  check_free(plan);
  for (size_t i = 0; i < kRegions; ++i) {
    const auto region = static_cast<Region>(i);
    const int64_t bytes = plan.bytes(region);
    regions_.at(i) = region == Region::output ? allocator.pinned(bytes) : allocator.on_gpu(bytes);
    if (bytes > 0 && (region == Region::state || region == Region::input)) {
      driver().fill(regions_.at(i).get(), 0, bytes, stream);
    }
  }
  int64_t gathered = 0;
  for (const Buffer& buffer : plan.buffers) {
    if (is_gathered(buffer)) gathered = std::max(gathered, buffer.offset + buffer.bytes);
  }
  inputs_ = allocator.pinned(gathered);
  std::memset(inputs_.get(), 0, gathered);
  staging_ = allocator.pinned(kStagingBytes);
}

std::byte* Memory::address(int buffer) const {
  const Buffer& place = plan_.buffers.at(buffer);
  return start_of(regions_.at(static_cast<size_t>(place.region))) + place.offset;
}

// The driver would read a mapped file on one core. Here all cores fill one run while the GPU takes the run before.
void Memory::upload(int buffer) {
  constexpr int64_t kRun = 16 << 20;
  constexpr int64_t kPiece = 2 << 20;
  const Buffer& place = plan_.buffers[buffer];
  for (int64_t done = 0; done < place.bytes; done += kRun) {
    const int64_t bytes = std::min(kRun, place.bytes - done);
    if (staged_ + bytes > kStagingBytes) {
      driver().synchronize(stream_);
      staged_ = 0;
    }
    std::byte* run = start_of(staging_) + staged_;
    parallel_for(ceil_div(bytes, kPiece), [&](int64_t i) {
      std::memcpy(run + i * kPiece, place.source.get() + done + i * kPiece, std::min(kPiece, bytes - i * kPiece));
    });
    driver().copy(address(buffer) + done, run, bytes, stream_);
    staged_ += round_up(bytes, 256);
  }
}

void Memory::end_setup() {
  driver().synchronize(stream_);
  regions_.at(static_cast<size_t>(Region::setup)).reset();
  staging_.reset();
}

std::byte* Memory::reach(int buffer, int64_t offset, int64_t bytes) const {
  const Buffer& place = plan_.buffers.at(buffer);
  if (place.region == Region::setup) throw Error("buffer {} was released when the set-up ended", buffer);
  if (offset < 0 || bytes > place.bytes - offset) {
    throw Error("{} bytes at offset {} do not fit in buffer {}, which has {}", bytes, offset, buffer, place.bytes);
  }
  return (is_gathered(place) ? start_of(inputs_) + place.offset : address(buffer)) + offset;
}

void Memory::write(int buffer, int64_t offset, std::span<const std::byte> bytes) {
  std::byte* to = reach(buffer, offset, std::ssize(bytes));
  const Buffer& place = plan_.buffers[buffer];
  if (is_gathered(place)) {
    unsent_ = std::max(unsent_, place.offset + offset + std::ssize(bytes));
  } else if (place.region == Region::input) {
    unsent_ = std::min(unsent_, place.offset);  // Anything past it was written for another entry point.
  }
  if (is_gathered(place) || place.region == Region::output) {
    std::ranges::copy(bytes, to);
  } else {
    driver().copy(to, bytes.data(), bytes.size(), stream_);  // Ordinary memory has been read when it returns.
  }
}

void Memory::read(int buffer, int64_t offset, std::span<std::byte> bytes) {
  const std::byte* from = reach(buffer, offset, std::ssize(bytes));
  const Buffer& place = plan_.buffers[buffer];
  if (is_gathered(place) || place.region == Region::output) {
    std::copy_n(from, bytes.size(), bytes.begin());
  } else {
    driver().copy(bytes.data(), from, bytes.size(), stream_);
    driver().synchronize(stream_);
  }
}

void Memory::send_inputs() {
  if (unsent_ == 0) return;
  driver().copy(regions_.at(static_cast<size_t>(Region::input)).get(), inputs_.get(), unsent_, stream_);
  unsent_ = 0;
}

}  // namespace tachy::cuda
