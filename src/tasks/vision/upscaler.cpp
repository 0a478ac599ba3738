#include "tasks/vision/upscaler.h"

#include <algorithm>
#include <cmath>

#include "core/error.h"
#include "engine/ports.h"
#include "graph/ops.h"
#include "io/hub.h"
#include "io/tensors/safetensors.h"
#include "models/esrgan/esrgan.h"
#include "nn/spatial/resampling.h"

namespace tachy {
namespace {

// libpng writes at most 4 GB of pixels.
constexpr int64_t kMaxResultPixels = int64_t{1} << 30;

// How one side of a picture is cut into tiles of one size, which share a plan.
class Side {
 public:
  // As spandrel does, it is first padded to two pixels, or for a model that unshuffles to a multiple of four.
  Side(int64_t pixels, int64_t tile, const esrgan::Config& config)
      : pixels_(pixels),
        padded_(config.unshuffle > 1 ? round_up(pixels, kUnit) : std::max<int64_t>(pixels, 2)),
        size_(padded_) {
    if (tile == 0 || pixels <= tile) return;
    const int64_t inner = padded_ - 2 * kTileContext;
    count_ = ceil_div(inner, (tile - 2 * kTileContext) / kUnit * kUnit);
    size_ = round_up(ceil_div(inner, count_), kUnit) + 2 * kTileContext;
  }

  [[nodiscard]] int64_t size() const { return size_; }
  [[nodiscard]] int64_t count() const { return count_; }
  [[nodiscard]] int64_t start(int64_t tile) const {
    return std::min(tile * (size_ - 2 * kTileContext), padded_ - size_);
  }
  // The tile gives the pixels from here to the next one's seam.
  [[nodiscard]] int64_t seam(int64_t tile) const {
    if (tile == 0 || tile == count_) return tile == 0 ? 0 : pixels_;
    return (start(tile - 1) + size_ + start(tile)) / 2;
  }
  // Padding reflects the picture, as far as that goes.
  [[nodiscard]] int64_t source(int64_t tile, int64_t i) const {
    return std::max<int64_t>(pixels_ - 1 - std::abs(pixels_ - 1 - start(tile) - i), 0);
  }

 private:
  static constexpr int64_t kUnit = 4;

  int64_t pixels_;
  int64_t padded_;
  int64_t size_;
  int64_t count_ = 1;
};

}  // namespace

Upscaled upscale(const std::string& model, const io::Image& picture, int64_t tile, const EngineOptions& options,
                 const Progress& progress) {
  if (tile != 0 && tile < kSmallestTile)
    throw Error("--tile is {}; expected at least {}, or 0 for none", tile, kSmallestTile);
  const std::string file = io::require_weights(model);
  StoredWeights weights(file, io::read_weights(file, io::OtherTypes::convert));
  const std::optional<esrgan::Config> config = esrgan::find_config(weights);
  if (!config) throw Error("{} holds no RRDBNet; expected the weights of Real-ESRGAN, BSRGAN or ESRGAN", file);
  if (picture.height * picture.width * config->scale() * config->scale() > kMaxResultPixels) {
    throw Error("the result would be {}x{}; expected at most {} pixels. Crop the image",
                picture.width * config->scale(), picture.height * config->scale(), kMaxResultPixels);
  }
  const Side down(picture.height, tile, *config);
  const Side across(picture.width, tile, *config);
  const auto write_graph = [&] {
    Graph graph;
    graph.begin_entry("upscale");
    const Value levels = graph.input("levels", DType::f32, {down.size(), across.size(), 3});
    graph.output("levels", nn::as_long_rows(esrgan::upscale(levels / 255, weights, *config) * 255));
    weights.refuse_unasked();
    return graph;
  };
  const Engine engine(write_graph, options, progress);
  const Ports ports{engine.plan().entries.front(), engine.executor()};

  const int64_t scale = config->scale();
  Upscaled large{{picture.height * scale, picture.width * scale}, down.count() * across.count()};
  large.image.rgb.resize(picture.rgb.size() * scale * scale);
  std::vector<float> in(down.size() * across.size() * 3);
  std::vector<float> out(in.size() * scale * scale);
  const auto to_byte = [&](float level) {
    if (!std::isfinite(level))
      throw Error("a pixel is not finite, so {} is probably damaged; save or download it again", file);
    return static_cast<uint8_t>(std::nearbyint(std::clamp(level, 0.0F, 255.0F)));
  };
  for (int64_t done = 0; done < large.tiles; ++done) {
    progress("Upscaling", done, large.tiles);
    const int64_t row = done / across.count();
    const int64_t column = done % across.count();
    for (int64_t i = 0; i < down.size() * across.size(); ++i) {
      const int64_t source =
          down.source(row, i / across.size()) * picture.width + across.source(column, i % across.size());
      std::copy_n(&picture.rgb[3 * source], 3, &in[3 * i]);
    }
    ports.write("levels", in);
    ports.executor.run(0);
    ports.read("levels", std::span(out));
    const int64_t left = across.seam(column) * scale;
    const int64_t width = across.seam(column + 1) * scale - left;
    for (int64_t y = down.seam(row) * scale; y < down.seam(row + 1) * scale; ++y) {
      const int64_t first = (y - down.start(row) * scale) * across.size() * scale + left - across.start(column) * scale;
      std::ranges::transform(std::span(out).subspan(3 * first, 3 * width),
                             &large.image.rgb[3 * (y * large.image.width + left)], to_byte);
    }
  }
  progress("Upscaling", large.tiles, large.tiles);
  return large;
}

}  // namespace tachy
