// Made-up requests for a policy.
#include <algorithm>
#include <random>

#include "engine/sampling.h"
#include "tasks/policy/batching.h"
#include "tasks/policy/policy.h"
#include "tasks/policy/processing/processing.h"

namespace tachy {
namespace {

constexpr auto kUse = Option::Use::workload;
constexpr auto kViews =
    Option::integer("views", "Cameras (default: 2, or all of the checkpoint's)", 1, kMaxCameras).in(kUse);
constexpr auto kTokens = Option::integer("tokens", "Tokens of prompt and state (default: 48)", 1, 2048).in(kUse);
constexpr auto kMinTokens = Option::integer("min_tokens", "Vary the length from this to --tokens", 1, 2048).in(kUse);
constexpr auto kChunk =
    Option::integer("chunk", "Actions in a chunk, for random weights (default: the preset's)", 1, 1024).in(kUse);
constexpr auto kBatch = Option::integer("batch", "Requests that run together (default: 1)", 1, kMaxBatch).in(kUse);
constexpr auto kContinued = Option::flag("continued", "Continue a previous chunk, by real-time chunking").in(kUse);
constexpr auto kFrame =
    Option::text("frame", "Camera frame size (default: the preset's)", "WxH").in(kUse).spelt("--frame,--size");

// The request that published figures are for.
constexpr int64_t kUsualViews = 2;
constexpr int64_t kUsualTokens = 48;
constexpr std::pair<int64_t, int64_t> kUsualFrame{224, 224};  // Of a checkpoint that takes any size.
// Frames are windows on one run of random bytes, so that many large ones take no more memory than one.
constexpr int64_t kWindowStarts = 4 << 20;

// Without --tokens and --min-tokens, it has every length or else the usual one.
RequestRange range_of(const PolicyModel& model, const Options& options, bool every_length) {
  RequestRange range = model.every_request(options.integer(kBatch).value_or(1));
  const int64_t cameras = options.integer(kViews).value_or(range.max_cameras);
  if (cameras > range.max_cameras) {
    throw Error("--views is {}; expected at most the checkpoint's {}", cameras, range.max_cameras);
  }
  if (cameras < range.min_cameras) throw Error("--views is {}; this policy needs all {}", cameras, range.min_cameras);
  if (options.flag(kContinued) && !model.spec().settings.continues) {
    throw Error("--continued is given, but {} has no real-time chunking; leave it out", model.spec().title);
  }
  range.min_cameras = range.max_cameras = cameras;
  if (const int64_t chunk = model.spec().settings.chunk; options.integer(kChunk).value_or(chunk) != chunk) {
    throw Error("--chunk is {}, but the checkpoint was trained with {}; leave it out", *options.integer(kChunk), chunk);
  }
  const int64_t limit = range.token_limit;
  const int64_t fewest = range.min_tokens;
  range.max_tokens = options.integer(kTokens).value_or(every_length ? limit : std::clamp(kUsualTokens, fewest, limit));
  range.min_tokens = options.integer(kMinTokens).value_or(every_length ? fewest : range.max_tokens);
  if (std::min(range.min_tokens, range.max_tokens) < fewest) {
    throw Error("--tokens or --min-tokens is too small; this policy's prompts have at least {}", fewest);
  }
  if (range.max_tokens > limit)
    throw Error("--tokens is {}; expected at most the checkpoint's {}", range.max_tokens, limit);
  if (range.min_tokens > range.max_tokens) {
    throw Error("--min-tokens is {}; expected at most --tokens, which is {}", range.min_tokens, range.max_tokens);
  }
  return range;
}

Output joined(const std::vector<Outcome>& outcomes) {
  Output output;
  for (const Outcome& outcome : outcomes) {
    if (outcome.actions.empty()) throw Error("{}", outcome.error);
    output.normalized.insert(output.normalized.end(), outcome.actions.begin(), outcome.actions.end());
  }
  return output;
}

class PolicyWorkload final : public Workload {
 public:
  PolicyWorkload(PolicyModel& model, const Options& options, Purpose purpose)
      : model_(model),
        settings_(model.spec().settings),
        is_whole_(purpose == Purpose::timing && !model.spec().weights.empty()),
        is_continued_(options.flag(kContinued)),
        range_(range_of(model, options, is_whole_ || purpose == Purpose::sweep)) {
    if (purpose == Purpose::sweep) range_.min_cameras = model.every_request(1).min_cameras;
    if (is_whole_) model.processor().allow_every_risk();
    batch = range_.max_batch;
    reports_stages = true;
    actions_ = model.action_model(is_whole_ ? model.every_request(batch) : range_);
    blueprint = model.blueprint_for(actions_.range);
    const bool is_own_size = settings_.image_size == 0 || model.spec().weights.empty();
    int64_t bytes = 0;
    for (const Camera& camera : model.spec().cameras) {
      const auto [width, height] = sizes_.emplace_back(
          options.size(kFrame).value_or(is_own_size ? std::pair(camera.width, camera.height) : kUsualFrame));
      bytes = std::max(bytes, height * width * 3);
      if (const int64_t frames = batch * std::ssize(settings_.frame_ages); bytes * frames > pixel_budget(1)) {
        throw Error(
            "--frame is {}x{}; requests with such frames run alone. With --batch {}, expected at most {} pixels", width,
            height, batch, pixel_budget(1) / 3 / frames);
      }
    }
    pixels_.resize(bytes + kWindowStarts);
    std::ranges::generate(pixels_, [&] { return static_cast<uint8_t>(random_()); });
    if (!sizes_.empty()) check_frame(frame(0), "--frame", settings_);
  }

