// Text-to-image models: a prompt and perhaps reference images in, an image out.
#pragma once

#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "engine/model.h"
#include "io/image/image.h"

namespace tachy {

// The tasks of a `Progress` that may throw to end a drawing. A load reports others, from any thread.
inline constexpr std::string_view kDrawing = "Drawing";
inline constexpr std::string_view kDecoding = "Decoding";

struct ImageSize {
  static constexpr int64_t kGrain = 16;  // A token stands for so many pixels each way.
  static constexpr int64_t kLongest = 4096;

  int64_t width = 1024;
  int64_t height = 1024;

  [[nodiscard]] int64_t tokens() const { return width / kGrain * (height / kGrain); }
  // Throws if it cannot be drawn.
  void check() const;
};
// From "WxH". Throws if it is not that, or no size that can be drawn.
ImageSize image_size_named(std::string_view text);

// What is not set takes the model's usual value.
struct ImageRequest {
  std::string prompt;
  ImageSize size;
  std::optional<int64_t> steps;
  std::optional<double> guidance;
  std::optional<std::string> computed_steps;  // As `computed_steps_named` takes them.
  uint64_t seed = 0;
  std::vector<float> latents;         // In place of the seed's noise: [tokens, `token_width`].
  std::vector<io::Image> references;  // From `ImageModel::fit_reference`.
};

struct GeneratedImage {
  io::Image image;
  std::vector<std::string> warnings;
};

// What a family of text-to-image models derives from. An image or a reference image of another size than the last loads
// the model again.
class ImageModel : public Model {
 public:
  explicit ImageModel(const Options& options);

  Result run(Fields request, Runner& runner) final;
  // `data` is a text file, with a prompt on each line.
  Samples samples(const std::filesystem::path& data, const Reporter& reporter) final;

  // A reference image as the model reads it, with sides that can be drawn. Throws if the model takes none, or not this
  // one; messages call it `name`.
  [[nodiscard]] virtual io::Image fit_reference(io::Image image, const std::string& name) const = 0;
  // Throws what `draw` would about the request itself. Any thread may call it at any time.
  virtual void check(const ImageRequest& request) const = 0;
  virtual GeneratedImage draw(const ImageRequest& request, Runner& runner) = 0;
  [[nodiscard]] virtual int64_t token_width() const = 0;

  const ImageSize usual_size;
};

namespace image {

extern const Task kTask;
inline constexpr int kMostReferences = 16;
inline constexpr auto kSteps =
    Option::integer("steps", "Sampler steps (default: the model's)", 1, 1000).in(Option::Use::request);

}  // namespace image
}  // namespace tachy
