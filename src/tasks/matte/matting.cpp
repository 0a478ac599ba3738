#include "tasks/matte/matting.h"

#include <algorithm>

#include "engine/checks.h"
#include "io/image/resize.h"
#include "tasks/vision/images.h"

namespace tachy::matting {
namespace {

constexpr int64_t kMostPixels = 3072 * 3072;
// The sides on which BiRefNet_dynamic was trained.
constexpr int64_t kShortestOwnSide = 256;
constexpr int64_t kLongestOwnSide = 2304;
constexpr int64_t kUsualOwnSide = 1024;
constexpr size_t kUsualImages = 4;

constexpr auto kResolution =
    Option::text("resolution", "The size that the network sees (default: the one that it was trained at)", "WxH");
constexpr auto kImage = Option::data("image", "A JPEG, PNG, WebP or BMP file, a folder of them, or a video")
                            .in(Option::Use::request)
                            .mandatory()
                            .spelt("IMAGE");
constexpr auto kAlpha =
    Option::output("alpha", "Also give the network's own alpha, as float32", "FILE.npy").in(Option::Use::request);
constexpr auto kSize = Option::text("size", "Image size (default: the resolution)", "WxH").in(Option::Use::workload);

std::vector<uint8_t> colours_of(const io::Image& image) {
  std::vector<uint8_t> rgb(3 * image.height * image.width);
  for (size_t i = 0; i < rgb.size(); ++i) rgb[i] = image.rgb[i / 3 * image.channels + i % 3];
  return rgb;
}

// As torchvision's `ToPILImage`, which rounds down, and then Pillow's `resize`.
std::vector<uint8_t> alpha_levels(const std::vector<float>& alpha, const Resolution& from, const io::Image& to) {
  std::vector<uint8_t> levels(alpha.size());
  std::ranges::transform(alpha, levels.begin(), [](float share) { return static_cast<uint8_t>(share * 255); });
  if (from.width == to.width && from.height == to.height) return levels;
  return io::resize_channel(io::Filter::bicubic, levels, from.height, from.width, to.height, to.width);
}

uint8_t blend(int front, int back, int alpha) { return (front * alpha + back * (255 - alpha) + 127) / 255; }

// What was transparent stays so: its hidden colours are no part of the picture.
io::Image cut_out(const io::Image& image, const std::vector<uint8_t>& alpha) {
  io::Image cut{image.height, image.width, std::vector<uint8_t>(4 * alpha.size()), 4};
  const int64_t channels = image.channels;
  const uint8_t* from = image.rgb.data();
  uint8_t* to = cut.rgb.data();
  for (const uint8_t level : alpha) {
    std::copy_n(from, 3, to);
    to[3] = channels == 4 ? blend(level, 0, from[3]) : level;
    from += channels;
    to += 4;
  }
  return cut;
}

io::Image over_checkerboard(const io::Image& cut) {
  const int64_t square = std::max<int64_t>(std::max(cut.height, cut.width) / 64, 4);
  io::Image preview{cut.height, cut.width, std::vector<uint8_t>(3 * cut.height * cut.width)};
  for (int64_t i = 0; i < cut.height * cut.width; ++i) {
    const int grey = (i / cut.width / square + i % cut.width / square) % 2 == 0 ? 255 : 204;
    for (int c = 0; c < 3; ++c) preview.rgb[3 * i + c] = blend(cut.rgb[4 * i + c], grey, cut.rgb[4 * i + 3]);
  }
  return preview;
}

class MattingModel final : public Model {
 public:
  MattingModel(Network network, const Options& options) : Model(options), network_(std::move(network)) {
    const auto& [width, height, reason] = network_.resolution;
    if (width % kSideUnit != 0 || height % kSideUnit != 0 || width * height > kMostPixels) {
      throw Error("the resolution is {}x{}, {}; expected multiples of {}, and at most {} pixels", width, height, reason,
                  kSideUnit, kMostPixels);
    }
  }