  // Each bucket of the largest batch, at its longest length in the range. After a benchmark, only its longest request.
  void tour(Runner& runner) override {
    if (!lengths_.empty()) range_.min_tokens = range_.max_tokens = longest();
    for (int64_t tokens = range_.min_tokens; tokens <= range_.max_tokens; ++tokens) {
      tokens = std::min(token_bucket(tokens, range_.token_limit, batch), range_.max_tokens);
      job(requests_of(range_.max_cameras, tokens))(runner, {});
    }
  }

  [[nodiscard]] size_t main_entry(const Runner& runner) const override {
    const ActionRequest request{std::vector<Frame>(range_.max_cameras * settings_.frame_ages.size()),
                                std::vector<int32_t>(longest())};
    return actions_.entry_for(std::vector(batch, request), runner);
  }

  void restart(Runner& runner) override {
    if (is_whole_) policy_.emplace(model_, runner, PolicyOptions{batch});
  }

  Job next() override {
    const auto any_length = [&] { return between(range_.min_tokens, range_.max_tokens); };
    if (!is_whole_) {
      std::vector<ActionRequest> requests(batch);
      std::ranges::generate(requests, [&] { return request(range_.max_cameras, any_length()); });
      for (const ActionRequest& each : requests) lengths_.push_back(std::ssize(each.tokens));
      return job(std::move(requests));
    }
    std::vector<Observation> observations(batch);
    std::ranges::generate(observations, [&] { return observation(any_length()); });
    for (const Observation& each : observations)
      lengths_.push_back(std::ssize(model_.processor().prepare(each).tokens));
    return [this, observations](Runner&, const Variation&) { return joined(policy_->act_together(observations)); };
  }

  Figures figures(const std::vector<double>& /*sorted_ms*/, Runner& /*runner*/) override {
    return {{"views", range_.max_cameras},
            {"frame", sizes_.empty() ? "none" : fmt::format("{}x{}", sizes_[0].first, sizes_[0].second)},
            {"min_tokens", std::ranges::min(lengths_)},
            {"max_tokens", longest()},
            {"chunk", settings_.chunk},
            {"continued", is_continued_},
            {"batch", batch}};
  }

  std::vector<Sample> sweep() override {
    std::vector<Sample> all;
    for (int64_t cameras = range_.min_cameras; cameras <= range_.max_cameras; ++cameras) {
      for (int64_t tokens = range_.min_tokens; tokens <= range_.max_tokens; ++tokens) {
        all.push_back({fmt::format("{} cameras and {} tokens", cameras, tokens), job(requests_of(cameras, tokens))});
      }
    }
    return all;
  }

 private:
  [[nodiscard]] int64_t longest() const { return std::ranges::max(lengths_); }

  // A family's own work on the frames is part of a request's time.
  [[nodiscard]] std::vector<ActionRequest> with_frames_processed(std::vector<ActionRequest> requests) const {
    const PolicySpec& spec = model_.spec();
    for (ActionRequest& request : requests) {
      for (size_t i = 0; i < request.frames.size(); ++i) {
        const Camera& camera = spec.cameras[i / settings_.frame_ages.size()];
        request.frames[i] = processing_of(spec).frame(spec, camera, request.frames[i]);
      }
    }
    return requests;
  }

  Job job(std::vector<ActionRequest> raw) {
    return [this, raw = std::move(raw)](Runner& runner, const Variation& variation) {
      const std::vector<ActionRequest> requests = with_frames_processed(raw);
      if (!variation.exact) return joined(actions_.act_together(requests, runner));
      std::vector<Outcome> alone(requests.size());
      std::ranges::transform(requests, alone.begin(), [&](const auto& each) { return actions_.answer(each, runner); });
      return joined(alone);
    };
  }

