#include "cli/workload.h"

#include <algorithm>
#include <array>
#include <sstream>

#include "cli/terminal.h"
#include "core/error.h"
#include "io/image.h"
#include "models/pi05/checkpoint.h"
#include "runtime/lerobot.h"
#include "runtime/noise.h"

namespace tachy::cli {
namespace {

// The request that published figures are for.
constexpr int64_t kUsualViews = 2;
constexpr int64_t kUsualTokens = 48;
constexpr int64_t kUsualChunk = 10;

// Frames are windows on one run of random bytes, so that many large ones take no more memory than one.
constexpr int64_t kWindowStarts = 4 << 20;

}  // namespace

Workload::Workload(const WorkloadArguments& arguments, Lengths lengths) {
  if (arguments.model == kRandomModel) {
    weights = std::make_unique<nn::RandomWeights>(1);
    config.chunk = arguments.chunk.value_or(kUsualChunk);
    range.max_cameras = arguments.views.value_or(kUsualViews);
    range.token_limit = std::max(range.token_limit, arguments.tokens.value_or(0));
  } else {
    const PolicySpec spec = read_lerobot_folder(arguments.model);
    auto checkpoint = std::make_unique<pi05::Checkpoint>(spec.weights, spec.settings);
    config = checkpoint->config();
    weights = std::move(checkpoint);
    range.max_cameras = arguments.views.value_or(std::ssize(spec.cameras));
    range.token_limit = spec.token_limit;
    if (range.max_cameras > std::ssize(spec.cameras)) {
      throw Error("--views is {}; expected at most the checkpoint's {}", range.max_cameras, spec.cameras.size());
    }
    if (arguments.chunk.value_or(config.chunk) != config.chunk) {
      throw Error("--chunk is {}, but the checkpoint was trained with {}; leave it out", *arguments.chunk,
                  config.chunk);
    }
  }
  range.min_cameras = range.max_cameras;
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

RandomInputs::RandomInputs(const WorkloadArguments& arguments, const pi05::Config& config) : config_(config) {
  std::istringstream size(arguments.frame);
  char times = 0;
  size >> width_ >> times >> height_;
  if (!size || !size.eof() || times != 'x' || width_ < 1 || height_ < 1 || height_ > io::kMaxImagePixels / width_) {
    throw Error("--frame is '{}'; expected WxH, such as 640x480, of at most {} pixels", arguments.frame,
                io::kMaxImagePixels);
  }
  pixels_.resize(height_ * width_ * 3 + kWindowStarts);
  std::ranges::generate(pixels_, [&] { return static_cast<uint8_t>(random_()); });
  check_frame(frame(), "--frame", config_);
}

int64_t RandomInputs::between(int64_t lowest, int64_t highest) {
  return std::uniform_int_distribution(lowest, highest)(random_);
}

ActionRequest RandomInputs::request(int64_t cameras, int64_t tokens) {
  ActionRequest request{std::vector<Frame>(cameras), std::vector<int32_t>(tokens), noise()};
  std::ranges::generate(request.frames, [&] { return frame(); });
  std::ranges::generate(request.tokens, [&] { return static_cast<int32_t>(between(0, config_.vocabulary - 1)); });
  return request;
}

Observation RandomInputs::observation(const Processor& processor, int64_t cameras, int64_t tokens) {
  constexpr std::array kWords{"pick", "up", "the", "red", "block", "and", "put", "it", "in", "a", "bowl", "open"};
  const PolicySpec& spec = processor.spec();
  Observation observation{.noise = noise()};
  for (int64_t i = 0; i < cameras; ++i) observation.images.emplace_back(spec.cameras[i].names.front(), frame());
  for (int64_t i = 0; i < spec.state_width; ++i) {
    observation.state.push_back(spec.state.unnormalize(std::uniform_real_distribution(-1.0F, 1.0F)(random_), i));
  }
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

std::vector<float> RandomInputs::noise() { return seeded_noise(random_(), config_.chunk * config_.action_width); }

}  // namespace tachy::cli
