#include "tasks/image/generator.h"

#include <algorithm>

#include "capi/call.h"
#include "capi/fields.h"
#include "capi/notices.h"
#include "capi/options.h"
#include "capi/turns.h"
#include "engine/fields.h"

using namespace tachy;
using namespace tachy::capi;

namespace {

int64_t count_of(const Field& field) { return static_cast<int64_t>(natural_of(field, INT32_MAX)); }

std::string steps_of(const Field& field) {
  const auto* array = std::get_if<ArrayView>(&field.value);
  return array == nullptr || array->type.is_text() ? text_of(field) : std::to_string(count_of(field));
}

std::vector<float> latents_of(const Field& field, PictureSize size, int64_t token_width) {
  const Shape shape{size.tokens(), token_width};
  const std::string expected = fmt::format("floats {}: a row for each 16x16 pixels", to_string(shape));
  const ArrayView matrix = numbers_of(field, 2, expected, shape[0] * shape[1]);
  if (matrix.shape != shape) throw unexpected(field, expected);
  return read_floats(matrix);
}

PictureRequest read_request(const std::vector<Field>& fields, const Painter& painter) {
  check_keys(fields, "prompt", "latents");
  PictureRequest request;
  for (const Field& field : fields) {
    if (field.key == "prompt") {
      request.prompt = text_of(field);
    } else if (field.key == "width") {
      request.size.width = count_of(field);
    } else if (field.key == "height") {
      request.size.height = count_of(field);
    } else if (field.key == "steps") {
      request.steps = count_of(field);
    } else if (field.key == "guidance") {
      request.guidance = read_floats(numbers_of(field, 0, "a number"))[0];
    } else if (field.key == "compute_steps") {
      request.computed_steps = steps_of(field);
    } else if (field.key == "seed") {
      request.seed = natural_of(field, UINT64_MAX);
    } else if (field.key != "latents") {
      throw Error(
          "a painter has no field '{}'; expected prompt, width, height, steps, guidance, compute_steps, seed or "
          "latents",
          field.key);
    }
  }
  if (const auto latents = std::ranges::find(fields, "latents", &Field::key); latents != fields.end()) {
    painter.check(request);  // The size bounds what is read.
    request.latents = latents_of(*latents, request.size, painter.token_width());
  }
  return request;
}

}  // namespace

struct tachy_painter {
 public:
  tachy_painter(const std::string& model, const PainterLoadOptions& options)
      : painter_(model, options.painter, options.engine), notices_(options.quiet) {}

  Painting draw(const std::vector<Field>& fields, tachy_painter_listener listener, void* user) {
    const PictureRequest request = read_request(fields, painter_);
    const std::lock_guard turn(turns_);
    Painting painting = painter_.draw(request, [&](std::string_view task, int64_t done, int64_t total) {
      if (listener == nullptr || task != kDrawing) return;
      if (listener(user, done, total) == 0)
        throw Error("the listener stopped the picture after {} of {} steps", done, total);
    });
    notices_.show("warning", painting.warnings);
    return painting;
  }

 private:
  Painter painter_;
  Notices notices_;
  Turns turns_{"painter"};
};

tachy_status tachy_painter_load(const char* model, const char* const* options, tachy_painter** painter) {
  return call([&] {
    require(static_cast<const void*>(painter), "painter");
    *painter = nullptr;
    require(model, "model");
    *painter = new tachy_painter(model, read_painter_options(options));
    return Warnings{};
  });
}

void tachy_painter_free(tachy_painter* painter) {
  if (!is_forked()) delete painter;
}

tachy_status tachy_painter_draw(tachy_painter* painter, const tachy_field* fields, size_t field_count,
                                tachy_painter_listener listener, void* user, tachy_picture* picture) {
  thread_local Painting last;
  return call([&] {
    require(picture, "picture");
    *picture = {};
    require(painter, "painter");
    last = painter->draw(read_fields(fields, field_count), listener, user);
    *picture = {last.image.rgb.data(), static_cast<size_t>(last.image.height), static_cast<size_t>(last.image.width)};
    return last.warnings;
  });
}
