#include "tasks/policy/batching.h"

#include <gmock/gmock.h>

namespace tachy {
namespace {

using testing::ElementsAre;
using Batches = std::vector<std::vector<size_t>>;

std::vector<ActionRequest> with_cameras(const std::vector<size_t>& counts) {
  std::vector<ActionRequest> requests(counts.size());
  for (size_t i = 0; i < counts.size(); ++i) requests[i].frames.resize(counts[i]);
  return requests;
}

TEST(Batching, SizesDoubleUpToTheLargest) {
  EXPECT_THAT(batch_sizes(1), ElementsAre(1));
  EXPECT_THAT(batch_sizes(6), ElementsAre(1, 2, 4, 6));
  EXPECT_THAT(batch_sizes(8), ElementsAre(1, 2, 4, 8));
}

TEST(Batching, TakesTheLargestSizesThatNeedNoPadding) {
  const std::vector<ActionRequest> seven = with_cameras(std::vector<size_t>(7, 2));
  EXPECT_EQ(form_batches(seven, 8), (Batches{{0, 1, 2, 3}, {4, 5}, {6}}));
  EXPECT_EQ(form_batches(seven, 3), (Batches{{0, 1, 2}, {3, 4, 5}, {6}}));
  EXPECT_EQ(form_batches({}, 8), Batches{});
}

TEST(Batching, KeepsCameraCountsApart) {
  EXPECT_EQ(form_batches(with_cameras({2, 1, 2, 3, 1}), 8), (Batches{{1, 4}, {0, 2}, {3}}));
}

TEST(Batching, ARequestPastItsShareOfThePixelsLeavesTheBatch) {
  const std::vector<uint8_t> pixels(pixel_budget(1) / 8 + 1);
  std::vector<ActionRequest> requests = with_cameras({1, 1, 1});
  requests[0].frames[0].rgb = requests[2].frames[0].rgb = std::span(pixels).subspan(1);
  requests[1].frames[0].rgb = pixels;
  EXPECT_EQ(form_batches(requests, 8), (Batches{{1}, {0, 2}}));
}

TEST(Batching, LargeFramesShareSmallerLaunches) {
  const std::vector<uint8_t> pixels(pixel_budget(1) / 3);
  std::vector<ActionRequest> requests = with_cameras({1, 1, 1, 1, 1});
  for (ActionRequest& request : requests) request.frames[0].rgb = pixels;
  EXPECT_EQ(form_batches(requests, 8), (Batches{{0, 1}, {2, 3}, {4}}));
}

}  // namespace
}  // namespace tachy
