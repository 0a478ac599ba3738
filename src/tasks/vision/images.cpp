#include "tasks/vision/images.h"
#include <algorithm>

#include <random>

#include "io/video/video.h"

namespace tachy {
namespace {

class RandomImages final : public Workload {
 public:
  RandomImages(int64_t width, int64_t height, ImageJob run) : width_(width), height_(height), run_(std::move(run)) {
    // Images are windows on one run of random bytes, so that many take no more memory than one.
    pixels_.resize(height * width * 3 + kWindowStarts);
    std::ranges::generate(pixels_, [&] { return static_cast<uint8_t>(random_()); });
  }

  Job next() override {
    const ArrayView image{ElementType::parse("|u1"), {height_, width_, 3}, {}, &pixels_[random_() % kWindowStarts]};
    return [this, image](Runner& runner, const Variation& /*variation*/) { return run_({"image", image}, runner); };
  }

  Figures figures(const std::vector<double>& /*sorted_ms*/, Runner& /*runner*/) override {
    return {{"size", fmt::format("{}x{}", width_, height_)}};
  }

 private:
  static constexpr int64_t kWindowStarts = 1 << 20;
  int64_t width_;
  int64_t height_;
  ImageJob run_;
  std::vector<uint8_t> pixels_;
  std::mt19937 random_;
};

}  // namespace

std::vector<Sample> image_samples(const std::filesystem::path& data, size_t count, const ImageJob& run) {
  const std::vector<std::filesystem::path> files = is_directory(data) ? io::list_images(data) : std::vector{data};
  std::vector<Sample> samples;
  for (const size_t i : spread(count, files.size())) {
    const Field image{"image", File{files[i]}};
    samples.push_back({.name = files[i].filename(),
                       .run = [=](Runner& runner, const Variation&) { return run(image, runner); },
                       .images = [=] { return NamedImages{{"", image_of(image)}}; }});
  }
  return samples;
}

std::unique_ptr<Workload> random_images(Blueprint blueprint, int64_t width, int64_t height, ImageJob run) {
  auto workload = std::make_unique<RandomImages>(width, height, std::move(run));
  workload->blueprint = std::move(blueprint);
  return workload;
}

}  // namespace tachy
