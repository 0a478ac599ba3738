#include "cli/workload.h"

#include <algorithm>
#include <array>

#include "cli/terminal.h"
#include "core/error.h"
#include "engine/noise.h"
#include "io/image/image.h"
#include "models/pi05/checkpoint.h"
#include "tasks/policy/batching.h"

namespace tachy::cli {
namespace {

// The request that published figures are for.
constexpr int64_t kUsualViews = 2;
constexpr int64_t kUsualTokens = 48;
constexpr int64_t kUsualChunk = 10;
constexpr int64_t kPi0TokenLimit = 48;

// Frames are windows on one run of random bytes, so that many large ones take no more memory than one.
constexpr int64_t kWindowStarts = 4 << 20;

}  // namespace

bool is_random_model(const std::string& name) { return name == "pi05" || name == "pi0" || name == "pi05_trained"; }

std::pair<int64_t, int64_t> frame_size(const std::string& text, std::string_view flag) {
  const auto [width, height] = io::size_named(text).value_or(std::pair(0, 0));
  if (width < 1 || height < 1 || height > io::kMaxImagePixels / width) {
    throw Error("{} is '{}'; expected WxH, such as 640x480, of at most {} pixels", flag, text, io::kMaxImagePixels);
  }
  return {width, height};
}

Workload::Workload(const WorkloadArguments& arguments, Lengths lengths) {
  if (is_random_model(arguments.model)) {
    weights = std::make_unique<nn::RandomWeights>(1);
    if (arguments.model == "pi0") {
      config.variant = pi05::Config::Variant::pi0;
      range.token_limit = kPi0TokenLimit;
    }
    if (arguments.model == "pi05_trained") range.chunking.mode = ChunkingSettings::Mode::trained;
    config.chunk = arguments.chunk.value_or(kUsualChunk);
    range.max_cameras = arguments.views.value_or(kUsualViews);
    range.token_limit = std::max(range.token_limit, arguments.tokens.value_or(0));
  } else {
    const PolicySpec spec = read_policy(arguments.model, arguments.source);
    auto checkpoint = std::make_unique<pi05::Checkpoint>(spec.weights, spec.settings);
    config = checkpoint->config();
    weights = std::move(checkpoint);
    range.max_cameras = arguments.views.value_or(std::ssize(spec.cameras));
    range.token_limit = spec.token_limit;
    range.chunking = spec.chunking;
    if (range.max_cameras > std::ssize(spec.cameras)) {
      throw Error("--views is {}; expected at most the checkpoint's {}", range.max_cameras, spec.cameras.size());
    }
    if (arguments.chunk.value_or(config.chunk) != config.chunk) {
      throw Error("--chunk is {}, but the checkpoint was trained with {}; leave it out", *arguments.chunk,
                  config.chunk);
    }
  }
  range.min_cameras = range.max_cameras;
  range.max_batch = arguments.batch;
  const bool all = lengths == Lengths::all;
  range.max_tokens = arguments.tokens.value_or(all ? range.token_limit : std::min(kUsualTokens, range.token_limit));
  range.min_tokens = arguments.min_tokens.value_or(all ? 1 : range.max_tokens);
  if (range.max_tokens > range.token_limit) {
    throw Error("--tokens is {}; expected at most the checkpoint's {}", range.max_tokens, range.token_limit);
  }
  if (range.min_tokens > range.max_tokens) {
    throw Error("--min-tokens is {}; expected at most --tokens, which is {}", range.min_tokens, range.max_tokens);
  }
}

ActionModel Workload::load(const EngineOptions& options) const {
  return {*weights, config, range, options, show_progress};
}

RandomInputs::RandomInputs(const WorkloadArguments& arguments, const Workload& workload)
    : config_(workload.config), range_(workload.range), continued_(arguments.continued) {
  std::tie(width_, height_) = frame_size(arguments.frame.value_or("224x224"));
  if (height_ * width_ * 3 * range_.max_batch > pixel_budget(1)) {
    throw Error("--frame is {}x{}; requests with such frames run alone. With --batch {}, expected at most {} pixels",
                width_, height_, range_.max_batch, pixel_budget(1) / 3 / range_.max_batch);
  }
  pixels_.resize(height_ * width_ * 3 + kWindowStarts);
  std::ranges::generate(pixels_, [&] { return static_cast<uint8_t>(random_()); });
  check_frame(frame(), "--frame", config_);
}

int64_t RandomInputs::between(int64_t lowest, int64_t highest) {
  return std::uniform_int_distribution(lowest, highest)(random_);
}

ActionRequest RandomInputs::request(int64_t cameras, int64_t tokens) {
  ActionRequest request{std::vector<Frame>(cameras), std::vector<int32_t>(tokens),
                        normal(config_.chunk * config_.action_width)};
  std::ranges::generate(request.frames, [&] { return frame(); });
  std::ranges::generate(request.tokens, [&] { return static_cast<int32_t>(between(0, config_.vocabulary - 1)); });
  if (config_.variant == pi05::Config::Variant::pi0) request.state = normal(config_.state_width);
  if (continued_) {
    request.previous = normal(config_.chunk * config_.action_width);
    request.delay = between(0, config_.chunk / 2);
  }
  return request;
}

std::vector<ActionRequest> RandomInputs::batch(int64_t cameras, int64_t tokens) {
  std::vector<ActionRequest> requests{request(cameras, tokens)};
  while (std::ssize(requests) < range_.max_batch) {
    requests.push_back(request(cameras, between(range_.min_tokens, tokens)));
  }
  return requests;
}

Observation RandomInputs::observation(const Processor& processor, int64_t cameras, int64_t tokens) {
  constexpr std::array kWords{"pick", "up", "the", "red", "block", "and", "put", "it", "in", "a", "bowl", "open"};
  const PolicySpec& spec = processor.spec();
  Observation observation{.state = robot_units(spec.state, 1, spec.state_width),
                          .noise = normal(config_.chunk * config_.action_width)};
  for (int64_t i = 0; i < cameras; ++i) observation.images.emplace_back(spec.cameras[i].names.front(), frame());
  // The delay costs no time, and every checkpoint with more than one row allows this one.
  if (continued_) observation.continuation = {robot_units(spec.action, config_.chunk, spec.action_width), 1};
  for (int64_t words = 0; words < tokens; ++words) {
    const std::string longer = observation.prompt + " " + kWords.at(between(0, kWords.size() - 1));
    if (std::ssize(processor.tokenize(longer, observation.state)) > tokens) break;
    observation.prompt = longer;
  }
  return observation;
}

Frame RandomInputs::frame() {
  return {height_, width_, std::span(pixels_).subspan(between(0, kWindowStarts), height_ * width_ * 3)};
}

std::vector<float> RandomInputs::normal(int64_t count) { return seeded_noise(random_(), count); }

std::vector<float> RandomInputs::robot_units(const Normalizer& normalizer, int64_t rows, int64_t width) {
  std::vector<float> values(rows * width);
  for (size_t i = 0; i < values.size(); ++i) {
    values[i] = normalizer.unnormalize(std::uniform_real_distribution(-1.0F, 1.0F)(random_), i % width);
  }
  return values;
}

}  // namespace tachy::cli
