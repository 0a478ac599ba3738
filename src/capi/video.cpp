#include <algorithm>

#include "capi/call.h"
#include "capi/fields.h"
#include "capi/notices.h"
#include "capi/options.h"
#include "capi/turns.h"
#include "engine/fields.h"
#include "tasks/video/inverse_dynamics.h"

using namespace tachy;
using namespace tachy::capi;

namespace {

decltype(VideoRequest::video) video_of(const Field& field) {
  const auto* array = std::get_if<ArrayView>(&field.value);
  if (array == nullptr) {
    const std::string_view path = std::get<std::string_view>(field.value);
    if (path.find('\0') != std::string_view::npos) throw Error("'video' holds a NUL character; expected a path");
    return path;
  }
  const Shape& shape = array->shape;
  const std::optional<int64_t> size = count_elements(shape, int64_t{1} << 48);
  const bool of_bytes = array->type.kind == ElementType::Kind::natural && array->type.size == 1;
  if (!of_bytes || shape.size() != 4 || shape[3] != 3 || !size || !is_row_major(*array)) {
    throw unexpected(field, "a path, or row-major uint8 [frames, height, width, 3]");
  }
  return io::Frames{shape[0], shape[1], shape[2], std::span(static_cast<const uint8_t*>(array->data), *size)};
}

std::vector<float> noise_of(const Field& field, const Shape& shape) {
  const std::string expected = fmt::format("floats {}: a window's actions", to_string(shape));
  const ArrayView matrix = numbers_of(field, 2, expected);
  if (matrix.shape != shape) throw unexpected(field, expected);
  return read_floats(matrix);
}

VideoRequest read_request(const std::vector<Field>& fields, const Shape& noise_shape) {
  check_keys(fields, "video", "noise");
  VideoRequest request;
  for (const Field& field : fields) {
    if (field.key == "video") {
      request.video = video_of(field);
    } else if (field.key == "prompt") {
      request.prompt = text_of(field);
    } else if (field.key == "seed") {
      request.seed = natural_of(field, UINT64_MAX);
    } else if (field.key == "noise") {
      request.noise = noise_of(field, noise_shape);
    } else {
      throw Error("a video model has no field '{}'; expected video, prompt, seed or noise", field.key);
    }
  }
  return request;
}

}  // namespace

struct tachy_video_model {
 public:
  tachy_video_model(const std::string& model, const VideoLoadOptions& options)
      : actions_(model, options.task, options.engine), notices_(options.quiet) {}

  VideoOutcome infer(const std::vector<Field>& fields, tachy_video_listener listener, void* user) {
    const VideoRequest request = read_request(fields, {actions_.task().chunk, width()});
    const std::lock_guard turn(turns_);
    VideoOutcome outcome = actions_.infer(request, [&](std::string_view task, int64_t done, int64_t total) {
      if (listener == nullptr || task != kInferring) return;
      if (listener(user, done, total) == 0)
        throw Error("the listener stopped the video after {} of {} windows", done, total);
    });
    notices_.show("using", outcome.choices);
    notices_.show("warning", outcome.warnings);
    return outcome;
  }

  [[nodiscard]] int64_t width() const { return actions_.domain().width; }

 private:
  VideoActions actions_;
  Notices notices_;
  Turns turns_{"model"};
};

tachy_status tachy_video_model_load(const char* model, const char* const* options, tachy_video_model** video_model) {
  return call([&] {
    require(static_cast<const void*>(video_model), "video_model");
    *video_model = nullptr;
    require(model, "model");
    *video_model = new tachy_video_model(model, read_video_options(options));
    return Warnings{};
  });
}

void tachy_video_model_free(tachy_video_model* video_model) {
  if (!is_forked()) delete video_model;
}

tachy_status tachy_video_model_infer(tachy_video_model* video_model, const tachy_field* fields, size_t field_count,
                                     tachy_video_listener listener, void* user, tachy_video_actions* actions) {
  thread_local VideoOutcome last;
  thread_local std::vector<const char*> choices;
  return call([&] {
    require(actions, "actions");
    *actions = {};
    require(video_model, "video_model");
    last = video_model->infer(read_fields(fields, field_count), listener, user);
    choices.assign(last.choices.size() + 1, nullptr);
    std::ranges::transform(last.choices, choices.begin(), [](const std::string& text) { return text.c_str(); });
    const auto width = static_cast<size_t>(video_model->width());
    *actions = {last.actions.data(), last.actions.size() / width, width, last.fps, choices.data()};
    return last.warnings;
  });
}
