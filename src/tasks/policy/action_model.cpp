#include "tasks/policy/action_model.h"

#include <algorithm>
#include <cstdlib>

#include "core/error.h"
#include "engine/checks.h"
#include "io/image/image.h"
#include "tasks/policy/batching.h"

namespace tachy {
namespace {

int64_t previous_rows(const ActionRequest& request, const PolicySettings& config) {
  return std::ssize(request.previous) / config.action_width;
}

// Fills the whole of one request's part of an input, with zeros after the values: earlier requests have been there.
template <class T>
void fill(const Ports& ports, const std::string& input, int64_t slot, std::vector<T> values) {
  if (!ports.entry.inputs.contains(input)) return;
  const Shape& shape = ports.entry.inputs.at(input).shape;
  values.resize(element_count(shape) / shape.front());
  ports.write(input, values, slot * std::ssize(values));
}

// A camera's frames share its room in the device's memory.
int64_t most_pixels(const PolicySettings& config) { return io::kMaxImagePixels / std::ssize(config.frame_ages); }

// A photograph does not fit its share of the device's memory, and need not: the resize reads two rows for each of the
// `scaled` that it makes, either side of row (i + 1/2) * height / scaled - 1/2. Leaving out 2 * n * scaled rows moves
// that position by the whole number (2 * i + 1) * n, so the two weights stay the same.
int64_t rows_to_send(const Frame& frame, int64_t scaled, const PolicySettings& config) {
  if (frame.height * frame.width <= most_pixels(config)) return frame.height;
  return std::min(frame.height, 2 * scaled + frame.height % (2 * scaled));
}

FrameRow write_frame(const Ports& inputs, const Frame& frame, int64_t offset, const PolicySettings& config) {
  FrameRow row = frame_row(frame, offset, config.image_size);
  const int64_t scaled = row.scaled_height;
  const int64_t rows = rows_to_send(frame, scaled, config);
  if (rows == frame.height) {
    inputs.write("pixels", frame.rgb, offset);
    return row;
  }
  const int64_t n = (frame.height - rows) / (2 * scaled);
  const int64_t pitch = frame.width * 3;
  for (int64_t y = 0; y < rows; ++y) {
    const int64_t i = (2 * y + 1) * scaled / (2 * rows);  // The scaled row that may read this one.
    inputs.write("pixels", frame.rgb.subspan((y + (2 * i + 1) * n) * pitch, pitch), offset + y * pitch);
  }
  row.height = static_cast<int32_t>(rows);
  return row;
}

// The sampler's starting point, and what steers it. A first chunk is steered by nothing.
void write_sampler(const Ports& inputs, int64_t slot, const ActionRequest& request, const PolicySettings& config,
                   const ChunkingSettings& chunking) {
  const int64_t rows = previous_rows(request, config);
  std::vector<float> start = request.noise;
  if (chunking.pins_rows()) {
    const int64_t pinned = std::min(request.delay, rows);
    std::copy_n(request.previous.begin(), pinned * config.action_width, start.begin());
    fill(inputs, "pinned", slot, std::vector<int32_t>(pinned, 1));
  } else {
    const int64_t horizon = std::min(request.horizon.value_or(chunking.horizon), rows);
    fill(inputs, "previous", slot, request.previous);
    fill(inputs, "weights", slot, guidance_weights(chunking.schedule, request.delay, horizon));
  }
  fill(inputs, "noise", slot, std::move(start));
}

std::string entry_name(int64_t batch, int64_t cameras, int64_t bucket) {
  return fmt::format("act({}cameras={}{})", batch > 1 ? fmt::format("batch={}, ", batch) : "", cameras,
                     bucket > 0 ? fmt::format(", tokens<={}", bucket) : "");
}

}  // namespace

std::vector<std::string> Outcome::warnings() const {
  if (saturated.empty()) return {};
  return {kClipped};
}

FrameRow frame_row(const Frame& frame, int64_t offset, int64_t image_size) {
  // As the reference: in float64, truncated, so that 225 rows become 223.
  const auto longer = static_cast<double>(std::max(frame.height, frame.width));
  const double ratio = image_size > 0 ? longer / static_cast<double>(image_size) : 1;
  const auto scaled = [&](int64_t side) { return static_cast<int32_t>(static_cast<double>(side) / ratio); };
  return {static_cast<int32_t>(offset), static_cast<int32_t>(frame.height), static_cast<int32_t>(frame.width),
          scaled(frame.height), scaled(frame.width)};
}

int64_t token_bucket(int64_t tokens, int64_t limit, int64_t batch) {
  if (tokens <= 64) return std::min<int64_t>(64, limit);
  return batch > 1 ? limit : std::min(round_up(tokens, 128), limit);
}

std::vector<std::pair<std::string, EntryBounds>> entry_points(const RequestRange& range) {
  if (range.max_batch < 1 || range.max_batch > kMaxBatch) {
    throw Error("the largest batch is {}; expected from 1 to {}", range.max_batch, kMaxBatch);
  }
  std::vector<std::pair<std::string, EntryBounds>> entries;
  for (const int64_t batch : batch_sizes(range.max_batch)) {
    for (int64_t cameras = range.min_cameras; cameras <= range.max_cameras; ++cameras) {
      for (int64_t tokens = range.min_tokens; tokens <= range.max_tokens;) {
        const int64_t bucket = token_bucket(tokens, range.token_limit, batch);
        entries.emplace_back(entry_name(batch, cameras, bucket),
                             EntryBounds{cameras, bucket, pixel_budget(cameras), batch, range.chunking});
        tokens = std::max(tokens, bucket) + 1;
      }
    }
  }
  return entries;
}

void check_frame(const Frame& frame, const std::string& name, const PolicySettings& config) {
  if (frame.height < 1 || frame.width < 1 || frame.height > io::kMaxPhotoPixels / frame.width) {
    throw Error("{} is {}x{}; expected from 1 to {} pixels", name, frame.width, frame.height, io::kMaxPhotoPixels);
  }
  if (std::ssize(frame.rgb) != frame.height * frame.width * 3) {
    throw Error("{} has {} bytes; expected {} for {}x{} RGB", name, frame.rgb.size(), frame.height * frame.width * 3,
                frame.width, frame.height);
  }
  const FrameRow row = frame_row(frame, 0, config.image_size);
  if (row.scaled_height == 0 || row.scaled_width == 0) {
    throw Error("{} is {}x{}, which leaves no pixel when scaled to fit {}x{}; crop it", name, frame.width, frame.height,
                config.image_size, config.image_size);
  }
  if (rows_to_send(frame, row.scaled_height, config) * frame.width > most_pixels(config)) {
    const std::string which =
        config.image_size > 0 ? fmt::format("a policy that sees {0}x{0}", config.image_size) : "this policy";
    throw Error("{} is {}x{}; {} takes at most {} pixels. Scale it down", name, frame.width, frame.height, which,
                most_pixels(config));
  }
}

void check_noise(std::span<const float> noise, const PolicySettings& config) {
  if (std::ssize(noise) != config.noise_size()) {
    throw Error("the noise has {} values; expected [{}, {}]", noise.size(), config.noise_height(), config.action_width);
  }
  if (!all_finite(noise)) throw Error("the noise holds NaN or infinity; expected draws from a standard normal");
}

void check_continuation(const ActionRequest& request, const PolicySettings& config, const ChunkingSettings& chunking) {
  const int64_t rows = previous_rows(request, config);
  if (rows * config.action_width != std::ssize(request.previous) || rows > config.chunk) {
    throw Error("the previous chunk has {} values; expected at most {} rows of {}", request.previous.size(),
                config.chunk, config.action_width);
  }
  if (!all_finite(request.previous)) throw Error("the previous chunk holds NaN or infinity; expected finite actions");
  if (request.delay < 0) throw Error("the delay is {}; expected a count of actions, 0 or more", request.delay);
  if (const int64_t horizon = request.horizon.value_or(chunking.horizon); horizon < 0) {
    throw Error("the horizon is {}; expected a count of actions, 0 or more", horizon);
  }
  if (const int64_t most = std::min(rows, config.chunk - 1); chunking.pins_rows() && rows > 0 && request.delay > most) {
    throw Error(
        "the delay is {}; in trained mode it is at most {}, as the previous chunk has {} rows left and a chunk has {}. "
        "Ask for the next chunk earlier",
        request.delay, most, rows, config.chunk);
  }
}

Outcome ActionModel::answer(const ActionRequest& request, Runner& runner) const {
  check(request);
  Outcome outcome = std::move(run({&request, 1}, runner).front());
  if (outcome.actions.empty()) throw Error("{}", outcome.error);
  return outcome;
}

std::vector<Outcome> ActionModel::act_together(std::span<const ActionRequest> requests, Runner& runner) const {
  std::vector<Outcome> outcomes(requests.size());
  std::vector<ActionRequest> good;
  std::vector<Outcome*> places;
  for (size_t i = 0; i < requests.size(); ++i) {
    try {
      check(requests[i]);
      good.push_back(requests[i]);
      places.push_back(&outcomes[i]);
    } catch (const Error& error) {
      outcomes[i].error = error.what();
    }
  }
  for (const std::vector<size_t>& members : form_batches(good, range.max_batch, std::ssize(settings.frame_ages))) {
    std::vector<ActionRequest> batch(members.size());
    for (size_t slot = 0; slot < members.size(); ++slot) batch[slot] = std::move(good[members[slot]]);
    std::vector<Outcome> results = run(batch, runner);
    for (size_t slot = 0; slot < members.size(); ++slot) *places[members[slot]] = std::move(results[slot]);
  }
  return outcomes;
}

void ActionModel::check(const ActionRequest& request) const {
  const auto [cameras, odd_frames] = std::div(std::ssize(request.frames), std::ssize(settings.frame_ages));
  const int64_t tokens = std::ssize(request.tokens);
  if (odd_frames != 0 || cameras < range.min_cameras || cameras > range.max_cameras || tokens < range.min_tokens ||
      tokens > range.max_tokens) {
    throw Error("the request has {} cameras and {} tokens; the model was loaded for {} to {} and {} to {}", cameras,
                tokens, range.min_cameras, range.max_cameras, range.min_tokens, range.max_tokens);
  }
  for (const Frame& frame : request.frames) check_frame(frame, "a frame", settings);
  check_tokens(request.tokens, vocabulary);
  if (settings.takes_state) {
    if (const int64_t size = std::ssize(settings.state_ages) * settings.state_width;
        std::ssize(request.state) != size) {
      throw Error("the state has {} values with its padding; expected {}", request.state.size(), size);
    }
    if (!all_finite(request.state)) throw Error("the state normalises to NaN or infinity; check it and its statistics");
  }
  check_noise(request.noise, settings);
  check_continuation(request, settings, range.chunking);
}

size_t ActionModel::entry_for(std::span<const ActionRequest> batch, const Runner& runner) const {
  int64_t tokens = 0;
  for (const ActionRequest& request : batch) tokens = std::max(tokens, std::ssize(request.tokens));
  const std::string name =
      entry_name(std::ssize(batch), std::ssize(batch.front().frames) / std::ssize(settings.frame_ages),
                 token_bucket(tokens, range.token_limit, std::ssize(batch)));
  const auto found = std::ranges::find(runner.entries(), name, &EntryPoint::name);
  if (found == runner.entries().end()) throw Error("no entry point serves this batch of {}", batch.size());
  return found - runner.entries().begin();
}

std::vector<Outcome> ActionModel::run(std::span<const ActionRequest> batch, Runner& runner) const {
  const size_t entry = entry_for(batch, runner);
  const Ports inputs = runner.ports(entry);
  std::vector<FrameRow> frames;
  int64_t offset = 0;
  for (int64_t slot = 0; slot < std::ssize(batch); ++slot) {
    const ActionRequest& request = batch[slot];
    for (const Frame& frame : request.frames) {
      frames.push_back(write_frame(inputs, frame, offset, settings));
      offset += frames.back().height * frame.width * 3;
    }
    fill(inputs, "tokens", slot, request.tokens);
    fill(inputs, "token_count", slot, std::vector{static_cast<int32_t>(request.tokens.size())});
    fill(inputs, "state", slot, request.state);
    fill(inputs, "environment", slot, request.environment);
    write_sampler(inputs, slot, request, settings, range.chunking);
  }
  if (inputs.entry.inputs.contains("frames")) inputs.write("frames", frames);

  std::vector<Outcome> outcomes = launch(batch, entry, runner);
  for (Outcome& outcome : outcomes) {
    outcome.batch = std::ssize(batch);
    if (!all_finite(outcome.actions)) {
      outcome.error =
          "the model's actions hold NaN or infinity; if they still do with --precision fp32, its weights are bad";
    }
    if (!outcome.error.empty()) outcome.actions.clear();
  }
  return outcomes;
}

}  // namespace tachy
