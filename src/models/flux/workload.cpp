#include "models/flux/workload.h"

#include "core/percentile.h"
#include "engine/sampling.h"

namespace tachy::flux {
namespace {

// From token ids on the host to 8-bit pixels on the host. Each image encodes its prompt again.
class Drawings final : public Workload {
 public:
  Drawings(const Pipeline& pipeline, int64_t steps) : pipeline_(pipeline), steps_(steps) {
    blueprint = pipeline.blueprint();
    requests = 5;
  }

  void tour(Runner& runner) override { pipeline_.draw(drawing(1), runner); }
  [[nodiscard]] size_t main_entry(const Runner& runner) const override { return Pipeline::step_entry(runner); }
  void restart(Runner& /*runner*/) override { text_ms_ = step_ms_ = decode_ms_ = {}; }

  Job next() override {
    return [this](Runner& runner, const Variation& /*variation*/) {
      const auto start = Clock::now();
      std::vector<double> marks;  // When the first step starts, and when the last has ended.
      const Progress others = std::exchange(runner.reporter.progress, [&](auto task, int64_t done, int64_t total) {
        if (task == kDrawing && done % total == 0) marks.push_back(ms_since(start));
      });
      pipeline_.draw(drawing(steps_), runner);
      runner.reporter.progress = others;
      text_ms_.push_back(marks[0]);
      step_ms_.push_back((marks[1] - marks[0]) / static_cast<double>(steps_));
      decode_ms_.push_back(ms_since(start) - marks[1]);
      return Output{};
    };
  }

  Figures figures(const std::vector<double>& sorted_ms, Runner& /*runner*/) override {
    const TransformerConfig& blocks = pipeline_.config.transformer;
    return {{"blocks", fmt::format("{}+{}", blocks.double_blocks, blocks.single_blocks)},
            {"size", fmt::format("{}x{}", pipeline_.size.width, pipeline_.size.height)},
            {"tokens", pipeline_.config.text.rows},
            {"steps", steps_},
            {"text_ms", percentile(text_ms_, 50)},
            {"step_ms", percentile(step_ms_, 50)},
            {"decode_ms", percentile(decode_ms_, 50)},
            {"total_s", percentile(sorted_ms, 50) / 1e3}};
  }

 private:
  Drawing drawing(int64_t steps) {
    const Config& config = pipeline_.config;
    const int64_t tokens = pipeline_.size.tokens();
    std::vector<io::Image> references;
    for (const auto& [width, height] : pipeline_.references) {
      io::Image& image = references.emplace_back(io::Image{height, width, std::vector<uint8_t>(height * width * 3)});
      for (size_t i = 0; i < image.rgb.size(); ++i) image.rgb[i] = static_cast<uint8_t>(random_bits(1, i));
    }
    return {.prompts = std::vector(config.contrasts ? 2 : 1, made_up_prompt(config.text)),
            .levels = noise_levels(config.schedule, steps, tokens),
            .guidance = config.usual_guidance,
            .latents = seeded_noise(seed_++, tokens * config.transformer.token_width),
            .references = std::move(references)};
  }

  Pipeline pipeline_;
  int64_t steps_;
  uint64_t seed_ = 0;
  std::vector<double> text_ms_, step_ms_, decode_ms_;
};

}  // namespace

std::unique_ptr<Workload> make_workload(const Pipeline& pipeline, int64_t steps) {
  return std::make_unique<Drawings>(pipeline, steps);
}

}  // namespace tachy::flux
