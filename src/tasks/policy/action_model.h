// A policy in its own terms: frames, states, token ids and noise in, normalised actions out.
#pragma once

#include <cstdint>
#include <functional>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "engine/runner.h"
#include "tasks/policy/policy_spec.h"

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

// All of it is normalised. What the policy does not take is empty.
struct ActionRequest {
  std::vector<Frame> frames;  // [cameras, frame_ages]
  std::vector<int32_t> tokens;
  std::vector<float> noise;     // [noise_height, action_width]
  std::vector<float> state;     // [state_ages, state_width]
  std::vector<float> previous;  // Of real-time chunking: [rows, action_width]; empty for a first chunk.
  int64_t delay = 0;
  std::optional<int64_t> horizon;
  std::vector<float> environment;  // [state_ages, environment_width]
  int64_t tick = 0;                // An age above it is from before the episode.
  bool is_made_up = false;         // By a tool or a warm-up. No robot gets its answer, which need make no sense.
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

// The requests that one entry point serves. It may have any of these inputs, and those that it has are written:
//   "pixels"       u8  [pixel_bytes]                      RGB frames, one after another
//   "frames"       i32 [batch * cameras * frame_ages, 5]  a FrameRow for each
//   "tokens"       i32 [batch, tokens]
//   "token_count"  i32 [batch]
//   "state"        f32 [batch, state_ages, state_width]
//   "environment"  f32 [batch, state_ages, environment_width]
//   "noise"        f32 [batch, noise_height, action_width]
// With guidance:
//   "previous"     f32 [batch, chunk, action_width]
//   "weights"      f32 [batch, chunk, 1]                  how strongly each row is drawn to "previous"
// With pinned rows:
//   "pinned"       i32 [batch, chunk]                     1 where "noise" holds a finished action, which stays; else 0
// Its output, "actions", is f32 [batch, chunk, action_width], and normalised.
struct EntryBounds {
  int64_t cameras = 1;  // Exactly.
  int64_t tokens = 1;   // At most.
  int64_t pixel_bytes = 0;
  int64_t batch = 1;
  ChunkingSettings chunking;
};

// One entry point for each batch size, camera count and token bucket in the range, with its name.
std::vector<std::pair<std::string, EntryBounds>> entry_points(const RequestRange& range);

// These throw if the model cannot take the input.
void check_frame(const Frame& frame, const std::string& name, const PolicySettings& config);
void check_noise(std::span<const float> noise, const PolicySettings& config);
void check_continuation(const ActionRequest& request, const PolicySettings& config, const ChunkingSettings& chunking);

// Answers a batch whose inputs have been written to the entry point, with actions or an error for each request.
using PolicyLaunch = std::function<std::vector<Outcome>(std::span<const ActionRequest>, size_t entry, Runner&)>;

// Runs requests on a runner that has loaded the entry points of `range`.
struct ActionModel {
  PolicySettings settings;
  int64_t vocabulary = 0;
  RequestRange range;
  PolicyLaunch launch;

  // Finite, normalised actions [chunk, action_width], with what else is known of them.
  Outcome answer(const ActionRequest& request, Runner& runner) const;
  // In as few launches as fit. A bad request fails by itself; only a DeviceError is thrown.
  std::vector<Outcome> act_together(std::span<const ActionRequest> requests, Runner& runner) const;

  // Takes a batch from `form_batches`.
  [[nodiscard]] size_t entry_for(std::span<const ActionRequest> batch, const Runner& runner) const;

 private:
  void check(const ActionRequest& request) const;
  std::vector<Outcome> run(std::span<const ActionRequest> batch, Runner& runner) const;
};

}  // namespace tachy
