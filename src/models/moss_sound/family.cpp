// MOSS-SoundEffect 2 as a text-to-sound model.
#include <algorithm>
#include <array>
#include <charconv>

#include "engine/checks.h"
#include "io/tokenizers/tokenizer.h"
#include "io/tokenizers/tokenizer_config.h"
#include "models/moss_sound/network.h"
#include "models/moss_sound/prompt.h"
#include "nn/flow.h"
#include "plan/passes.h"
#include "tasks/sound/decoding.h"
#include "tasks/sound/sound_model.h"

namespace tachy::moss_sound {
namespace {

constexpr auto kNegativePrompt =
    Option::text("negative_prompt", "What guidance steers away from (default: nothing)").in(Option::Use::request);
// The reference's call always sets this, whatever the folder's scheduler says.
constexpr float kShift = 5;
constexpr size_t kMadeUpTokens = 32;

// From 1 to 0, rounded as torch's `linspace` and the reference's shift round them: a timestep is 1000 times as much.
float noise_level(int64_t step, int64_t steps) {
  const float width = 1 / static_cast<float>(steps);
  const float level =
      step < (steps + 1) / 2 ? 1 - width * static_cast<float>(step) : width * static_cast<float>(steps - step);
  return kShift * level / (1 + (kShift - 1) * level);
}

class MossSound final : public SoundModel {
 public:
  MossSound(const Source& source, const Options& options) : SoundModel(source, options) {
    if (source.is_preset()) {
      weights_ = std::make_unique<nn::RandomWeights>(1);
      c_.layers = options.integer(kLayers).value_or(c_.layers);
      return;
    }
    std::unique_ptr<Checkpoint> checkpoint = read_weights(source.path);
    c_ = read_config(source.path, *checkpoint);
    checkpoint->check_against([&](Graph& graph) { write_network(graph, *checkpoint, c_, 1); });
    weights_ = std::move(checkpoint);
    std::ignore = io::TokenizerConfig(source.path / "tokenizer");  // It refuses padding on the left.
    tokenizer_.emplace(source.path / "tokenizer/tokenizer.json");
  }

  [[nodiscard]] SoundSpec spec() const override {
    const auto most = static_cast<double>(c_.seconds);
    return {.sample_rate = c_.sample_rate,
            .channels = 1,
            .usual_seconds = std::min(10.0, most),
            .timed_seconds = most,
            .most_seconds = most,
            .usual_steps = 100,
            .usual_guidance = 4,
            .noise_width = c_.latent_width,
            .main_entry = kStep};
  }

  Blueprint blueprint_for(const SoundRequest& request) override {
    const int64_t prompts = request.guidance == 1 ? 1 : 2;
    const auto write = [this, prompts] {
      Graph graph;
      write_network(graph, *weights_, c_, prompts);
      return graph;
    };
    Blueprint blueprint{weights_.get(), write, std::to_string(prompts)};
    // One row, which modulates every layer. A pattern must match a matmul that is rounded.
    if (c_.width > kThinMatrix) blueprint.wide = {"transformer.condition_embedder.time_*"};
    return blueprint;
  }

  std::vector<float> generate(SoundRequest& request, Runner& runner) override {
    // The model is told the length, to a tenth of a second, in its prompt.
    const std::string seconds = fmt::format("{:.1f}", request.seconds);
    const std::string negative = request.fields.text(kNegativePrompt).value_or("");
    check_prompt(negative);
    std::vector<std::vector<int32_t>> prompts{
        request.is_made_up ? std::vector<int32_t>(kMadeUpTokens, 1)
                           : tokens_of(fmt::format("{} duration: {}s", request.prompt, seconds))};
    if (request.guidance != 1) prompts.push_back(request.is_made_up ? std::vector<int32_t>() : tokens_of(negative));
    if (request.guidance == 1 && !negative.empty()) {
      throw Error("a guidance of 1 ignores the negative prompt; raise the one, or leave out the other");
    }
    std::vector<float> latents = request.noise.draw(c_.latents());
    request.noise.check_used();

    runner.load(blueprint_for(request));
    read_prompts(prompts, runner);
    const int64_t steps = request.is_tour ? 1 : request.steps;
    const Ports ports = runner.ports(kStep);
    for (int64_t step = 0; step < steps; ++step) {
      runner.reporter.progress(sound::kDenoising, step, steps);
      const float level = noise_level(step, steps);
      ports.write("latents", latents);
      ports.write("timestep", nn::timestep_embedding(1000 * level));
      ports.write("factors", std::array{static_cast<float>(request.guidance), noise_level(step + 1, steps) - level});
      runner.run(kStep);
      ports.read("latents", std::span(latents));
    }
    runner.reporter.progress(sound::kDenoising, steps, steps);

    std::vector<float> audio = sound::decode_in_pieces(runner, kDecode, latents, decoder_pieces(c_), request.is_tour);
    double rounded = 0;
    std::from_chars(seconds.data(), seconds.data() + seconds.size(), rounded);
    audio.resize(std::min(audio.size(), static_cast<size_t>(static_cast<double>(c_.sample_rate) * rounded)));
    return audio;
  }

  [[nodiscard]] std::vector<std::string> describe_network() const override {
    return {fmt::format("text       Qwen3, {} layers, {} wide", c_.text.layers, c_.text.width),
            fmt::format("network    {} layers, {} wide, over {} latents", c_.layers, c_.width, c_.latents())};
  }

 private:
  [[nodiscard]] std::vector<int32_t> tokens_of(std::string_view text) const {
    if (!tokenizer_) throw Error("a preset has no tokenizer; name a checkpoint");
    std::vector<int32_t> tokens = tokenizer_->first_tokens();
    std::ranges::copy(tokenizer_->encode(clean_prompt(text), io::Tokenizer::Specials::as_text),
                      std::back_inserter(tokens));
    std::ranges::copy(tokenizer_->last_tokens(), std::back_inserter(tokens));
    if (std::ssize(tokens) > kTextRows) {
      throw Error("the prompt has {} tokens; the model reads at most {}. Shorten it", tokens.size(), kTextRows);
    }
    check_tokens(tokens, c_.text.vocabulary);
    return tokens;
  }

  static void read_prompts(const std::vector<std::vector<int32_t>>& prompts, Runner& runner) {
    std::vector<int32_t> tokens(prompts.size() * kTextRows);
    std::vector<float> is_token(tokens.size());
    for (size_t i = 0; i < prompts.size(); ++i) {
      std::ranges::copy(prompts[i], &tokens[i * kTextRows]);
      std::fill_n(&is_token[i * kTextRows], prompts[i].size(), 1.0F);
    }
    const Ports ports = runner.ports(kReadText);
    ports.write("tokens", tokens);
    ports.write("is_token", is_token);
    ports.write("zeros", std::vector<int32_t>(prompts.size()));
    runner.run(kReadText);
  }

  Config c_;
  std::unique_ptr<nn::WeightSource> weights_;
  std::optional<io::Tokenizer> tokenizer_;
};

bool recognises(const std::filesystem::path& path) { return pipeline_class(path) == "MossSoundEffectPipeline"; }

}  // namespace

extern const Family kFamily{"MOSS-SoundEffect 2", sound::kTask,   recognises,
                            open<MossSound>,      {"moss-sound"}, {kNegativePrompt, kLayers}};

}  // namespace tachy::moss_sound
