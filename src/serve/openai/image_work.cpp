#include "serve/openai/image_work.h"

namespace tachy::serve {
namespace {

struct Unwanted : std::exception {};

}  // namespace

void check_order(const ImageModel& model, const ImageOrder& order) try {
  model.check(order.first);
} catch (const Error& error) {
  throw ApiError(400, error.what());
}

std::optional<std::vector<GeneratedImage>> draw_order(ImageModel& model, Runner& runner, const ImageOrder& order,
                                                      const Turn& turn) try {
  runner.reporter.progress = [turn](std::string_view task, int64_t /*done*/, int64_t /*total*/) {
    if ((task == kDrawing || task == kDecoding) && !turn.is_wanted()) throw Unwanted();
  };
  std::vector<GeneratedImage> images;
  for (ImageRequest request = order.first; std::ssize(images) < order.count; ++request.seed) {
    images.push_back(model.draw(request, runner));
  }
  return images;
} catch (const Unwanted&) {
  return std::nullopt;
}

}  // namespace tachy::serve
