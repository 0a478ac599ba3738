#include "tasks/depth/estimator.h"

#include <cmath>
#include <numbers>

#include "tasks/depth/depth_map.h"
#include "tasks/vision/images.h"

namespace tachy::depth {
namespace {

constexpr std::pair<int64_t, int64_t> kUsualSize{504, 378};
constexpr size_t kUsualImages = 16;

constexpr auto kImage =
    Option::data("image", "A JPEG, PNG, WebP or BMP file; for the command, also a folder or a video")
        .in(Option::Use::request)
        .mandatory()
        .spelt("IMAGE");
constexpr auto kFocal = Option::number("focal", "The camera's focal length, in pixels of the image", 1, 1e6)
                            .in(Option::Use::request)
                            .shown_as("PIXELS")
                            .excluding("focal_35mm,fov");
constexpr auto kFocal35mm = Option::number("focal_35mm", "Or its 35 mm equivalent, for an uncropped photo", 8, 2000)
                                .in(Option::Use::request)
                                .shown_as("MM")
                                .excluding("fov");
// No angle in radians is among these.
constexpr auto kFov = Option::number("fov", "Or the field of view from the image's left edge to its right", 4, 150)
                          .in(Option::Use::request)
                          .shown_as("DEGREES");
constexpr auto kRelative = Option::flag("relative", "Give depth up to an unknown factor, which needs no focal length")
                               .in(Option::Use::request);
constexpr auto kSky =
    Option::output("sky", "Also give a mask of the sky, whose depth is filled in", "FILE.npy").in(Option::Use::request);
constexpr auto kSize = Option::text("size", "Image size (default: 504x378)", "WxH").in(Option::Use::workload);

// No focal length is assumed, as every depth would be wrong by the same factor as the guess.
void check_unit(const Options& request, bool is_metric) {
  const bool has_camera = request.has(kFocal) || request.has(kFocal35mm) || request.has(kFov);
  if (!is_metric && (has_camera || !request.flag(kRelative))) {
    throw Error("this model gives only relative depth, and no metres; ask for --relative, without a focal length");
  }
  if (has_camera && request.flag(kRelative)) {
    throw Error("--relative excludes a focal length; give only one of them");
  }
  if (has_camera || request.flag(kRelative)) return;
  throw Error(
      "metres need the camera's focal length. Give --focal PIXELS, --focal-35mm MM or --fov DEGREES; or ask for "
      "--relative, which is depth up to an unknown factor");
}

// In pixels of the image.
double focal_length(const Options& request, double width, double height) {
  if (const auto degrees = request.number(kFov)) return width / 2 / std::tan(*degrees * std::numbers::pi / 360);
  if (const auto mm = request.number(kFocal35mm)) {
    return *mm * std::sqrt((width * width + height * height) / (36 * 36 + 24 * 24));  // By the diagonals.
  }
  const double focal = request.number(kFocal).value();
  const double shortest = std::max(width, height) / 8;  // A view of 152 degrees.
  if (focal >= shortest) return focal;
  throw Error("--focal is {}; expected pixels, and at least {} for an image of {}x{}. Millimetres go in --focal-35mm",
              focal, shortest, width, height);
}

class Estimator final : public Model {
 public:
  Estimator(Network network, const Options& options) : Model(options), network_(std::move(network)) {}

  Result run(Fields fields, Runner& runner) override {
    const Options request(options_to(Option::Use::request, kTask.options), fields, kTask.noun);
    check_unit(request, network_.focal.has_value());
    io::Image image = image_of(*request.find(kImage));
    const auto width = static_cast<double>(image.width);
    const auto height = static_cast<double>(image.height);
    const bool is_relative = request.flag(kRelative);
    const double focal = is_relative ? 0 : focal_length(request, width, height);

    Map map = estimate(std::move(image), runner);
    // Resizing scales the focal lengths across and down by slightly different factors.
    const double growth = (static_cast<double>(map.width) / width + static_cast<double>(map.height) / height) / 2;
    finish(map, is_relative ? 1 : static_cast<float>(focal * growth / network_.focal.value()));

    const Shape shape{map.height, map.width};
    Result result{.remark = is_relative ? " of relative depth" : " in metres"};
    if (request.flag(kSky)) result.fields.push_back(array_field(kSky.name, "|u1", shape, sky_mask(map)));
    if (request.flag(kPreview)) result.fields.push_back(image_field(kPreview.name, preview(map)));
    result.fields.insert(result.fields.begin(), float_field("depth", shape, std::move(map.depth)));
    return result;
  }

  Blueprint blueprint() override { return blueprint_for_size(kUsualSize); }

  std::vector<std::string> describe(const Reporter& /*reporter*/) override {
    std::vector<std::string> lines = network_.description;
    lines.emplace_back(network_.focal ? "depth      in metres, given a focal length" : "depth      relative");
    return lines;
  }

  std::unique_ptr<Workload> workload(Workload::Purpose /*purpose*/) override {
    const auto size = options_.size(kSize).value_or(kUsualSize);
    return random_images(blueprint_for_size(size), size.first, size.second, [this](const Field& image, Runner& runner) {
      Map map = estimate(image_of(image), runner);
      finish(map, 1);
      return Output{};
    });
  }

  // The sky is not filled in, since a pixel that changed sides would outweigh every other error.
  Samples samples(const std::filesystem::path& data, const Reporter& /*reporter*/) override {
    const auto run = [this](const Field& image, Runner& runner) {
      return Output{estimate(image_of(image), runner).depth};
    };
    return {.blueprint = blueprint(), .cases = image_samples(data, sample_count(kUsualImages), run), .probes = 2};
  }

 private:
  [[nodiscard]] Blueprint blueprint_for(const io::Image& fitted) const {
    const auto write = [this, shape = Shape{1, fitted.height, fitted.width, 3}] {
      Graph graph;
      graph.begin_entry("depth");
      const auto [depth, sky] = network_.estimate(graph.input("levels", DType::u8, shape), *network_.weights);
      graph.output("depth", depth);
      graph.output("sky", sky);
      return graph;
    };
    return {network_.weights.get(), write, fmt::format("{}x{}", fitted.width, fitted.height)};
  }

  [[nodiscard]] Blueprint blueprint_for_size(std::pair<int64_t, int64_t> size) const {
    const auto [width, height] = size;
    return blueprint_for(network_.fit({height, width, std::vector<uint8_t>(height * width * 3)}));
  }

  Map estimate(io::Image image, Runner& runner) const {
    image = network_.fit(std::move(image));
    runner.load(blueprint_for(image));
    const Ports ports = runner.ports(0);
    ports.write("levels", image.rgb);
    runner.run(0);
    return {image.height, image.width, ports.floats("depth"), ports.floats("sky")};
  }

  Network network_;
};

}  // namespace

const Task kTask{.name = "depth",
                 .noun = "a depth estimator",
                 .command = "depth",
                 .summary = "Estimate the depth of each pixel of an image",
                 .out = "FILE.npy",
                 .options = {kImage, kFocal, kFocal35mm, kFov, kRelative, kSky, kPreview, kSize},
                 .maps_images = true,
                 .has_large_results = true};

std::unique_ptr<Model> make_estimator(Network network, const Options& options) {
  return std::make_unique<Estimator>(std::move(network), options);
}

}  // namespace tachy::depth
