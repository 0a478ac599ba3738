// Which requests share a launch.
#pragma once

#include <cstdint>
#include <span>
#include <vector>

#include "tasks/policy/action_model.h"

namespace tachy {

// The sizes that have entry points, rising: 1, 2, 4 and so on, then `max_batch` itself.
std::vector<int64_t> batch_sizes(int64_t max_batch);

// The bytes of frames that an entry point has room for. A batch gets no more than one request of the largest frames.
int64_t pixel_budget(int64_t cameras);

// Divides the requests, by index, into the largest batches of one camera count. No batch is padded to a larger size,
// and no request gets more than an equal share of its batch's pixel budget.
std::vector<std::vector<size_t>> form_batches(std::span<const ActionRequest> requests, int64_t max_batch,
                                              int64_t frames_per_camera = 1);

}  // namespace tachy
