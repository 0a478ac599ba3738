// Between a robot's terms and the model's.
#pragma once

#include <filesystem>
#include <optional>
#include <span>
#include <string>
#include <utility>
#include <vector>

#include "io/sentencepiece.h"
#include "runtime/action_model.h"
#include "runtime/chunking.h"
#include "runtime/policy_spec.h"

namespace tachy {

struct Observation {
  // In any order, each under a camera's name or that name's last part. Cameras may be absent, but not all.
  std::vector<std::pair<std::string, Frame>> images;
  std::vector<float> state;  // In robot units.
  std::string prompt;
  std::vector<float> noise;  // [chunk, padded action width]; see `seeded_noise`.
  std::optional<Continuation> continuation;
};

// Needs no weights, so it can find a bad observation before they are loaded.
class Processor {
 public:
  // Without a `tokenizer`, uses the checkpoint's.
  Processor(PolicySpec spec, const std::optional<std::filesystem::path>& tokenizer);

  // Throws if the observation does not fit the policy.
  [[nodiscard]] ActionRequest prepare(const Observation& observation) const;
  // The model's padded, normalised actions as [chunk, action_width] in robot units.
  [[nodiscard]] std::vector<float> finish(std::span<const float> actions, std::span<const float> state) const;
  // What is allowed but probably a mistake, in an observation that `prepare` takes.
  [[nodiscard]] std::vector<std::string> warnings(const Observation& observation) const;
  // However many there are; `prepare` enforces the limit.
  [[nodiscard]] std::vector<int32_t> tokenize(const std::string& prompt, std::span<const float> state) const;

  [[nodiscard]] const PolicySpec& spec() const { return spec_; }
  [[nodiscard]] const io::SentencePiece& tokenizer() const { return tokenizer_; }

 private:
  [[nodiscard]] size_t camera_index(const std::string& name) const;
  // A frame or null for each of the policy's cameras.
  [[nodiscard]] std::vector<const Frame*> bind_cameras(const Observation& observation) const;
  [[nodiscard]] std::vector<float> normalize_state(std::span<const float> state) const;

  PolicySpec spec_;
  io::SentencePiece tokenizer_;
};

}  // namespace tachy
