#include "tasks/video_generation/video_generator.h"

#include "io/video/mp4.h"

namespace tachy {
namespace {

constexpr int64_t kStereo = 2;

constexpr auto kUse = Option::Use::request;
constexpr auto kPrompt = Option::text("prompt", "What is seen and heard").in(kUse).mandatory();
constexpr auto kImage = Option::data("image", "The first frame", "FILE").in(kUse);
constexpr auto kLastImage = Option::data("last_image", "The last frame", "FILE").in(kUse);
constexpr auto kLatents =
    Option::data("latents", "The noise of the key frames and the video", "FILE.npy").in(kUse).needing("audio_latents");
constexpr auto kAudioLatents =
    Option::data("audio_latents", "The noise of the sound", "FILE.npy").in(kUse).needing("latents");

constexpr auto kWidth =
    Option::integer("width", "In pixels (default: the model's, in an image's proportions)").needing("height");
constexpr auto kHeight = Option::integer("height", "In pixels").needing("width");
constexpr auto kFrames = Option::integer("frames", "Length (default: the model's)");
constexpr auto kSteps = Option::integer("steps", "Sampler steps (default: the model's)");

OptionTable settings_in(Option::Use use) { return {kWidth.in(use), kHeight.in(use), kFrames.in(use), kSteps.in(use)}; }

std::string encode_video(const Result& result, std::string_view /*extension*/) {
  const auto& video = std::get<ArrayView>(result.fields[0].value);
  const auto& audio = std::get<ArrayView>(result.fields[2].value);
  const std::span rgb(static_cast<const uint8_t*>(video.data), element_count(video.shape));
  const std::span samples(static_cast<const float*>(audio.data), element_count(audio.shape));
  const auto rate = [&](size_t field) { return static_cast<int64_t>(number_of(result.fields[field])); };
  return io::encode_mp4({video.shape[0], video.shape[1], video.shape[2], rgb}, rate(1), {rate(3), kStereo, samples});
}

void check_video_file(std::string_view extension) {
  if (extension == ".mp4") io::check_mp4_encoder();
}

}  // namespace

const Task video_generation::kTask{.name = "video_generation",
                                   .noun = "a text-to-video model",
                                   .command = "video",
                                   .summary = "Turn a prompt and key frames into a video with sound",
                                   .out = "FILE.mp4|FILE.npy",
                                   .options = OptionTable{kPrompt, kImage, kLastImage} + settings_in(kUse) +
                                              OptionTable{kSeed, kLatents, kAudioLatents} +
                                              settings_in(Option::Use::workload) + settings_in(Option::Use::samples),
                                   .encode = encode_video,
                                   .check_file = check_video_file,
                                   .has_large_results = true};

VideoSettings video_generation::settings_of(const Options& options) {
  return {options.integer(kWidth), options.integer(kHeight), options.integer(kFrames), options.integer(kSteps)};
}

Output video_generation::output_of(const GeneratedVideo& video) {
  constexpr int64_t kFramesApart = 16;
  const int64_t size = std::ssize(video.rgb) / video.shape[0];
  Output output;
  for (int64_t frame = 0; frame < video.shape[0]; frame += kFramesApart) {
    for (const float level : std::span(video.rgb).subspan(frame * size, size)) {
      output.normalized.push_back(level / 127.5F - 1);
    }
  }
  output.normalized.insert(output.normalized.end(), video.audio.begin(), video.audio.end());
  return output;
}

Result VideoGenerator::run(Fields request, Runner& runner) {
  const Task& task = video_generation::kTask;
  const Options given(options_to(kUse, task.options), request, task.noun);
  VideoPrompt prompt{.text = *given.text(kPrompt),
                     .settings = video_generation::settings_of(given),
                     .seed = static_cast<uint64_t>(given.integer(kSeed).value_or(0)),
                     .latents = given.find(kLatents),
                     .audio_latents = given.find(kAudioLatents)};
  if (const Field* image = given.find(kImage)) prompt.first_frame = image_of(*image);
  if (const Field* image = given.find(kLastImage)) prompt.last_frame = image_of(*image);

  GeneratedVideo video = generate(prompt, runner);
  const Shape audio_shape{std::ssize(video.audio) / kStereo, kStereo};
  return {
      {array_field("video", "|u1", video.shape, std::move(video.rgb)),
       number_field("fps", static_cast<double>(video.fps)), float_field("audio", audio_shape, std::move(video.audio)),
       number_field("sample_rate", static_cast<double>(video.sample_rate))},
      fmt::format(" at {} fps", video.fps)};
}

}  // namespace tachy
