#include "backends/cpu/memory.h"

#include <sys/mman.h>
#include <sys/sysinfo.h>
#include <unistd.h>

#include <algorithm>
#include <fstream>

#include "backends/executor.h"

namespace tachy::cpu {
namespace {

std::shared_ptr<std::byte> map_zeros(int64_t bytes) {
  if (bytes == 0) return nullptr;
  void* start = mmap(nullptr, bytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
  if (start == MAP_FAILED) {
    throw OutOfMemory("cannot reserve {} MB of memory: free some, or choose a narrower precision", bytes / 1'000'000);
  }
  madvise(start, bytes, MADV_HUGEPAGE);  // A hint, which saves the set-up a page fault for every 4 kB of weights.
  return {static_cast<std::byte*>(start), [bytes](std::byte* mapping) { munmap(mapping, bytes); }};
}

// What this process has in memory, apart from files. It includes any other model that is loaded.
double bytes_in_use() {
  double size = 0;
  double resident = 0;
  double of_files = 0;
  std::ifstream("/proc/self/statm") >> size >> resident >> of_files;
  return (resident - of_files) * getpagesize();
}

}  // namespace

Memory::Memory(const Plan& plan) : plan_(plan) {
  // Pages are only reserved, so the system would kill the process when it touched too many. Caches may stay untouched.
  struct sysinfo system{};
  sysinfo(&system);
  const double total = static_cast<double>(system.totalram + system.totalswap) * system.mem_unit;
  const auto needed = static_cast<double>(plan.bytes(Region::constant) + plan.bytes(Region::scratch));
  if (const double used = bytes_in_use(); needed + used > total) {
    throw OutOfMemory(
        "too little memory: this needs {:.2f} GB, and the machine has {:.2f}, of which this program uses {:.2f} "
        "already. Choose a narrower --precision",
        needed / 1e9, total / 1e9, used / 1e9);
  }
  std::ranges::transform(plan.region_bytes, regions_.begin(), map_zeros);
  for (const Buffer& buffer : plan.buffers) {
    places_.push_back(regions_.at(static_cast<size_t>(buffer.region)).get() + buffer.offset);
  }
}

Memory::Memory(const Plan& plan, std::vector<std::byte*> places, std::span<const int64_t> sample)
    : plan_(plan), places_(std::move(places)), sample_(sample), in_setup_(false) {}

void Memory::end_setup() {
  regions_.at(static_cast<size_t>(Region::setup)).reset();
#pragma omp parallel for schedule(dynamic)
  for (int index = 0; index < static_cast<int>(plan_.buffers.size()); ++index) {
    const Buffer& buffer = plan_.buffers[index];
    if (buffer.source && buffer.region == Region::constant)
      std::copy_n(buffer.source.get(), buffer.bytes, place(index));
  }
  in_setup_ = false;
}

const std::byte* Memory::contents(int buffer) const {
  const std::byte* source = plan_.buffers[buffer].source.get();
  return source != nullptr && in_setup_ ? source : place(buffer);
}

int64_t Memory::count(const Length& length, int64_t sequence) const {
  return length.base + reinterpret_cast<const int32_t*>(contents(length.counts))[sequence];
}

int64_t Memory::true_count(const std::optional<Length>& length, int64_t sequence, int64_t rows) const {
  return length ? std::clamp<int64_t>(count(*length, sequence), 0, rows) : rows;
}

TrueRows::TrueRows(const Shape& shape, const std::optional<Length>& length, const Memory& memory)
    : rows_(length ? shape.at(1) : row_count(shape)) {
  const int64_t sequences = length ? shape.front() : 1;
  for (int64_t sequence = 0; sequence < sequences; ++sequence) {
    starts_.push_back(starts_.back() + memory.true_count(length, sequence, rows_));
  }
  if (memory.sample().empty()) return;
  std::ranges::copy_if(memory.sample(), std::back_inserter(sampled_.emplace()),
                       [&](int64_t row) { return row % rows_ < starts_[row / rows_ + 1] - starts_[row / rows_]; });
}

int64_t TrueRows::operator[](int64_t index) const {
  if (sampled_) return (*sampled_)[index];
  const auto start = std::ranges::upper_bound(starts_, index) - 1;
  return (start - starts_.begin()) * rows_ + index - *start;
}

}  // namespace tachy::cpu
