// One request's calls to a runner. The host carries every value between entry points, since their stages may be loaded
// in turn, and takes the sampler's steps, so that a request can be stopped between two.
#include "models/h3/pipeline.h"

#include <algorithm>
#include <array>

#include "engine/checks.h"
#include "models/h3/key_frames.h"
#include "models/h3/tiles.h"

namespace tachy::h3 {
namespace {

constexpr int64_t kDecodedLatents = kClipLatents + kTailLatents;

void require_finite(std::span<const float> values) {
  if (all_finite(values)) return;
  throw Error("the video is not finite; the weights or the latents may be damaged, or need a wider --precision");
}

class Request {
 public:
  Request(const Pipeline& pipeline, const Inputs& inputs, Runner& runner)
      : pipeline_(pipeline),
        sizes_(pipeline.sizes),
        config_(pipeline.config),
        inputs_(inputs),
        runner_(runner),
        layout_(inputs.prompt, inputs.anchors, sizes_),
        token_count_{static_cast<int32_t>(inputs.prompt.tokens.size())},
        video_(inputs.video_noise),
        audio_(inputs.audio_noise) {}

  // The tile that starts at this latent.
  [[nodiscard]] std::vector<float> encode_tile(const io::Image& image, int64_t top, int64_t left) const {
    const int64_t line = Tiles(sizes_.width, 1).size * 3;
    std::vector<float> pixels(Tiles(sizes_.height, 1).size * line);
    const uint8_t* corner = &image.rgb[(top * image.width + left) * kLatentPixels * 3];
    for (int64_t i = 0; i < std::ssize(pixels); ++i) {
      const uint8_t level = corner[i / line * image.width * 3 + i % line];
      pixels[i] = static_cast<float>(level) / 255;
    }
    ports(Pipeline::kKeyFrame).write("pixels", pixels);
    return run(Pipeline::kKeyFrame, "moments");
  }

  void encode_key_frames() {
    const int64_t size = sizes_.frame_rows() * config_.video_row_width();
    for (int64_t i = 0; i < sizes_.key_frames; ++i) {
      const std::vector<float> moments =
          join_tiles({sizes_.height, kLatentPixels}, {sizes_.width, kLatentPixels}, 1, 2 * config_.video.channels(),
                     [&](int64_t top, int64_t left) { return encode_tile(inputs_.key_frames[i], top, left); });
      draw_key_frame(moments, config_.video, sizes_, std::span(video_).subspan(i * size, size));
    }
  }

  void encode_text() {
    const TextLayout layout(inputs_.prompt, sizes_);
    const Ports qwen = ports(Pipeline::kText);
    qwen.write("tokens", layout.tokens);
    qwen.write("positions", layout.positions);
    qwen.write("start", std::array{int32_t{0}});
    if (sizes_.key_frames > 0) {
      qwen.write("images", normalised_planes(inputs_.key_frames, config_.processor));
      qwen.write("sources", layout.sources);
      qwen.write("is_image", layout.is_image);
    }
    text_ = run(Pipeline::kText, "rows");
    write_text(Pipeline::kRefine);
    text_ = run(Pipeline::kRefine, "rows");
  }

  // One pass, and Euler's step for each modality on its own schedule. The key frames stay as they are.
  void denoise(int64_t pass) {
    write_text(Pipeline::kPass);
    const Ports own = ports(Pipeline::kPass);
    own.write("video", video_);
    own.write("audio", audio_);
    own.write("positions", layout_.positions);
    own.write("modulations", layout_.modulations(pass));
    const auto follow = [&](std::span<float> x, const std::vector<float>& velocity, float shift) {
      require_finite(velocity);
      const std::vector<float> levels = noise_levels(sizes_.steps, shift);
      x = x.last(velocity.size());
      for (size_t i = 0; i < x.size(); ++i) x[i] += (levels[pass] - levels[pass + 1]) * velocity[i];
    };
    follow(video_, run(Pipeline::kPass, "video_velocity"), config_.video_shift);
    follow(audio_, own.floats("audio_velocity"), config_.audio_shift);
  }

  // The tile that starts at this pixel, of a clip and the start of the next.
  [[nodiscard]] std::vector<float> decode_tile(int64_t clip, int64_t top, int64_t left) const {
    const int64_t channels = config_.video.channels();
    const int64_t height = Tiles(sizes_.height, kLatentPixels).size;
    const int64_t width = Tiles(sizes_.width, kLatentPixels).size;
    std::vector<float> latents;
    for (int64_t frame = clip * kClipLatents; frame < clip * kClipLatents + kDecodedLatents; ++frame) {
      const float* rows = &video_[(sizes_.key_rows() + frame * sizes_.frame_rows()) * config_.video_row_width()];
      for (int64_t i = 0; i < height * width * channels; ++i) {
        const int64_t y = top / kLatentPixels + i / channels / width;
        const int64_t x = left / kLatentPixels + i / channels % width;
        latents.push_back(rows[place_in_rows(y, x, i % channels, channels, sizes_)]);
      }
    }
    ports(Pipeline::kClip).write("latents", latents);
    return run(Pipeline::kClip, "pixels");
  }

