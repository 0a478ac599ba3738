#include "tasks/vision/upscaler.h"

#include <algorithm>
#include <cmath>

#include "graph/ops.h"
#include "io/image/resize.h"
#include "nn/spatial/resampling.h"
#include "tasks/vision/images.h"

namespace tachy {
namespace {

// Neighbouring tiles share at least twice this many pixels, and each gives the half that lies further inside it.
constexpr int64_t kTileContext = 32;
constexpr int64_t kSmallestTile = 3 * kTileContext;
constexpr int64_t kUsualTile = 512;
// libpng writes at most 4 GB of pixels.
constexpr int64_t kMaxResultBytes = int64_t{3} << 30;
constexpr size_t kUsualImages = 4;

constexpr auto kTile =
    Option::integer("tile", "Cut a larger image into tiles of at most this side; 0 for none (default: 512)", 0)
        .shown_as("PIXELS");
constexpr auto kImage =
    Option::data("image", "A JPEG, PNG, WebP or BMP file").in(Option::Use::request).mandatory().spelt("IMAGE");
constexpr auto kSize = Option::text("size", "Image size (default: 512x512)", "WxH").in(Option::Use::workload);

// How one side of an image is cut into tiles of one size, which share a plan.
class Side {
 public:
  // As spandrel does, it is first padded to two pixels, or for a model that unshuffles to a multiple of four.
  Side(int64_t pixels, int64_t tile, bool unshuffles)
      : pixels_(pixels), padded_(unshuffles ? round_up(pixels, kUnit) : std::max<int64_t>(pixels, 2)), size_(padded_) {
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
  // Padding reflects the image, as far as that goes.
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

// The network knows only colours. Resizing alpha, as Pillow does, leaves what is opaque or clear exactly so.
void enlarge_alpha(const io::Image& image, io::Image& large) {
  std::vector<uint8_t> alpha(image.height * image.width);
  for (size_t i = 0; i < alpha.size(); ++i) alpha[i] = image.rgb[4 * i + 3];
  alpha = io::resize_channel(io::Filter::bicubic, alpha, image.height, image.width, large.height, large.width);
  for (size_t i = 0; i < alpha.size(); ++i) large.rgb[4 * i + 3] = alpha[i];
}

class Upscaler final : public Model {
 public:
  Upscaler(UpscaleNetwork network, const Options& options)
      : Model(options), network_(std::move(network)), tile_(options.integer(kTile).value_or(kUsualTile)) {
    if (tile_ != 0 && tile_ < kSmallestTile) {
      throw Error("--tile is {}; expected at least {}, or 0 for none", tile_, kSmallestTile);
    }
  }

  Result run(Fields request, Runner& runner) override {
    const io::Image image = image_of(*Options({kImage}, request, upscaling::kTask.noun).find(kImage), io::Alpha::keep);
    const int64_t tiles = side(image.height).count() * side(image.width).count();
    return {{image_field("image", upscale(image, runner))}, tiles > 1 ? fmt::format(", from {} tiles", tiles) : ""};
  }

  Blueprint blueprint() override { return blueprint_for(side(kUsualTile), side(kUsualTile)); }

  std::vector<std::string> describe(const Reporter& /*reporter*/) override {
    return {"network    " + network_.description, fmt::format("scale      {}", network_.scale)};
  }

  std::unique_ptr<Workload> workload(Workload::Purpose /*purpose*/) override {
    const auto [width, height] = options_.size(kSize).value_or(std::pair(kUsualTile, kUsualTile));
    const auto run = [this](const Field& image, Runner& runner) {
      upscale(image_of(image), runner);
      return Output{};
    };
    std::unique_ptr<Workload> images = random_images(blueprint_for(side(height), side(width)), width, height, run);
    images->requests = 5;
    return images;
  }

  Samples samples(const std::filesystem::path& data, const Reporter& /*reporter*/) override {
    const auto run = [this](const Field& image, Runner& runner) { return output_of(upscale(image_of(image), runner)); };
    return {.blueprint = blueprint_for(side(kSmallestTile), side(kSmallestTile)),
            .cases = image_samples(data, sample_count(kUsualImages), run)};
  }

 private:
  [[nodiscard]] Side side(int64_t pixels) const { return {pixels, tile_, network_.unshuffles}; }

  Blueprint blueprint_for(const Side& down, const Side& across) {
    const auto write = [this, shape = Shape{down.size(), across.size(), 3}] {
      Graph graph;
      graph.begin_entry("upscale");
      const Graph::Scope scope(graph, "upscale");
      const Value levels = graph.input("levels", DType::f32, shape);
      graph.output("levels", nn::as_long_rows(network_.upscale(levels / 255, *network_.weights) * 255));
      return graph;
    };
    return {network_.weights.get(), write, fmt::format("{}x{}", across.size(), down.size())};
  }

  io::Image upscale(const io::Image& image, Runner& runner);

  UpscaleNetwork network_;
  int64_t tile_;
};

io::Image Upscaler::upscale(const io::Image& image, Runner& runner) {
  const int64_t scale = network_.scale;
  const int64_t channels = image.channels;
  if (image.height * image.width * scale * scale > kMaxResultBytes / channels) {
    throw Error("the result would be {}x{}; expected at most {} pixels. Crop the image", image.width * scale,
                image.height * scale, kMaxResultBytes / channels);
  }
  const Side down = side(image.height);
  const Side across = side(image.width);
  runner.load(blueprint_for(down, across));
  const Ports ports = runner.ports(0);
  const int64_t tiles = down.count() * across.count();
  io::Image large{image.height * scale, image.width * scale, std::vector<uint8_t>(image.rgb.size() * scale * scale),
                  channels};
  std::vector<float> in(down.size() * across.size() * 3);
  std::vector<float> out(in.size() * scale * scale);
  const auto to_byte = [&](float level) {
    if (!std::isfinite(level))
      throw Error("a pixel is not finite, so the weights are probably damaged; save or download them again");
    return static_cast<uint8_t>(std::nearbyint(std::clamp(level, 0.0F, 255.0F)));
  };
  for (int64_t done = 0; done < tiles; ++done) {
    runner.reporter.progress("Upscaling", done, tiles);
    const int64_t row = done / across.count();
    const int64_t column = done % across.count();
    for (int64_t i = 0; i < down.size() * across.size(); ++i) {
      const int64_t source =
          down.source(row, i / across.size()) * image.width + across.source(column, i % across.size());
      std::copy_n(&image.rgb[channels * source], 3, &in[3 * i]);
    }
    ports.write("levels", in);
    runner.run(0);
    ports.read("levels", std::span(out));
    const int64_t left = across.seam(column) * scale;
    const int64_t width = across.seam(column + 1) * scale - left;
    for (int64_t y = down.seam(row) * scale; y < down.seam(row + 1) * scale; ++y) {
      const int64_t first = (y - down.start(row) * scale) * across.size() * scale + left - across.start(column) * scale;
      uint8_t* pixels = &large.rgb[channels * (y * large.width + left)];
      for (int64_t x = 0; x < width; ++x) {
        std::ranges::transform(std::span(out).subspan(3 * (first + x), 3), pixels + channels * x, to_byte);
      }
    }
  }
  if (channels == 4) enlarge_alpha(image, large);
  runner.reporter.progress("Upscaling", tiles, tiles);
  return large;
}

}  // namespace

const Task upscaling::kTask{.name = "upscaling",
                            .noun = "an upscaler",
                            .command = "upscale",
                            .summary = "Enlarge an image",
                            .out = "FILE.png",
                            .options = {kTile, kImage, kSize}};

std::unique_ptr<Model> make_upscaler(UpscaleNetwork network, const Options& options) {
  return std::make_unique<Upscaler>(std::move(network), options);
}

}  // namespace tachy
