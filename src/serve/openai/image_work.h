// What the server does with a painter.
#pragma once

#include <optional>
#include <vector>

#include "serve/openai/image_request.h"
#include "serve/openai/job_queue.h"
#include "tasks/image/generator.h"

namespace tachy::serve {

// Throws an ApiError for whatever the painter would refuse.
void check_order(const Painter& painter, const PictureOrder& order);

// Gives nothing if the pictures were no longer wanted.
std::optional<std::vector<Painting>> draw_order(Painter& painter, const PictureOrder& order, const Turn& turn);

}  // namespace tachy::serve
