// Models that make sound or music: a prompt, and perhaps lyrics, in; a waveform out.
#pragma once

#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "engine/model.h"

namespace tachy {

struct SoundSpec {
  int64_t sample_rate = 0;
  int64_t channels = 0;
  double usual_seconds = 0;
  double timed_seconds = 0;  // The length that the tools plan and time.
  double most_seconds = 0;
  int64_t usual_steps = 0;
  std::optional<double> usual_guidance;  // Nothing if the model takes none.
  bool takes_lyrics = false;
  int64_t noise_width = 0;  // The channels of a latent.
  size_t main_entry = 0;    // The entry point that denoises.
};

// All that a sampler draws: from a seed, or else from the rows that a request gave, one draw after another.
class SoundNoise {
 public:
  SoundNoise() = default;
  SoundNoise(int64_t width, uint64_t seed, std::vector<float> given = {})
      : width_(width), seed_(seed), given_(std::move(given)) {}

  // [rows, `noise_width`]. Throws if too few rows were given,
  std::vector<float> draw(int64_t rows);
  // and this if too many were.
  void check_used() const;
  [[nodiscard]] bool is_given() const { return !given_.empty(); }

 private:
  int64_t width_ = 0;
  uint64_t seed_ = 0;
  std::vector<float> given_;
  int64_t drawn_ = 0;  // Rows.
};

// It is within the spec's limits, and has the spec's usual values for what the user left out.
struct SoundRequest {
  std::string prompt;
  std::string lyrics;  // As `clean_lyrics` leaves them.
  double seconds = 0;
  int64_t steps = 0;
  double guidance = 1;
  uint64_t seed = 0;
  SoundNoise noise;
  Options fields;           // For those that the family adds.
  bool is_made_up = false;  // A tool's, which has no text: the family makes up tokens, since a preset has no tokenizer.
  bool is_tour = false;     // Of such a request, one launch of each entry point is enough, and no result is needed.
  bool is_sample = false;   // Of a user's data, whose results in several precisions are compared.
};

// What a family of such models derives from.
class SoundModel : public Model {
 public:
  SoundModel(const Source& source, const Options& options);

  Result run(Fields fields, Runner& runner) final;
  [[nodiscard]] std::string metadata() const final;
  std::string prepare(Runner& /*runner*/) final { return metadata(); }
  Blueprint blueprint() final { return blueprint_for(request_of(options_, spec().usual_seconds)); }
  std::vector<std::string> describe(const Reporter& reporter) final;
  std::unique_ptr<Workload> workload(Workload::Purpose purpose) final;
  // `data` is a text file, with a prompt on each line.
  Samples samples(const std::filesystem::path& data, const Reporter& reporter) final;

  [[nodiscard]] virtual SoundSpec spec() const = 0;
  // The graph that `generate` loads for a request of these seconds, steps and guidance.
  virtual Blueprint blueprint_for(const SoundRequest& request) = 0;
  // Refuses what the family cannot take, loads that graph, and returns [samples, channels]. It reports the progress of
  // `kDenoising`, at least before the first step and after the last.
  virtual std::vector<float> generate(SoundRequest& request, Runner& runner) = 0;
  // The family's own lines of `describe`.
  [[nodiscard]] virtual std::vector<std::string> describe_network() const = 0;

 private:
  // Without its text and any noise that was given.
  [[nodiscard]] SoundRequest request_of(const Options& given, double usual_seconds) const;

  OptionTable fields_;
};

namespace sound {

extern const Task kTask;

// Tasks of a `Progress`.
inline constexpr std::string_view kDenoising = "Denoising";
inline constexpr std::string_view kDecoding = "Decoding";

}  // namespace sound
}  // namespace tachy
