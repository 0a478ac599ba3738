#include "models/cosmos3/workload.h"

#include <random>

#include "core/percentile.h"
#include "engine/noise.h"
#include "models/cosmos3/fit.h"

namespace tachy::cosmos3 {
namespace {

constexpr auto kUse = Option::Use::workload;
// NVIDIA's caption for driving has so many.
constexpr int64_t kUsualTokens = 125;
constexpr auto kTokens = Option::integer("tokens", "Of the caption (default: 125)", 1, 2048).in(kUse);
constexpr auto kFrame =
    Option::text("frame", "Of the video (default: 832x480)", "WxH").in(kUse).spelt("--frame,--size");

class RandomWindows final : public Workload {
 public:
  RandomWindows(nn::WeightSource& weights, const Config& config, const Settings& settings, const Options& options)
      : config_(config), tier_(settings.resolution) {
    std::tie(width_, height_) = options.size(kFrame).value_or(std::pair(832, 480));
    task_ = {window_shape(settings.chunk + 1, height_, width_, tier_), domain_named(settings.domain),
             settings.computed_steps};
    window_.tokens.resize(options.integer(kTokens).value_or(kUsualTokens));
    blueprint = blueprint_of(weights, config, task_);
    requests = 5;
  }

  [[nodiscard]] size_t main_entry(const Runner& /*runner*/) const override { return kDenoise; }
  void restart(Runner& /*runner*/) override { fit_ms_ = denoise_ms_ = {}; }

  Job next() override {
    const int64_t count = task_.shape.frames;
    while (std::ssize(frames_) < count * height_ * width_ * 3) frames_.push_back(static_cast<uint8_t>(random_()));
    return [this, count](Runner& runner, const Variation& /*variation*/) {
      const auto start = Clock::now();
      fit_window({count, height_, width_, frames_}, tier_, window_.pixels);
      std::ranges::generate(window_.tokens, [&] { return static_cast<int32_t>(random_() % config_.vocabulary); });
      window_.noise = seeded_noise(random_(), (count - 1) * task_.domain.width);
      fit_ms_.push_back(ms_since(start));
      denoise_ms_.push_back(infer_window(window_, task_.shape, config_, Captions::read_again, runner).denoise_ms);
      return Output{};
    };
  }

  Figures figures(const std::vector<double>& sorted_ms, Runner& /*runner*/) override {
    return {{"layers", config_.depth},
            {"clip", fmt::format("{}x{}x{}", task_.shape.frames, task_.shape.height, task_.shape.width)},
            {"computed_steps", task_.computed_steps.empty() ? kSteps : std::ssize(task_.computed_steps)},
            {"fit_s", percentile(fit_ms_, 50) / 1e3},
            {"denoise_s", percentile(denoise_ms_, 50) / 1e3},
            {"total_s", percentile(sorted_ms, 50) / 1e3}};
  }

 private:
  const Config& config_;
  int64_t tier_;
  int64_t width_ = 0;
  int64_t height_ = 0;
  WindowTask task_;
  std::vector<uint8_t> frames_;
  Window window_;
  std::mt19937 random_;
  std::vector<double> fit_ms_, denoise_ms_;
};

}  // namespace

OptionTable workload_options() { return {kTokens, kFrame, kLayers}; }

std::unique_ptr<Workload> random_windows(nn::WeightSource& weights, const Config& config, const Settings& settings,
                                         const Options& options) {
  return std::make_unique<RandomWindows>(weights, config, settings, options);
}

}  // namespace tachy::cosmos3
