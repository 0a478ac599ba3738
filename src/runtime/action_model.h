// π0.5 in its own terms: frames, token ids and noise in, normalised actions out.
#pragma once

#include <cstdint>
#include <span>
#include <string>
#include <vector>

#include "models/pi05/pi05.h"
#include "runtime/engine.h"

namespace tachy {

// Offsets into the pixels are 32 bits wide, and every camera reserves 50 MB of them.
inline constexpr int64_t kMaxCameras = 16;

// An image in the caller's memory.
struct Frame {
  int64_t height = 0;
  int64_t width = 0;
  std::span<const uint8_t> rgb;  // [height, width, 3]
};

struct ActionRequest {
  std::vector<Frame> frames;
  std::vector<int32_t> tokens;
  std::vector<float> noise;     // [chunk, action_width]
  std::vector<float> state;     // Of π0, which takes it as a token: normalised, [state_width].
  std::vector<float> previous;  // Of real-time chunking: normalised, [rows, action_width]; empty for a first chunk.
  int64_t delay = 0;
  std::optional<int64_t> horizon;
};

// The requests to be ready for.
struct RequestRange {
  int64_t min_cameras = 1;
  int64_t max_cameras = 1;
  int64_t token_limit = 200;  // The checkpoint's. It caps the last bucket, whatever part of the range is wanted.
  int64_t min_tokens = 1;
  int64_t max_tokens = token_limit;
};

// The token rows of the entry point that serves so many tokens: 64, a multiple of 128, or the limit.
int64_t token_bucket(int64_t tokens, int64_t limit);

// One entry point for each camera count and token bucket in the range.
Graph write_action_graph(nn::WeightSource& weights, const pi05::Config& config, const RequestRange& range);

// These throw if the model cannot take the input.
void check_frame(const Frame& frame, const std::string& name, const pi05::Config& config);
void check_noise(std::span<const float> noise, const pi05::Config& config);

// Everything is compiled, captured and allocated when it is made. One thread uses it at a time.
class ActionModel {
 public:
  ActionModel(nn::WeightSource& weights, const pi05::Config& config, const RequestRange& range,
              const EngineOptions& options, const Progress& progress);

  // Finite, normalised actions [chunk, action_width].
  std::vector<float> act(const ActionRequest& request) { return act(request, engine_.executor()); }

  // For tools, which may hold the same plan in a second executor.
  std::vector<float> act(const ActionRequest& request, Executor& executor) const;
  // Returns the entry point that the inputs were written for.
  size_t write_inputs(const ActionRequest& request, Executor& executor) const;

  [[nodiscard]] const Engine& engine() const { return engine_; }
  [[nodiscard]] const pi05::Config& config() const { return config_; }

 private:
  [[nodiscard]] size_t entry_for(int64_t cameras, int64_t tokens) const;

  pi05::Config config_;
  RequestRange range_;
  Engine engine_;
};

}  // namespace tachy
