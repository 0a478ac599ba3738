// FLUX from end to end: a prompt in, a picture out.
#pragma once

#include <filesystem>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "engine/engine.h"
#include "io/image/image.h"

namespace tachy {

// The tasks of a `Progress` that may throw to end a drawing. A load reports others, from any thread.
inline constexpr std::string_view kDrawing = "Drawing";
inline constexpr std::string_view kDecoding = "Decoding";

struct PainterOptions {
  std::vector<std::string> loras;  // Each "FILE" or "FILE=STRENGTH".
  // The side of the tiles in which pictures are decoded, or 0 for none. By default, only where memory is short.
  std::optional<int64_t> tile;
  std::optional<int64_t> tokens;  // That a prompt is padded or cut to.
};

struct PictureSize {
  int64_t width = 1024;
  int64_t height = 1024;

  bool operator==(const PictureSize&) const = default;
  [[nodiscard]] int64_t tokens() const;
};

// From "WxH". Throws if it is not that, or no size that can be drawn.
PictureSize picture_size_named(std::string_view text);

// What is not set takes the model's usual value.
struct PictureRequest {
  std::string prompt;
  PictureSize size;
  std::optional<int64_t> steps;
  std::optional<double> guidance;
  std::optional<std::string> computed_steps;  // As `computed_steps_named` takes them.
  uint64_t seed = 0;
  std::vector<float> latents;  // In place of the seed's noise: [height / 16, width / 16, `token_width`].
};

struct Painting {
  io::Image image;
  std::vector<std::string> warnings;
};

// One thread uses it at a time. After an error that is no DeviceError, it takes the next request as usual.
class Painter {
 public:
  // `model` is a diffusers folder, or the id of one in the hub's cache. It is checked here, but loaded only by the
  // first request, and again by one of another size than the last.
  Painter(const std::string& model, const PainterOptions& options, const EngineOptions& engine);
  ~Painter();

  // Throws what `draw` would about the request itself. Any thread may call it at any time.
  void check(const PictureRequest& request) const;
  // What `progress` throws ends the drawing.
  Painting draw(const PictureRequest& request, const Progress& progress);

  [[nodiscard]] int64_t token_width() const;

 private:
  struct Parts;
  std::unique_ptr<Parts> parts_;
};

}  // namespace tachy
