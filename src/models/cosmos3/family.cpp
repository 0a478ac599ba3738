// Cosmos3-Edge as a model of inverse dynamics.
#include <fmt/ranges.h>

#include <future>

#include <random>
#include "core/percentile.h"
#include "engine/checkpoint.h"
#include "engine/sampling.h"
#include "engine/workload.h"
#include "models/cosmos3/cosmos3.h"
#include "models/cosmos3/fit.h"
#include "models/cosmos3/windows.h"

namespace tachy::cosmos3 {
namespace {

constexpr auto kUse = Option::Use::workload;
// NVIDIA's caption for driving has so many.
constexpr int64_t kUsualTokens = 125;
constexpr auto kTokens = Option::integer("tokens", "Caption length (default: 125)", 1, 2048).in(kUse);
constexpr auto kFrame = Option::text("frame", "Frame size (default: 832x480)", "WxH").in(kUse).spelt("--frame,--size");

// Random frames, timed from decoded frames on the host to actions on the host. Each window has a new caption.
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

constexpr auto kDomain =
    Option::text("domain", "Whose actions, such as av, camera_pose or droid_lerobot (default: av)");
constexpr auto kViewpoint =
    Option::text("viewpoint", "ego_view (default), third_person_view, wrist_view or concat_view");
constexpr auto kFps = Option::number(
    "fps", "Resample a file to this; or a folder's rate (default: 10 for av, else the file's own)", 0.1, 1000);
constexpr auto kChunk = Option::integer("chunk", "Actions in a window, a multiple of 4 (default: 60)", 0);
constexpr auto kResolution = Option::integer("resolution", "256, 480 (default), 704 or 720").shown_as("TIER");
constexpr auto kComputeSteps = Option::text(
    "compute_steps", "Only these of the 30 steps: an approximation, whose error `tachy check` measures (default: all)",
    "I,J,...|COUNT");
constexpr auto kAllowClipping =
    Option::flag("allow_clipping", "Warn of a value past its calibrated range, instead of failing");
constexpr auto kSamplePrompt = Option::text("prompt", "What happens in the video").in(Option::Use::samples);

// What makes text, video and sound.
bool is_unused(std::string_view name) {
  const auto parts = {"transformer.norm.",  "transformer.lm_head.", "transformer.proj_out.",
                      "transformer.audio_", "vae.decoder.",         "vae.post_quant_conv."};
  return std::ranges::any_of(parts, [&](const char* part) { return name.starts_with(part); });
}

// Throws unless the folder holds exactly the model's tensors.
std::unique_ptr<Checkpoint> read_checkpoint(const std::filesystem::path& folder, const Config& config) {
  auto weights =
      std::make_unique<Checkpoint>(folder, std::vector<std::string>{"transformer", "vae"}, io::OtherTypes::convert_f16);
  weights->drop(is_unused);
  weights->check_against([&](Graph& graph) {
    const Value first = graph.input("first", DType::i32, {1});
    const Value token = with_length(graph.input("token", DType::i32, {1, 1, 1}), first);
    const Value pixels = graph.input("pixels", DType::f32, {1 + kLatentFrames, kLatentPixels, kLatentPixels, 3});
    const Conditions given{read_caption({token, token, first}, *weights, config),
                           embed_video(pixels, 1, 1, *weights, config),
                           graph.input("positions", DType::f32, {1, 3, 3}),
                           {.width = 1}};
    velocity(graph.input("action", DType::f32, {1, 1, 1}), 0, given, *weights, config);
  });
  return weights;
}

Settings settings_of(const Options& options) {
  const Settings usual;
  Settings settings{options.text(kDomain).value_or(usual.domain), options.text(kViewpoint).value_or(usual.viewpoint),
                    options.integer(kChunk).value_or(usual.chunk),
                    options.integer(kResolution).value_or(usual.resolution), options.number(kFps)};
  if (const auto steps = options.text(kComputeSteps)) settings.computed_steps = computed_steps_named(*steps, kSteps);
  check_settings(settings);
  return settings;
}

class Cosmos3 final : public VideoModel {
 public:
  Cosmos3(const Source& source, const Options& options)
      : VideoModel(options), settings_(settings_of(options)), domain_(domain_named(settings_.domain)) {
    if (source.is_preset()) {
      config_.depth = options.integer(kLayers).value_or(config_.depth);
      weights_ = std::make_unique<nn::RandomWeights>(1, 1);
      return;
    }
    config_ = read_config(source.path);
    weights_ = read_checkpoint(source.path, config_);
    tokenizer_.emplace(source.path);
  }

  Blueprint blueprint() override { return workload(Workload::Purpose::tour)->blueprint; }

  std::vector<std::string> describe(const Reporter& /*reporter*/) override {
    return {fmt::format("towers     {} layers, {} wide, MLP {}", config_.depth, config_.width, config_.hidden),
            fmt::format("actions    [{}, {}] for each window, of the domain {}", settings_.chunk, domain_.width,
                        domain_.name)};
  }

