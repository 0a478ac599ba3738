// π0.5 or π0 in its own terms: frames, token ids and noise in, normalised actions out.
#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "engine/engine.h"
#include "models/pi05/pi05.h"
#include "tasks/policy/chunking.h"

namespace tachy {

// Offsets into the pixels are 32 bits wide, and every camera reserves 50 MB of them.
inline constexpr int64_t kMaxCameras = 16;
inline constexpr int64_t kMaxBatch = 64;

// An image in the caller's memory.
struct Frame {
  int64_t height = 0;
  int64_t width = 0;
  std::span<const uint8_t> rgb;       // [height, width, 3]
  std::shared_ptr<const void> owner;  // Of `rgb`, if that is not the caller.
};

// A row of the model's "frames" input.
struct FrameRow {
  int32_t offset;
  int32_t height;
  int32_t width;
  int32_t scaled_height;
  int32_t scaled_width;
};

FrameRow frame_row(const Frame& frame, int64_t offset, int64_t image_size);

struct ActionRequest {
  std::vector<Frame> frames;
  std::vector<int32_t> tokens;
  std::vector<float> noise;     // [chunk, action_width]
  std::vector<float> state;     // Of π0, which takes it as a token: normalised, [state_width].
  std::vector<float> previous;  // Of real-time chunking: normalised, [rows, action_width]; empty for a first chunk.
  int64_t delay = 0;
  std::optional<int64_t> horizon;
};

// What became of one request among several.
struct Outcome {
  std::vector<float> actions;  // Empty if it failed.
  std::string error;           // Why it did.
  int64_t batch = 0;           // How many shared its launch. With 1, its actions have the bits that `act` gives.
  // The matmuls whose static scales were too small for something in that launch.
  std::vector<std::string> saturated;

  [[nodiscard]] std::vector<std::string> warnings() const;
};

// The requests to be ready for.
struct RequestRange {
  int64_t min_cameras = 1;
  int64_t max_cameras = 1;
  int64_t token_limit = 200;  // The checkpoint's. It caps the last bucket, whatever part of the range is wanted.
  int64_t min_tokens = 1;
  int64_t max_tokens = token_limit;
  int64_t max_batch = 1;
  ChunkingSettings chunking;
};

// The token rows of the entry point that serves so many tokens: 64, a multiple of 128, or the limit. Batches have
// only the first and the last of these, which keeps loading short.
int64_t token_bucket(int64_t tokens, int64_t limit, int64_t batch);

// One entry point for each batch size, camera count and token bucket in the range.
Graph write_action_graph(nn::WeightSource& weights, const pi05::Config& config, const RequestRange& range);

// The relative L2 error of normalised actions that a precision must stay within.
double error_limit(Precision precision);

// These throw if the model cannot take the input.
void check_frame(const Frame& frame, const std::string& name, const pi05::Config& config);
void check_noise(std::span<const float> noise, const pi05::Config& config);
void check_continuation(const ActionRequest& request, const pi05::Config& config, const ChunkingSettings& chunking);

// Everything is compiled, captured and allocated when it is made. One thread uses it at a time.
class ActionModel {
 public:
  ActionModel(nn::WeightSource& weights, const pi05::Config& config, const RequestRange& range,
              const EngineOptions& options, const Progress& progress);

  // Finite, normalised actions [chunk, action_width].
  std::vector<float> act(const ActionRequest& request) { return act(request, engine_.executor()); }
  // The same, with what else is known of it.
  Outcome answer(const ActionRequest& request) { return answer(request, engine_.executor()); }
  // In as few launches as fit. A bad request fails by itself; only a DeviceError is thrown.
  std::vector<Outcome> act_together(std::span<const ActionRequest> requests);

  // For tools, which may hold the same plan in a second executor.
  std::vector<float> act(const ActionRequest& request, Executor& executor) const {
    return answer(request, executor).actions;
  }
  [[nodiscard]] size_t entry_for(std::span<const ActionRequest> batch) const;
  // Takes a batch from `form_batches`, and returns the entry point that its inputs were written for.
  size_t write_inputs(std::span<const ActionRequest> batch, Executor& executor) const;

  [[nodiscard]] const Engine& engine() const { return engine_; }
  // With what the checkpoint adds to them.
  [[nodiscard]] const EngineOptions& options() const { return options_; }
  [[nodiscard]] const pi05::Config& config() const { return config_; }

 private:
  void check(const ActionRequest& request) const;
  Outcome answer(const ActionRequest& request, Executor& executor) const;
  std::vector<Outcome> run(std::span<const ActionRequest> batch, Executor& executor) const;
  // Returns the sites that saturated.
  std::vector<std::string> launch(size_t entry, Executor& executor) const;

  pi05::Config config_;
  RequestRange range_;
  EngineOptions options_;
  std::vector<std::string> site_names_;
  Engine engine_;
};

}  // namespace tachy
