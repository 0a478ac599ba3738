#include "capi/loaded.h"
#include "tasks/image/generator.h"

using namespace tachy;
using namespace tachy::capi;

struct tachy_painter : Loaded {
  using Loaded::Loaded;
  Warnings warnings;
};

tachy_status tachy_painter_load(const char* model, const char* const* options, tachy_painter** painter) {
  return make_handle(painter, "painter", model, options, &image::kTask);
}

void tachy_painter_free(tachy_painter* painter) {
  if (!is_forked()) delete painter;
}

tachy_status tachy_painter_draw(tachy_painter* painter, const tachy_field* fields, size_t field_count,
                                tachy_painter_listener listener, void* user, tachy_picture* picture) {
  thread_local Loaded::Answer last;
  return call([&] {
    require(picture, "picture");
    *picture = {};
    require(painter, "painter");
    last = painter->run(fields, field_count, {listener, user, kDrawing});
    const auto& image = std::get<ArrayView>(last.result.fields.front().value);
    *picture = {static_cast<const uint8_t*>(image.data), static_cast<size_t>(image.shape[0]),
                static_cast<size_t>(image.shape[1])};
    return last.warnings;
  });
}
