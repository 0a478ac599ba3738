// A decoder on a device, and the account of what its caches hold.
#pragma once

#include "models/decoder/decoder.h"
#include "runtime/language_model.h"

namespace tachy {

// What only measurements ask of a decoder.
struct DecoderProbes {
  std::optional<int64_t> longest_run;
  bool scores = false;            // Whether `score` works, in runs of that length.
  std::vector<std::string> taps;  // Further outputs of every entry point.
};

// Entry point 0 takes one token and draws the next. Those after it take ever longer runs, and only fill the caches.
Graph write_decoder_graph(nn::WeightSource& weights, const decoder::Config& config, const LanguageOptions& language,
                          const DecoderProbes& probes = {});

class DecoderModel final : public TokenSource {
 public:
  DecoderModel(nn::WeightSource& weights, const decoder::Config& config, const LanguageOptions& language,
               const EngineOptions& options, const Progress& progress, const DecoderProbes& probes = {});

  [[nodiscard]] int64_t context() const override { return caches_.context; }
  std::optional<Start> start(std::span<const int32_t> prompt, const Sampling& sampling,
                             const std::function<bool()>& is_wanted) override;
  int32_t next() override;

  // The logits after each token from `first` on. It reuses nothing, and takes the tokens before as a prompt's.
  std::vector<float> score(std::span<const int32_t> tokens, int64_t first);
  // Adds as many of the tokens to the caches as one run takes, and returns its entry point.
  size_t append(std::span<const int32_t> tokens);
  // Keeps so many of the cached tokens, or none if the rings have since lost some that the next would see.
  void rewind(int64_t length);

  [[nodiscard]] const Engine& engine() const { return engine_; }
  // The most tokens that each entry point takes.
  [[nodiscard]] const std::vector<int64_t>& runs() const { return runs_; }

 private:
  void check(std::span<const int32_t> tokens, int64_t room) const;
  void run(size_t entry, std::span<const int32_t> tokens);
  int32_t draw_after(int32_t token);

  decoder::Config config_;
  decoder::CacheOptions caches_;
  std::vector<int64_t> runs_;
  Engine engine_;

  std::vector<int32_t> cached_;
  int64_t furthest_ = 0;  // The most that were cached since the caches were last empty; rings have lost as much.
  Sampling sampling_;
  std::optional<int32_t> drawn_;  // The token after those.
};

}  // namespace tachy
