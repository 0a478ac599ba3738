#include "tasks/policy/batching.h"

#include <map>
#include <ranges>

#include "io/image/image.h"

namespace tachy {

std::vector<int64_t> batch_sizes(int64_t max_batch) {
  std::vector<int64_t> sizes;
  for (int64_t size = 1; size < max_batch; size *= 2) sizes.push_back(size);
  sizes.push_back(max_batch);
  return sizes;
}

int64_t pixel_budget(int64_t cameras) { return cameras * io::kMaxImagePixels * 3; }

std::vector<std::vector<size_t>> form_batches(std::span<const ActionRequest> requests, int64_t max_batch) {
  std::vector<std::vector<size_t>> batches;
  std::map<int64_t, std::vector<size_t>> by_cameras;
  for (size_t i = 0; i < requests.size(); ++i) {
    const int64_t cameras = std::ssize(requests[i].frames);
    int64_t bytes = 0;
    for (const Frame& frame : requests[i].frames) bytes += std::ssize(frame.rgb);
    if (bytes * max_batch <= pixel_budget(cameras)) {
      by_cameras[cameras].push_back(i);
    } else {
      batches.push_back({i});
    }
  }
  const std::vector<int64_t> sizes = batch_sizes(max_batch);
  for (const auto& [cameras, alike] : by_cameras) {
    auto next = alike.begin();
    for (const int64_t size : std::views::reverse(sizes)) {
      for (; alike.end() - next >= size; next += size) batches.emplace_back(next, next + size);
    }
  }
  return batches;
}

}  // namespace tachy