  Result run(Fields request, Runner& runner) override {
    const Options given({kImage, kPreview, kAlpha}, request, kTask.noun);
    const io::Image image = image_of(*given.find(kImage), io::Alpha::keep);
    const Resolution size = resolution_for(image.width, image.height);
    if (!runner.has_loaded(blueprint_for(size))) {
      runner.reporter.log("using", fmt::format("the resolution {}x{}, {}", size.width, size.height, size.reason));
    }
    std::vector<float> alpha = predict(image, runner);
    io::Image cut = cut_out(image, alpha_levels(alpha, size, image));
    Result result;
    if (given.flag(kPreview)) result.fields.push_back(image_field("preview", over_checkerboard(cut)));
    if (given.flag(kAlpha)) result.fields.push_back(float_field("alpha", {size.height, size.width}, std::move(alpha)));
    result.fields.insert(result.fields.begin(), image_field("image", std::move(cut)));
    return result;
  }

  Blueprint blueprint() override { return blueprint_for(resolution_for(kUsualOwnSide, kUsualOwnSide)); }

  std::vector<std::string> describe(const Reporter& /*reporter*/) override {
    const auto& [width, height, reason] = network_.resolution;
    const std::string size = width > 0 ? fmt::format("{}x{}", width, height) : "near each image's own";
    return {"network    " + network_.description, fmt::format("resolution {}, {}", size, reason)};
  }

  std::unique_ptr<Workload> workload(Workload::Purpose /*purpose*/) override {
    const Resolution usual = resolution_for(kUsualOwnSide, kUsualOwnSide);
    const auto [width, height] = options_.size(kSize).value_or(std::pair(usual.width, usual.height));
    const auto answer = [this](const Field& image, Runner& runner) {
      run({&image, 1}, runner);
      return Output{};
    };
    std::unique_ptr<Workload> images =
        random_images(blueprint_for(resolution_for(width, height)), width, height, answer);
    images->requests = 20;
    return images;
  }

  Samples samples(const std::filesystem::path& data, const Reporter& /*reporter*/) override {
    const auto answer = [this](const Field& image, Runner& runner) { return Output{predict(image_of(image), runner)}; };
    return {.blueprint = blueprint(), .cases = image_samples(data, sample_count(kUsualImages), answer)};
  }

 private:
  [[nodiscard]] Resolution resolution_for(int64_t width, int64_t height) const {
    if (network_.resolution.width > 0) return network_.resolution;
    const int64_t longest = std::max({width, height, kLongestOwnSide});
    const auto side = [&](int64_t own) {
      return std::max(own * kLongestOwnSide / longest / kSideUnit * kSideUnit, kShortestOwnSide);
    };
    return {side(width), side(height), "near the image's own size"};
  }

  Blueprint blueprint_for(const Resolution& size) {
    const auto write = [this, shape = Shape{size.height, size.width, 3}] {
      Graph graph;
      graph.begin_entry("matte");
      graph.output("alpha", network_.alpha(graph.input("levels", DType::u8, shape), *network_.weights));
      return graph;
    };
    return {network_.weights.get(), write, fmt::format("{}x{}", size.width, size.height)};
  }

  std::vector<float> predict(const io::Image& image, Runner& runner) {
    const Resolution size = resolution_for(image.width, image.height);
    runner.load(blueprint_for(size));
    runner.reporter.progress("Matting", 0, 1);
    const Ports ports = runner.ports(0);
    const auto scaled = [&](std::span<const uint8_t> rgb) {
      return io::resize_levels(io::Filter::bilinear, rgb, image.height, image.width, size.height, size.width).rgb;
    };
    ports.write("levels", image.channels == 3 ? scaled(image.rgb) : scaled(colours_of(image)));
    runner.run(0);
    std::vector<float> alpha = ports.floats("alpha");
    if (!all_finite(alpha)) {
      throw Error("a pixel is not finite, so the weights are probably damaged; save or download them again");
    }
    runner.reporter.progress("Matting", 1, 1);
    return alpha;
  }

  Network network_;
};

}  // namespace

const Task kTask{.name = "matting",
                 .noun = "a matting model",
                 .command = "matte",
                 .summary = "Make an image's background transparent",
                 .out = "FILE.png",
                 .options = {kResolution, kImage, kPreview, kAlpha, kSize},
                 .maps_images = true,
                 .has_large_results = true};

std::optional<Resolution> given_resolution(const Options& options) {
  const auto size = options.size(kResolution);
  return size ? std::optional(Resolution{size->first, size->second, "as given"}) : std::nullopt;
}

std::unique_ptr<Model> make_model(Network network, const Options& options) {
  return std::make_unique<MattingModel>(std::move(network), options);
}

}  // namespace tachy::matting
