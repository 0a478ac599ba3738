// What the server does with a text-to-image model.
#pragma once

#include <optional>
#include <vector>

#include "serve/openai/image_request.h"
#include "serve/openai/job_queue.h"
#include "tasks/image/generator.h"

namespace tachy::serve {

// Throws an ApiError for whatever the model would refuse.
void check_order(const ImageModel& model, const ImageOrder& order);

// Gives nothing if the images were no longer wanted.
std::optional<std::vector<GeneratedImage>> draw_order(ImageModel& model, Runner& runner, const ImageOrder& order,
                                                      const Turn& turn);

}  // namespace tachy::serve
