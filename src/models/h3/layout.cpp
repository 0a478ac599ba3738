#include "models/h3/layout.h"

#include <algorithm>
#include <cmath>

namespace tachy::h3 {
namespace {

constexpr int64_t kFewestFrames = 124;  // The whole numbers of clips between 5 and 15 seconds.
constexpr int64_t kMostFrames = 345;
constexpr int64_t kLongestSide = 4096;
constexpr int64_t kUsualSteps = 50;
constexpr int64_t kMostSteps = 200;  // Each takes 26 MB of modulations.
constexpr int64_t kMostRows = 1 << 17;
constexpr int64_t kTextGrain = 256;  // Prompts of similar lengths share a graph.

// Width and height.
std::pair<int64_t, int64_t> canvas_for(int64_t across, int64_t down, const Config& config) {
  constexpr double kLongestRatio = 4;
  const double ratio = static_cast<double>(across) / static_cast<double>(down);
  if (ratio > kLongestRatio || ratio < 1 / kLongestRatio) {
    throw Error("the image is {}x{}; expected proportions from 1:4 to 4:1. Crop it", across, down);
  }
  const auto edge = static_cast<double>(config.short_edge);
  const double width = ratio >= 1 ? edge * ratio : edge;
  const double height = ratio >= 1 ? edge : edge / ratio;
  const double scale = std::min(std::sqrt(static_cast<double>(config.most_pixels) / (width * height)), 1.0);
  const auto whole = [&](double side) {
    return std::max<int64_t>(std::llrint(side * scale / kRowPixels), 1) * kRowPixels;
  };
  return {whole(width), whole(height)};
}

// Each side is centred on 16, and a square spans 0 to 32.
double place_along(int64_t index, int64_t count, const Sizes& sizes) {
  constexpr double kSpan = 32;
  const double step = kSpan / std::sqrt(static_cast<double>(sizes.frame_rows()));
  return kSpan / 2 + step * (static_cast<double>(index) - static_cast<double>(count) / 2);
}

// The first of the frames that a latent frame stands for.
int64_t first_frame_of(int64_t latent) {
  const int64_t within = latent % kClipLatents;
  return latent / kClipLatents * kClipFrames + (within == 0 ? 0 : 1 + (within - 1) * kLatentFrames);
}

}  // namespace

Sizes Sizes::of(const VideoSettings& settings, const std::vector<io::Image>& key_frames, const Config& config) {
  const auto [width, height] = settings.width       ? std::pair(*settings.width, settings.height.value())
                               : key_frames.empty() ? canvas_for(16, 9, config)
                                                    : canvas_for(key_frames[0].width, key_frames[0].height, config);
  if (width % kRowPixels != 0 || height % kRowPixels != 0 || std::max(width, height) > kLongestSide) {
    throw Error("the size is {}x{}; expected multiples of {} up to {}, such as 1344x768", width, height, kRowPixels,
                kLongestSide);
  }
  const nn::Qwen3VlProcessor& processor = config.processor;
  if (!key_frames.empty() && (width * height < processor.min_pixels || width * height > processor.max_pixels)) {
    throw Error("the size is {}x{}; with a key frame, expected {} to {} pixels, which Qwen3-VL reads unscaled", width,
                height, processor.min_pixels, processor.max_pixels);
  }
  const int64_t asked = settings.frames.value_or(kFewestFrames);
  const int64_t frames = round_up(asked - kTailFrames, kClipFrames) + kTailFrames;
  if (frames < kFewestFrames || frames > kMostFrames) {
    throw Error("the frames are {}; expected {} to {}, which is 5 to 15 seconds", asked, kFewestFrames, kMostFrames);
  }
  const int64_t steps = settings.steps.value_or(kUsualSteps);
  if (steps < 2 || steps > kMostSteps) throw Error("the steps are {}; expected 2 to {}", steps, kMostSteps);
  return {width, height, frames, steps, std::ssize(key_frames)};
}

void Sizes::hold(int64_t tokens) {
  text_rows = std::max(text_rows, round_up(tokens, kTextGrain));
  if (rows() <= kMostRows) return;
  throw Error("{} frames of {}x{} make {} rows with the prompt; expected at most {}. Make the video smaller or shorter",
              frames, width, height, rows(), kMostRows);
}

std::vector<float> noise_levels(int64_t steps, float shift) {
  std::vector<float> levels(steps);
  for (int64_t i = 0; i < steps; ++i) {
    const float even = static_cast<float>(steps - 1 - i) / static_cast<float>(steps - 1);
    levels[i] = shift * even / (1 + (shift - 1) * even);
  }
  return levels;
}

std::vector<Times> schedule_of(int64_t steps, const Config& config) {
  const std::vector<float> video = noise_levels(steps, config.video_shift);
  const std::vector<float> audio = noise_levels(steps, config.audio_shift);
  std::vector<Times> schedule(steps - 1);
  for (size_t pass = 0; pass < schedule.size(); ++pass) {
    const float time = 1 - video[pass];
    schedule[pass] = {time, time, 1 - audio[pass], std::max(time, kKeyFrameTime)};
  }
  return schedule;
}

TextLayout::TextLayout(const Prompt& prompt, const Sizes& sizes)
    : tokens(prompt.tokens), sources(sizes.text_rows), is_image(sizes.text_rows) {
  tokens.resize(sizes.text_rows);
  int32_t source = 0;
  for (int64_t row = 0, next = 0; row < sizes.text_rows;) {
    // A token of text is placed as an image of one row would be.
    const bool starts_image = std::ranges::count(prompt.images, row) > 0;
    const int64_t down = starts_image ? sizes.down() : 1;
    const int64_t across = starts_image ? sizes.across() : 1;
    for (int64_t i = 0; i < down * across; ++i, ++row) {
      for (const int64_t position : {next, next + i / across, next + i % across}) {
        positions.push_back(static_cast<float>(position));
      }
      is_image[row] = starts_image ? 1 : 0;
      if (starts_image) sources[row] = source++;
    }
    next += std::max(down, across);
  }
}

// The text's tokens count the time up, and the video and its sound go on from there, by one for each audio latent.
SequenceLayout::SequenceLayout(const Prompt& prompt, const std::vector<Anchor>& anchors, const Sizes& sizes) {
  const auto start = static_cast<double>(prompt.tokens.size());
  const auto add_frame = [&](Role role, int64_t frame) {
    for (int64_t i = 0; i < sizes.frame_rows(); ++i) {
      add(role, start + static_cast<double>(frame * kAudioLatentsPerSecond) / kFps,
          place_along(i / sizes.across(), sizes.down(), sizes), place_along(i % sizes.across(), sizes.across(), sizes));
    }
  };
  for (const Anchor anchor : anchors) add_frame(Role::key_frame, anchor == Anchor::first ? 0 : sizes.frames - 1);
  for (int64_t latent = 0; latent < sizes.latent_frames(); ++latent) add_frame(Role::video, first_frame_of(latent));
  // The sound's channels stand at the two ends of the width.
  for (const int64_t column : {int64_t{0}, sizes.across() - 1}) {
    for (int64_t i = 0; i < sizes.audio_latents(); ++i) {
      add(Role::audio, start + static_cast<double>(i), 0, place_along(column, sizes.across(), sizes));
    }
  }
  for (int64_t row = 0; row < sizes.text_rows; ++row) {
    const auto has_it = [&](int64_t first) { return first - 1 <= row && row <= first + sizes.frame_rows(); };
    add(std::ranges::any_of(prompt.images, has_it) ? Role::video : Role::text, static_cast<double>(row), 0, 0);
  }
}

void SequenceLayout::add(Role role, double time, double down, double across) {
  roles.push_back(role);
  for (const double position : {time, down, across}) positions.push_back(static_cast<float>(position));
}

std::vector<int32_t> SequenceLayout::modulations(int64_t pass) const {
  std::vector<int32_t> rows(roles.size());
  std::ranges::transform(roles, rows.begin(),
                         [&](Role role) { return static_cast<int32_t>(pass * kRoles + static_cast<int64_t>(role)); });
  return rows;
}

}  // namespace tachy::h3
