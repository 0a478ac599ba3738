#include <algorithm>

#include "capi/loaded.h"
#include "tasks/video/inverse_dynamics.h"

using namespace tachy;
using namespace tachy::capi;

struct tachy_video_model : Loaded {
  using Loaded::Loaded;
  Warnings warnings;
};

tachy_status tachy_video_model_load(const char* model, const char* const* options, tachy_video_model** video_model) {
  return make_handle(video_model, "video_model", model, options, &video::kTask);
}

void tachy_video_model_free(tachy_video_model* video_model) {
  if (!is_forked()) delete video_model;
}

tachy_status tachy_video_model_infer(tachy_video_model* video_model, const tachy_field* fields, size_t field_count,
                                     tachy_video_listener listener, void* user, tachy_video_actions* actions) {
  thread_local Loaded::Answer last;
  thread_local std::vector<const char*> choices;
  return call([&] {
    require(actions, "actions");
    *actions = {};
    require(video_model, "video_model");
    last = video_model->run(fields, field_count, {listener, user, kInferring});
    choices.assign(last.choices.size() + 1, nullptr);
    std::ranges::transform(last.choices, choices.begin(), [](const std::string& text) { return text.c_str(); });
    const auto& values = std::get<ArrayView>(last.result.fields[0].value);
    *actions = {static_cast<const float*>(values.data), static_cast<size_t>(values.shape[0]),
                static_cast<size_t>(values.shape[1]), number_of(last.result.fields[1]), choices.data()};
    return last.warnings;
  });
}
