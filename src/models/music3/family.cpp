// MiniMax Music 3 as a text-to-sound model.
#include <algorithm>
#include <cmath>
#include <map>

#include "engine/checkpoint.h"
#include "engine/checks.h"
#include "io/tensors/npy.h"
#include "models/music3/pipeline.h"
#include "models/music3/prompt.h"
#include "nn/audio/weight_norm.h"
#include "plan/passes.h"

namespace tachy::music3 {
namespace {

constexpr auto kCodes =
    Option::data("codes", "Each frame's codes, in place of those it would draw", "FILE.npy").in(Option::Use::request);

// Throws unless the folder holds exactly the model's tensors.
std::unique_ptr<Checkpoint> read_checkpoint(const std::filesystem::path& folder, const Config& config) {
  const std::vector<std::string> parts{"language_model", "rvq_depth_decoder", "condition_encoder", "transformer",
                                       "vocoder"};
  auto weights = std::make_unique<Checkpoint>(folder, parts, io::OtherTypes::convert, nn::usual_weight_norm_name);
  weights->check_against([&](Graph& graph) { Pipeline{*weights, config}.write(graph); });
  return weights;
}

std::vector<int32_t> codes_of(const Field& field, int64_t most_frames, const DepthConfig& depth) {
  const std::string expected =
      fmt::format("whole numbers [2 to {} frames, {}]: a semantic code below {}, and then codes below {}",
                  most_frames + 1, depth.codebooks, kSemanticCodes, depth.codes);
  std::vector<float> numbers;
  if (const auto* file = std::get_if<File>(&field.value)) {
    numbers = io::read_npy(file->path, std::nullopt, depth.codebooks);
  } else {
    const ArrayView rows = numbers_of(field, 2, expected, (kMostFrames + 1) * depth.codebooks);
    if (rows.shape.size() == 2 && rows.shape[1] == depth.codebooks) numbers = read_floats(rows);
  }
  const int64_t frames = std::ssize(numbers) / depth.codebooks;
  if (frames < 2 || frames > most_frames + 1) throw unexpected(field, expected);
  for (int64_t i = 0; i < std::ssize(numbers); ++i) {
    const auto end = static_cast<float>(i % depth.codebooks == 0 ? kSemanticCodes : depth.codes);
    if (!(numbers[i] >= 0 && numbers[i] < end) || numbers[i] != std::trunc(numbers[i]))
      throw unexpected(field, expected);
  }
  return {numbers.begin(), numbers.end()};
}

class Music final : public SoundModel {
 public:
  Music(const Source& source, const Options& options)
      : SoundModel(source, options), config_(source.is_preset() ? Config{} : read_config(source.path)) {
    if (!source.is_preset()) {
      tokenizer_.emplace(source.path);
      weights_ = read_checkpoint(source.path, config_);
      return;
    }
    if (const auto layers = options.integer(kLayers)) {
      config_.language.layers = config_.flow.layers = *layers;
      config_.depth.layers = std::min(config_.depth.layers, *layers);
    }
    weights_ = std::make_unique<nn::RandomWeights>(1, 1);
  }

  [[nodiscard]] SoundSpec spec() const override {
    return {.sample_rate = config_.vocoder.sample_rate,
            .channels = 2,
            .usual_seconds = 60,
            .timed_seconds = 60,
            .most_seconds = kMostFrames / config_.frame_rate(),
            .usual_steps = 30,
            .usual_guidance = 1.7,
            .takes_lyrics = true,
            .noise_width = config_.flow.channels,
            .main_entry = Pipeline::kFrame};
  }

  Blueprint blueprint_for(const SoundRequest& /*request*/) override {
    const auto write = [this] {
      Graph graph;
      pipeline().write(graph);
      return graph;
    };
    Blueprint blueprint{weights_.get(), write, "music", {}, {{Pipeline::kCondition}, options_.flag(kLowMemory)}};
    // Only a few of its rows are read, so it could not be saved as it runs. A pattern must match a matmul that is
    // rounded.
    if (config_.language.width > kThinMatrix) blueprint.wide = {"language_model.lm_head.*"};
    return blueprint;
  }

  std::vector<float> generate(SoundRequest& request, Runner& runner) override {
    Composition composition = composition_for(request);
    if (request.is_tour) composition.most_frames = request.steps = 1;
    runner.load(blueprint_for(request));
    const std::vector<float> hidden = pipeline().compose(composition, runner);
    if (request.is_sample) sample_codes_.emplace(request.prompt, composition.codes);
    return pipeline().render(hidden, request, runner);
  }

  [[nodiscard]] std::vector<std::string> describe_network() const override {
    const FlowConfig& flow = config_.flow;
    return {fmt::format("frames     {} a second, of {} codes; a Qwen3 of {} layers, {} wide, and {} depth layers",
                        config_.frame_rate(), config_.depth.codebooks, config_.language.layers, config_.language.width,
                        config_.depth.layers),
            fmt::format("flow       {} layers, {} wide", flow.layers, flow.heads * flow.head_dim)};
  }

 private:
  [[nodiscard]] Pipeline pipeline() const { return {*weights_, config_}; }

  [[nodiscard]] Composition composition_for(const SoundRequest& request) const {
    const int64_t codebooks = config_.depth.codebooks;
    const int64_t frames = std::min(static_cast<int64_t>(request.seconds * config_.frame_rate()), kMostFrames);
    if (frames == 0) throw Error("the length is {} seconds; expected at least one frame", request.seconds);
    Composition composition{.most_frames = frames, .seed = request.seed};
    if (request.is_made_up) {
      constexpr int64_t kUsualTokens = 400;
      for (int64_t i = 0; i < kUsualTokens; ++i) composition.tokens.push_back(static_cast<int32_t>(i));
      // Random weights would end some songs early.
      composition.codes.resize((frames + 1) * codebooks, -1);
      for (int64_t i = 0; i <= frames; ++i) composition.codes[i * codebooks] = random_bits(1, i) % kSemanticCodes;
      return composition;
    }
    composition.tokens = tokenizer_.value().encode(request.prompt, request.lyrics);
    check_tokens(composition.tokens, config_.language.vocabulary);
    if (const Field* codes = request.fields.find(kCodes)) {
      composition.codes = codes_of(*codes, frames, config_.depth);
      composition.most_frames = std::ssize(composition.codes) / codebooks - 1;
    } else if (request.is_sample && sample_codes_.contains(request.prompt)) {
      composition.codes = sample_codes_.at(request.prompt);
    }
    return composition;
  }

  Config config_;
  std::optional<PromptTokenizer> tokenizer_;  // Of a checkpoint.
  std::unique_ptr<nn::WeightSource> weights_;
  // A sample keeps the codes of its first run. Otherwise one other draw would make another song, which no error
  // measures.
  std::map<std::string, std::vector<int32_t>> sample_codes_;
};

bool recognises(const std::filesystem::path& path) {
  return setting_in(path / "modular_model_index.json", "_class_name") == "MiniMaxMusic3ModularPipeline";
}

}  // namespace

extern const Family kFamily{"MiniMax Music 3", sound::kTask, recognises,
                            open<Music>,       {"music3"},   {kCodes, kLowMemory, kLayers}};

}  // namespace tachy::music3
