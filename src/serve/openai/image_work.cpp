#include "serve/openai/image_work.h"

namespace tachy::serve {
namespace {

struct Unwanted : std::exception {};

}  // namespace

void check_order(const Painter& painter, const PictureOrder& order) try {
  painter.check(order.first);
} catch (const Error& error) {
  throw ApiError(400, error.what());
}

std::optional<std::vector<Painting>> draw_order(Painter& painter, const PictureOrder& order, const Turn& turn) try {
  const Progress watch = [&](std::string_view task, int64_t /*done*/, int64_t /*total*/) {
    if ((task == kDrawing || task == kDecoding) && !turn.is_wanted()) throw Unwanted();
  };
  std::vector<Painting> paintings;
  for (PictureRequest request = order.first; std::ssize(paintings) < order.count; ++request.seed) {
    paintings.push_back(painter.draw(request, watch));
  }
  return paintings;
} catch (const Unwanted&) {
  return std::nullopt;
}

}  // namespace tachy::serve
