#include "runtime/action_model.h"

#include <algorithm>
#include <cmath>

#include "core/error.h"
#include "io/image.h"

namespace tachy {
namespace {

// A row of the model's "frames" input.
struct FrameRow {
  int32_t offset;
  int32_t height;
  int32_t width;
  int32_t scaled_height;
  int32_t scaled_width;
};

FrameRow frame_row(const Frame& frame, int64_t offset, int64_t image_size) {
  // As the reference: in float64, truncated, so that 225 rows become 223.
  const double ratio = static_cast<double>(std::max(frame.height, frame.width)) / static_cast<double>(image_size);
  const auto scaled = [&](int64_t side) { return static_cast<int32_t>(static_cast<double>(side) / ratio); };
  return {static_cast<int32_t>(offset), static_cast<int32_t>(frame.height), static_cast<int32_t>(frame.width),
          scaled(frame.height), scaled(frame.width)};
}

bool all_finite(std::span<const float> values) {
  return std::ranges::all_of(values, [](float value) { return std::isfinite(value); });
}

}  // namespace

int64_t token_bucket(int64_t tokens, int64_t limit) {
  return std::min(tokens <= 64 ? 64 : round_up(tokens, 128), limit);
}

Graph write_action_graph(nn::WeightSource& weights, const pi05::Config& config, const RequestRange& range) {
  Graph graph;
  for (int64_t cameras = range.min_cameras; cameras <= range.max_cameras; ++cameras) {
    for (int64_t tokens = range.min_tokens; tokens <= range.max_tokens;) {
      const int64_t bucket = token_bucket(tokens, range.token_limit);
      pi05::add_act(graph, fmt::format("act(cameras={}, tokens<={})", cameras, bucket), weights, config,
                    {.cameras = cameras, .tokens = bucket, .pixel_bytes = cameras * io::kMaxImagePixels * 3});
      tokens = std::max(tokens, bucket) + 1;
    }
  }
  return graph;
}

void check_frame(const Frame& frame, const std::string& name, const pi05::Config& config) {
  if (frame.height < 1 || frame.width < 1 || frame.height > io::kMaxImagePixels / frame.width) {
    throw Error("{} is {}x{}; expected from 1 to {} pixels", name, frame.width, frame.height, io::kMaxImagePixels);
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
}

void check_noise(std::span<const float> noise, const pi05::Config& config) {
  if (std::ssize(noise) != config.chunk * config.action_width) {
    throw Error("the noise has {} values; expected [{}, {}]", noise.size(), config.chunk, config.action_width);
  }
  if (!all_finite(noise)) throw Error("the noise holds NaN or infinity; expected draws from a standard normal");
}

ActionModel::ActionModel(nn::WeightSource& weights, const pi05::Config& config, const RequestRange& range,
                         const EngineOptions& options, const Progress& progress)
    : config_(config),
      range_(range),
      engine_([&] { return write_action_graph(weights, config, range); }, options, progress) {}

std::vector<float> ActionModel::act(const ActionRequest& request, Executor& executor) const {
  const size_t entry = write_inputs(request, executor);
  executor.run(entry);
  const View& output = engine_.plan().entries[entry].outputs.at("actions");
  std::vector<float> actions(element_count(output.shape));
  executor.read(output.buffer, output.offset * size_of(output.dtype), std::as_writable_bytes(std::span(actions)));
  if (!all_finite(actions)) {
    throw Error(
        "the model's actions hold NaN or infinity; if they still do with --precision fp32, its weights are bad");
  }
  return actions;
}

size_t ActionModel::write_inputs(const ActionRequest& request, Executor& executor) const {
  const size_t entry = entry_for(std::ssize(request.frames), std::ssize(request.tokens));
  check_noise(request.noise, config_);
  for (const int32_t token : request.tokens) {
    if (token < 0 || token >= config_.vocabulary) {
      throw Error("token {} is outside the model's vocabulary of {}", token, config_.vocabulary);
    }
  }

  const auto& inputs = engine_.plan().entries[entry].inputs;
  const auto write = [&](const std::string& input, const auto& values, int64_t offset = 0) {
    executor.write(inputs.at(input).buffer, offset, std::as_bytes(std::span(values)));
  };
  std::vector<FrameRow> rows;
  int64_t offset = 0;
  for (const Frame& frame : request.frames) {
    check_frame(frame, "a frame", config_);
    write("pixels", frame.rgb, offset);
    rows.push_back(frame_row(frame, offset, config_.image_size));
    offset += std::ssize(frame.rgb);
  }
  std::vector<int32_t> padded = request.tokens;
  padded.resize(inputs.at("tokens").shape.back(), 0);
  write("frames", rows);
  write("tokens", padded);
  write("token_count", std::array{static_cast<int32_t>(request.tokens.size())});
  write("noise", request.noise);
  return entry;
}

size_t ActionModel::entry_for(int64_t cameras, int64_t tokens) const {
  // Buckets stand in rising order, so the first that fits is the smallest.
  const std::vector<EntryPoint>& entries = engine_.plan().entries;
  const auto found = std::ranges::find_if(entries, [&](const EntryPoint& entry) {
    return entry.inputs.at("frames").shape.front() == cameras && entry.inputs.at("tokens").shape.back() >= tokens;
  });
  if (found == entries.end() || tokens < range_.min_tokens) {
    throw Error("the request has {} cameras and {} tokens; the model was loaded for {} to {} and {} to {}", cameras,
                tokens, range_.min_cameras, range_.max_cameras, range_.min_tokens, range_.max_tokens);
  }
  return found - entries.begin();
}

}  // namespace tachy
