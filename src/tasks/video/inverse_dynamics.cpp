#include "tasks/video/inverse_dynamics.h"

namespace tachy {
namespace {

constexpr auto kUse = Option::Use::request;
constexpr auto kVideo =
    Option::path("video", "A video, or a folder of its frames as image files", "FILE|DIR").in(kUse).mandatory();
constexpr auto kPrompt =
    Option::text("prompt", "What happens in the video (default: the domain's sentence, if any)").in(kUse);
constexpr auto kNoise = Option::data("noise", "Every window's starting point", "FILE.npy").in(kUse);
constexpr auto kPlot = Option::output("plot", "Draw the path of av or camera_pose here", "FILE.svg").in(kUse);

decltype(VideoRequest::video) video_of(const Field& field) {
  if (const auto* file = std::get_if<File>(&field.value)) return file->path;
  const auto* array = std::get_if<ArrayView>(&field.value);
  const std::optional<int64_t> size = array != nullptr ? count_elements(array->shape, int64_t{1} << 48) : std::nullopt;
  if (!size || !array->type.is_byte() || array->shape.size() != 4 || array->shape[3] != 3 || !is_row_major(*array)) {
    throw unexpected(field, "row-major uint8 [frames, height, width, 3] or, except in a server, a path");
  }
  const Shape& shape = array->shape;
  return io::Frames{shape[0], shape[1], shape[2], std::span(static_cast<const uint8_t*>(array->data), *size)};
}

}  // namespace

const Task video::kTask{.name = "video",
                        .noun = "a video model",
                        .command = "infer-actions",
                        .summary = "Turn a video into the actions between its frames",
                        .out = "FILE.npy",
                        .options = {kVideo, kPrompt, kSeed, kNoise, kPlot}};

Result VideoModel::run(Fields request, Runner& runner) {
  const Options given(video::kTask.options, request, video::kTask.noun);
  const ActionSpace space = action_space();
  if (given.flag(kPlot) && !space.is_path)
    throw Error("--plot draws the path of av or camera_pose; this domain has none");
  VideoRequest asked{video_of(*given.find(kVideo)), given.text(kPrompt),
                     static_cast<uint64_t>(given.integer(kSeed).value_or(0))};
  check_prompt(asked.prompt.value_or(""));
  if (const Field* noise = given.find(kNoise))
    asked.noise = matrix_of(*noise, space.chunk, space.width, "a window's actions");

  const auto [values, fps] = infer(asked, runner);
  Result result{
      {float_field("actions", {std::ssize(values) / space.width, space.width}, values), number_field("fps", fps)},
      fmt::format(" at {:g} fps", fps)};
  if (given.flag(kPlot)) result.fields.push_back(text_field("plot", plot_path(values, space.units_per_metre, fps)));
  return result;
}

}  // namespace tachy
