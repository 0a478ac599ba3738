// Models that make a video with sound: a prompt, and perhaps its first and last frames, in.
#pragma once

#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "engine/model.h"
#include "io/image/image.h"

namespace tachy {

// What is not set takes the model's usual value.
struct VideoSettings {
  std::optional<int64_t> width, height;  // Both or neither.
  std::optional<int64_t> frames;
  std::optional<int64_t> steps;
};

struct VideoPrompt {
  std::string text;
  std::optional<io::Image> first_frame, last_frame;
  VideoSettings settings;
  uint64_t seed = 0;
  // Both or neither, in place of the seed's noise. They are still fields, as only the family knows their shapes.
  const Field* latents = nullptr;
  const Field* audio_latents = nullptr;
};

struct GeneratedVideo {
  Shape shape;  // [frames, height, width, 3]
  std::vector<uint8_t> rgb;
  int64_t fps = 0;
  std::vector<float> audio;  // [samples, 2]
  int64_t sample_rate = 0;
};

// What a family of such models derives from.
class VideoGenerator : public Model {
 public:
  using Model::Model;

  Result run(Fields request, Runner& runner) final;
  virtual GeneratedVideo generate(const VideoPrompt& prompt, Runner& runner) = 0;
};

namespace video_generation {

extern const Task kTask;

// Tasks of a `Progress`.
inline constexpr std::string_view kDenoising = "Denoising";
inline constexpr std::string_view kDecoding = "Decoding";

// From a request's fields, or from a tool's options.
VideoSettings settings_of(const Options& options);
// For `check` and `calibrate`: some of the frames, as all would take gigabytes, and then the sound.
Output output_of(const GeneratedVideo& video);

}  // namespace video_generation
}  // namespace tachy