  std::unique_ptr<Workload> workload(Workload::Purpose /*purpose*/) override {
    return std::make_unique<RandomWindows>(*weights_, config_, settings_, options_);
  }

  // `data` is a video, or a folder of frames.
  Samples samples(const std::filesystem::path& data, const Reporter& reporter) override {
    // A window takes a second or more in eight bits, and 300 MB.
    constexpr size_t kUsualWindows = 4;
    constexpr size_t kMostWindows = 32;
    const size_t count = sample_count(kUsualWindows);
    if (count > kMostWindows) throw Error("--samples is {}; expected at most {} windows", count, kMostWindows);
    Windows windows = open_windows({data, options_.text(kSamplePrompt)}, reporter);
    const WindowTask& task = windows.task();
    Samples samples{.blueprint = blueprint_of(*weights_, config_, task), .joints = domain_.width, .has_noise = true};
    if (!task.computed_steps.empty()) {
      samples.exact = blueprint_of(*weights_, config_, {task.shape, domain_});
      samples.shortcut = fmt::format(" at steps {}", fmt::join(task.computed_steps, ","));
    }
    const std::vector<size_t> chosen = spread(count, windows.count());
    Window window;
    for (size_t index = 0; windows.next(window); ++index) {
      reporter.progress("Decoding", static_cast<int64_t>(index) + 1, windows.count());
      if (!std::ranges::binary_search(chosen, index)) continue;
      const auto run = [this, window, shape = task.shape](Runner& runner, const Variation& variation) {
        Window varied = window;
        if (variation.seed) varied.noise = seeded_noise(*variation.seed, std::ssize(window.noise));
        const std::vector<float> actions = infer_window(varied, shape, config_, Captions::read_again, runner).actions;
        return Output{actions, actions};
      };
      samples.cases.push_back({fmt::format("window {}", index + 1), run, options_.text(kSamplePrompt).value_or("")});
    }
    return samples;
  }

 private:
  [[nodiscard]] ActionSpace action_space() const override {
    constexpr double kDrivingUnitsPerMetre = 1.35;
    if (domain_.name == "av") return {settings_.chunk, domain_.width, true, kDrivingUnitsPerMetre};
    // An arm's poses are normalised by its data set's statistics, so they do not compose.
    return {settings_.chunk, domain_.width, domain_.name == "camera_pose"};
  }

  [[nodiscard]] Windows open_windows(const VideoRequest& request, const Reporter& reporter) const {
    Windows windows(tokenizer_.value(), settings_, request);
    reporter.log_all("using", windows.choices());
    reporter.log_all("warning", windows.warnings());
    return windows;
  }

  Actions infer(const VideoRequest& request, Runner& runner) override {
    const Reporter& reporter = runner.reporter;
    Windows windows = open_windows(request, reporter);
    if (const int64_t computed = std::ssize(settings_.computed_steps); computed > 0 && computed < kSteps) {
      reporter.log("warning",
                   fmt::format("computing {} of {} steps is an approximation, whose error `tachy check` measures",
                               computed, kSteps));
    }
    windows.next(buffers_[0]);  // A video that cannot be decoded fails before weights load.
    runner.load(blueprint_of(*weights_, config_, windows.task()));

    Actions actions{.fps = windows.fps()};
    bool saturated = false;
    for (int64_t index = 0; index < windows.count(); ++index) {
      reporter.progress(kInferring, index, windows.count());
      auto ahead = std::async(std::launch::async, [&] { windows.next(buffers_[(index + 1) % 2]); });
      const WindowOutcome outcome =
          infer_window(buffers_[index % 2], windows.task().shape, config_, Captions::reuse, runner);
      ahead.get();
      actions.values.insert(actions.values.end(), outcome.actions.begin(), outcome.actions.end());
      if (outcome.saturated && !options_.flag(kAllowClipping)) {
        throw Error("in window {}, {}. To accept that, pass --allow-clipping, or allow_clipping to a library",
                    index + 1, kClipped);
      }
      saturated = saturated || outcome.saturated;
    }
    if (saturated) reporter.log("warning", kClipped);
    reporter.progress(kInferring, windows.count(), windows.count());
    actions.values.resize(windows.transitions() * domain_.width);
    return actions;
  }

  Settings settings_;
  Domain domain_;
  Config config_;
  std::unique_ptr<nn::WeightSource> weights_;
  std::optional<CaptionTokenizer> tokenizer_;  // Of a checkpoint.
  std::array<Window, 2> buffers_;              // One is filled while the other runs.
};

bool recognises(const std::filesystem::path& path) { return pipeline_class(path).starts_with("Cosmos"); }

}  // namespace

extern const Family kFamily{"Cosmos3-Edge",
                            video::kTask,
                            recognises,
                            open<Cosmos3>,
                            {"cosmos3-edge"},
                            {kDomain, kViewpoint, kFps, kChunk, kResolution, kComputeSteps, kAllowClipping,
                             kSamplePrompt, kTokens, kFrame, kLayers}};

}  // namespace tachy::cosmos3