  // A clip fades in from what the one before it made of its start.
  [[nodiscard]] std::vector<uint8_t> decode_frames() const {
    constexpr int64_t kLeading = kClipLatents * kLatentFrames - kClipFrames;  // Decoded before a clip's first frame.
    const Tiles down(sizes_.height, 1);
    const Tiles across(sizes_.width, 1);
    const int64_t size = sizes_.height * sizes_.width * 3;
    const int64_t tiles = sizes_.clips() * std::ssize(down.starts) * std::ssize(across.starts);
    std::vector<uint8_t> rgb(sizes_.frames * size);
    uint8_t* next = rgb.data();
    const auto append = [&](std::span<const float> values) {
      require_finite(values);
      for (const float x : values) *next++ = static_cast<uint8_t>(std::lrint(std::clamp(x, 0.0F, 1.0F) * 255));
    };
    std::vector<float> tail;
    for (int64_t clip = 0, done = 0; clip < sizes_.clips(); ++clip) {
      std::vector<float> frames =
          join_tiles(down, across, kDecodedLatents * kLatentFrames, 3, [&](int64_t top, int64_t left) {
            runner_.reporter.progress(video_generation::kDecoding, done++, tiles);
            return decode_tile(clip, top, left);
          });
      const std::span own = std::span(frames).subspan(kLeading * size, kClipFrames * size);
      for (int64_t i = 0; clip > 0 && i < kTailFrames; ++i) fade(&tail[i * size], &own[i * size], size, i, kTailFrames);
      append(own);
      tail.assign(frames.end() - kTailFrames * size, frames.end());
    }
    append(tail);
    runner_.reporter.progress(video_generation::kDecoding, tiles, tiles);
    return rgb;
  }

  // [samples, 2]
  [[nodiscard]] std::vector<float> decode_waveform() const {
    ports(Pipeline::kSound).write("latents", audio_);
    const std::vector<float> apart = run(Pipeline::kSound, "samples");
    require_finite(apart);
    const int64_t count = std::ssize(apart) / kSoundChannels;
    std::vector<float> samples(apart.size());
    for (int64_t i = 0; i < std::ssize(samples); ++i)
      samples[i] = apart[i % kSoundChannels * count + i / kSoundChannels];
    return samples;
  }

 private:
  [[nodiscard]] Ports ports(Pipeline::Entry entry) const { return runner_.ports(pipeline_.index_of(entry)); }

  [[nodiscard]] std::vector<float> run(Pipeline::Entry entry, const char* output) const {
    runner_.run(pipeline_.index_of(entry));
    return ports(entry).floats(output);
  }

  void write_text(Pipeline::Entry entry) const {
    ports(entry).write("text", text_);
    ports(entry).write("token_count", token_count_);
  }

  const Pipeline& pipeline_;
  const Sizes& sizes_;
  const Config& config_;
  const Inputs& inputs_;
  Runner& runner_;
  SequenceLayout layout_;
  std::array<int32_t, 1> token_count_;
  std::vector<float> video_, audio_, text_;  // The sequence's rows.
};

}  // namespace

GeneratedVideo Pipeline::generate(const Inputs& inputs, Runner& runner) const {
  Request request(*this, inputs, runner);
  request.encode_key_frames();
  request.encode_text();
  const int64_t passes = sizes.steps - 1;
  for (int64_t pass = 0; pass < passes; ++pass) {
    runner.reporter.progress(video_generation::kDenoising, pass, passes);
    request.denoise(pass);
  }
  runner.reporter.progress(video_generation::kDenoising, passes, passes);
  return {.shape = {sizes.frames, sizes.height, sizes.width, 3},
          .rgb = request.decode_frames(),
          .fps = kFps,
          .audio = request.decode_waveform(),
          .sample_rate = config.vocoder.sample_rate()};
}

void Pipeline::tour(const Inputs& inputs, Runner& runner) const {
  Request request(*this, inputs, runner);
  if (sizes.key_frames > 0) std::ignore = request.encode_tile(inputs.key_frames[0], 0, 0);
  request.encode_text();
  request.denoise(0);
  std::ignore = request.decode_tile(0, 0, 0);
  std::ignore = request.decode_waveform();
}

}  // namespace tachy::h3
