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

std::vector<std::vector<size_t>> form_batches(std::span<const ActionRequest> requests, int64_t max_batch,
                                              int64_t frames_per_camera) {
  const std::vector<int64_t> sizes = batch_sizes(max_batch);
  std::map<std::pair<int64_t, int64_t>, std::vector<size_t>> kinds;  // By the cameras and the largest size that fits.
  for (size_t i = 0; i < requests.size(); ++i) {
    const int64_t cameras = std::ssize(requests[i].frames) / frames_per_camera;
    int64_t bytes = 0;
    for (const Frame& frame : requests[i].frames) bytes += std::ssize(frame.rgb);
    int64_t largest = 1;
    for (const int64_t size : sizes) {
      if (bytes * size <= pixel_budget(cameras)) largest = size;
    }
    kinds[{cameras, largest}].push_back(i);
  }
  std::vector<std::vector<size_t>> batches;
  for (const auto& [kind, alike] : kinds) {
    auto next = alike.begin();
    for (const int64_t size : std::views::reverse(sizes)) {
      if (size > kind.second) continue;
      for (; alike.end() - next >= size; next += size) batches.emplace_back(next, next + size);
    }
  }
  return batches;
}

}  // namespace tachy