  // Both ends are included.
  int64_t between(int64_t lowest, int64_t highest) { return std::uniform_int_distribution(lowest, highest)(random_); }
  std::vector<float> normal(int64_t count) { return seeded_noise(random_(), count); }
  Frame frame(size_t camera) {
    const auto [width, height] = sizes_.at(camera);
    return {height, width, std::span(pixels_).subspan(between(0, kWindowStarts), height * width * 3)};
  }

  ActionRequest request(int64_t cameras, int64_t tokens) {
    const int64_t ticks = std::ssize(settings_.frame_ages);
    const int64_t states = std::ssize(settings_.state_ages);
    ActionRequest request{.tokens = std::vector<int32_t>(tokens),
                          .noise = normal(settings_.noise_size()),
                          .tick = INT32_MAX,
                          .is_made_up = true};
    for (int64_t i = 0; i < cameras * ticks; ++i) request.frames.push_back(frame(i / ticks));
    std::ranges::generate(request.tokens, [&] { return static_cast<int32_t>(between(0, actions_.vocabulary - 1)); });
    if (settings_.takes_state) request.state = normal(states * settings_.state_width);
    if (settings_.environment_width > 0) request.environment = normal(states * settings_.environment_width);
    if (is_continued_) {
      request.previous = normal(settings_.chunk * settings_.action_width);
      request.delay = between(0, settings_.chunk / 2);
    }
    return request;
  }

  // A batch. The first request has `tokens`; the others have as many or fewer.
  std::vector<ActionRequest> requests_of(int64_t cameras, int64_t tokens) {
    std::vector<ActionRequest> requests{request(cameras, tokens)};
    while (std::ssize(requests) < batch) requests.push_back(request(cameras, between(range_.min_tokens, tokens)));
    return requests;
  }

  // With a state in the training range, and as many words as fit in `tokens`, which may be none.
  Observation observation(int64_t tokens) {
    constexpr std::array kWords{"pick", "up", "the", "red", "block", "and", "put", "it", "in", "a", "bowl", "open"};
    const PolicySpec& spec = model_.spec();
    Observation observation{.state = robot_units(spec.state, 1, spec.state_width),
                            .noise = normal(settings_.noise_size()),
                            .environment = robot_units(spec.environment, 1, settings_.environment_width),
                            .tick = 0,
                            .is_made_up = true};
    for (int64_t i = 0; i < range_.max_cameras; ++i) {
      observation.images.emplace_back(spec.cameras[i].names.front(), frame(i));
    }
    // The delay costs no time, and every checkpoint with more than one row allows this one.
    if (is_continued_) observation.continuation = {robot_units(spec.action, settings_.chunk, spec.action_width), 1};
    for (int64_t words = 0; words < tokens; ++words) {
      const std::string longer = observation.prompt + " " + kWords.at(between(0, kWords.size() - 1));
      if (std::ssize(model_.processor().tokenize(longer, observation.state)) > tokens) break;
      observation.prompt = longer;
    }
    return observation;
  }

  std::vector<float> robot_units(const Normalizer& normalizer, int64_t rows, int64_t width) {
    std::vector<float> values(rows * width);
    for (size_t i = 0; i < values.size(); ++i) {
      values[i] = normalizer.unnormalize(std::uniform_real_distribution(-1.0F, 1.0F)(random_), i % width);
    }
    return values;
  }

  PolicyModel& model_;
  PolicySettings settings_;
  bool is_whole_;  // A checkpoint is timed as it serves: with its processing, and with all its entry points loaded.
  bool is_continued_;
  RequestRange range_;
  ActionModel actions_;
  std::optional<Policy> policy_;
  std::vector<std::pair<int64_t, int64_t>> sizes_;  // The width and height of each camera's frames.
  std::vector<uint8_t> pixels_;
  std::vector<int64_t> lengths_;
  std::mt19937_64 random_;
};

}  // namespace

OptionTable policy::workload_options() { return {kViews, kTokens, kMinTokens, kChunk, kFrame, kBatch, kContinued}; }

void policy::fit_to_workload(PolicySpec& spec, const Options& options, std::pair<int64_t, int64_t> frame) {
  spec.cameras.resize(options.integer(kViews).value_or(kUsualViews));
  for (Camera& camera : spec.cameras) std::tie(camera.width, camera.height) = options.size(kFrame).value_or(frame);
  spec.settings.chunk = options.integer(kChunk).value_or(spec.settings.chunk);
  if (spec.has_prompt()) spec.token_limit = std::max(spec.token_limit, options.integer(kTokens).value_or(0));
}

std::unique_ptr<Workload> PolicyModel::workload(Workload::Purpose purpose) {
  return std::make_unique<PolicyWorkload>(*this, options_, purpose);
}

}  // namespace tachy
