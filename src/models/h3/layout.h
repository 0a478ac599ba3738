// A request's sizes, and where each row of its sequence stands in space and time.
#pragma once

#include <vector>

#include "models/h3/prompt.h"
#include "models/h3/transformer.h"
#include "tasks/video_generation/video_generator.h"

namespace tachy::h3 {

inline constexpr int64_t kSoundChannels = 2;
inline constexpr float kKeyFrameTime = 0.999F;  // Key frames keep this little noise throughout.

// All that a graph is compiled for.
struct Sizes {
  int64_t width = 0;
  int64_t height = 0;
  int64_t frames = 0;
  int64_t steps = 0;  // As diffusers counts them: the noise levels, the last of which is 0 and takes no pass.
  int64_t key_frames = 0;
  int64_t text_rows = 0;  // With their padding.

  // A video whose size is not given has the proportions of its first key frame, if it has one. Throws if the settings
  // are past the limits.
  static Sizes of(const VideoSettings& settings, const std::vector<io::Image>& key_frames, const Config& config);
  // Makes room for a prompt of so many tokens. Throws if the sequence is then too long.
  void hold(int64_t tokens);

  [[nodiscard]] int64_t down() const { return height / kRowPixels; }
  [[nodiscard]] int64_t across() const { return width / kRowPixels; }
  [[nodiscard]] int64_t clips() const { return frames / kClipFrames; }
  [[nodiscard]] int64_t latent_frames() const { return clips() * kClipLatents + kTailLatents; }
  [[nodiscard]] int64_t audio_latents() const { return (frames * kAudioLatentsPerSecond + kFps / 2) / kFps; }

  [[nodiscard]] int64_t frame_rows() const { return down() * across(); }
  [[nodiscard]] int64_t key_rows() const { return key_frames * frame_rows(); }
  [[nodiscard]] int64_t video_rows() const { return key_rows() + latent_frames() * frame_rows(); }
  [[nodiscard]] int64_t audio_rows() const { return kSoundChannels * audio_latents(); }
  [[nodiscard]] int64_t rows() const { return video_rows() + audio_rows() + text_rows; }
};

// From 1 down to 0. A `shift` above 1 crowds them at the noisy end.
std::vector<float> noise_levels(int64_t steps, float shift);
std::vector<Times> schedule_of(int64_t steps, const Config& config);

// Qwen3-VL's inputs, each for `text_rows` rows.
struct TextLayout {
  TextLayout(const Prompt& prompt, const Sizes& sizes);

  std::vector<int32_t> tokens;
  std::vector<float> positions;  // In threes.
  std::vector<int32_t> sources;  // Among the rows of all images.
  std::vector<float> is_image;
};

enum class Anchor : uint8_t { first, last };

// The transformer's, in the order of `Sequence`.
struct SequenceLayout {
  SequenceLayout(const Prompt& prompt, const std::vector<Anchor>& anchors, const Sizes& sizes);

  // As `Sequence::modulations`.
  [[nodiscard]] std::vector<int32_t> modulations(int64_t pass) const;

  std::vector<float> positions;  // In threes.
  std::vector<Role> roles;

 private:
  void add(Role role, double time, double down, double across);
};

}  // namespace tachy::h3
