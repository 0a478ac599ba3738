#include "runtime/request.h"

#include <fmt/format.h>

#include <algorithm>
#include <random>

#include "core/error.h"
#include "runtime/field_values.h"
#include "runtime/frames.h"
#include "runtime/noise.h"

namespace tachy {
namespace {

using Fields = std::span<const Field>;

constexpr size_t kMaxKeysListed = 32;

bool same_key(std::string_view a, std::string_view b) {
  const auto dotted = [](char c) { return c == '/' ? '.' : c; };
  return std::ranges::equal(a, b, {}, dotted, dotted);
}

// As "images.top" and "top" end "observation.images.top".
bool ends_key(std::string_view last_parts, std::string_view key) {
  if (last_parts.size() >= key.size()) return false;
  const size_t start = key.size() - last_parts.size();
  return same_key(key.substr(start - 1, 1), ".") && same_key(key.substr(start), last_parts);
}

std::string list_keys(Fields fields) {
  std::vector<std::string_view> listed;
  for (const Field& field : fields.first(std::min(fields.size(), kMaxKeysListed))) listed.push_back(field.key);
  return fmt::format("[{}{}]", fmt::join(listed, ", "), listed.size() < fields.size() ? ", ..." : "");
}

const Field* find(Fields fields, std::string_view key) {
  const Field* found = nullptr;
  for (const Field& field : fields) {
    if (!same_key(field.key, key)) continue;
    if (found != nullptr) throw Error("the request has '{}' twice; expected it once, either flat or nested", key);
    found = &field;
  }
  return found;
}

std::vector<float> read_state(Fields fields, const PolicySpec& spec) {
  std::vector<const Field*> parts;
  parts.reserve(spec.state_keys.size());
  for (const std::string& key : spec.state_keys) parts.push_back(find(fields, key));
  if (const Field* whole = find(fields, keys::kState);
      whole != nullptr && std::ranges::none_of(parts, std::identity())) {
    parts = {whole};
  }
  std::vector<float> state;
  for (size_t i = 0; i < parts.size(); ++i) {
    if (parts[i] == nullptr) {
      throw Error("the request has no '{}'; expected the state under {}. Its keys are {}", spec.state_keys[i],
                  fmt::join(spec.state_keys, " and "), list_keys(fields));
    }
    const std::vector<float> values = read_floats(numbers_of(*parts[i], 1, "a vector of numbers, or one number"));
    state.insert(state.end(), values.begin(), values.end());
  }
  return state;
}

std::string read_prompt(Fields fields, const PolicySpec& spec) {
  const Field* prompt = find(fields, keys::kPrompt);
  const Field* task = find(fields, keys::kTask);
  if (prompt != nullptr && task != nullptr && text_of(*prompt) != text_of(*task)) {
    throw Error("the request's 'prompt' and 'task' differ; send only one of them");
  }
  if (prompt != nullptr || task != nullptr) return text_of(prompt != nullptr ? *prompt : *task);
  if (spec.default_prompt) return *spec.default_prompt;
  throw Error("the request has no 'prompt' or 'task', and the policy has no default prompt. Its keys are {}",
              list_keys(fields));
}

uint64_t fresh_seed() {
  thread_local std::mt19937_64 seeds = [] {
    std::random_device device;
    return std::mt19937_64(uint64_t{device()} << 32 | device());
  }();
  return seeds();
}

std::vector<float> read_noise(Fields fields, const pi05::Config& config) {
  const Field* noise = find(fields, keys::kNoise);
  const Field* seed = find(fields, keys::kSeed);
  const Shape shape{config.chunk, config.action_width};
  if (noise == nullptr) {
    return seeded_noise(seed != nullptr ? natural_of(*seed, UINT64_MAX) : fresh_seed(), element_count(shape));
  }
  if (seed != nullptr) throw Error("the request has both 'noise' and 'seed'; send only one of them");
  const std::string expected = fmt::format("floats {}: a chunk of actions with their padding", to_string(shape));
  const ArrayView matrix = numbers_of(*noise, 2, expected);
  if (matrix.shape != shape) throw unexpected(*noise, expected);
  return read_floats(matrix);
}

// The camera that has this name, or else those with a name that ends in it.
std::vector<const Camera*> cameras_called(std::string_view key, const std::vector<Camera>& cameras) {
  std::vector<const Camera*> found;
  for (const Camera& camera : cameras) {
    if (std::ranges::any_of(camera.names, [&](const auto& name) { return same_key(key, name); })) return {&camera};
    if (std::ranges::any_of(camera.names, [&](const auto& name) { return ends_key(key, name); })) {
      found.push_back(&camera);
    }
  }
  return found;
}

bool is_ignored(std::string_view key, const PolicySpec& spec) {
  // A robot file may give only the last part of the key, and so may a request.
  return std::ranges::any_of(spec.ignored_cameras, [&](const std::string& name) {
    return same_key(key, name) || ends_key(key, name) || ends_key(name, key);
  });
}

std::string list_names(const std::vector<Camera>& cameras) {
  std::vector<std::string_view> names;
  for (const Camera& camera : cameras) names.insert(names.end(), camera.names.begin(), camera.names.end());
  return fmt::format("{}", fmt::join(names, ", "));
}

// Bytes, or bytes held in a uint8 vector, as OpenCV's encoder returns them.
std::optional<std::string_view> bytes_of(const Field& field) {
  const auto* array = std::get_if<ArrayView>(&field.value);
  if (array == nullptr) return std::get<std::string_view>(field.value);
  const Shape& shape = array->shape;
  const bool is_vector = shape.size() == 1 || (shape.size() == 2 && shape[1] == 1);
  const bool of_bytes = array->type.kind == ElementType::Kind::natural && array->type.size == 1;
  if (!is_vector || !of_bytes || shape[0] < 1 || !is_row_major(*array)) return std::nullopt;
  return std::string_view(static_cast<const char*>(array->data), shape[0]);
}

bool looks_like_image(const Field& field) {
  if (const auto bytes = bytes_of(field)) return io::starts_as_image(*bytes);
  return has_frame_shape(std::get<ArrayView>(field.value));
}

Frame read_frame(const Field& field, Rounding rounding) {
  const std::string name = fmt::format("the image '{}'", field.key);
  const auto keep = [](io::Image image) {
    const auto owner = std::make_shared<const io::Image>(std::move(image));
    return Frame{owner->height, owner->width, owner->rgb, owner};
  };
  if (const auto bytes = bytes_of(field)) return keep(io::decode_image(*bytes, name));
  const ArrayView frame = channels_last(std::get<ArrayView>(field.value), name);
  if (frame.type.kind != ElementType::Kind::natural || frame.type.size != 1 || !is_row_major(frame)) {
    return keep(convert_frame(frame, rounding, name));
  }
  const std::span rgb(static_cast<const uint8_t*>(frame.data), element_count(frame.shape));
  return {frame.shape[0], frame.shape[1], rgb};
}

}  // namespace

Request::Request(Fields fields, const PolicySpec& spec) {
  read_images(fields, spec);
  observation_.state = read_state(fields, spec);
  observation_.prompt = read_prompt(fields, spec);
  observation_.noise = read_noise(fields, spec.settings);
  read_continuation(fields, spec);
}

void Request::read_images(Fields fields, const PolicySpec& spec) {
  const auto refuse = [&](const std::string& cause) {
    return Error("{}; expected images under {}, or the last parts of these. The request's keys are {}", cause,
                 list_names(spec.cameras), list_keys(fields));
  };
  std::vector<const Field*> bound(spec.cameras.size());
  const Field* stray = nullptr;
  for (const Field& field : fields) {
    // A camera may be named after a joint.
    if (std::ranges::any_of(spec.state_keys, [&](const std::string& key) { return same_key(field.key, key); }))
      continue;
    const std::vector<const Camera*> cameras = cameras_called(field.key, spec.cameras);
    if (cameras.size() > 1) throw refuse(fmt::format("camera '{}' is ambiguous", field.key));
    if (cameras.empty()) {
      if (stray == nullptr && looks_like_image(field) && !is_ignored(field.key, spec)) stray = &field;
      continue;
    }
    const Field*& slot = bound[cameras[0] - spec.cameras.data()];
    if (slot != nullptr) throw Error("'{}' and '{}' are the same camera; send only one", slot->key, field.key);
    slot = &field;
  }
  // While a camera lacks its image, a stray one may be that image under a misspelt key.
  if (stray != nullptr) {
    if (std::ranges::count(bound, nullptr) > 0) throw refuse(fmt::format("camera '{}' is unknown", stray->key));
    warnings_.push_back(
        fmt::format("the image '{}' is ignored: it belongs to none of the policy's cameras", stray->key));
  }
  const Rounding rounding = spec.antialias ? Rounding::down : Rounding::nearest;
  for (size_t i = 0; i < bound.size(); ++i) {
    if (bound[i] == nullptr) continue;
    observation_.images.emplace_back(spec.cameras[i].names.front(), read_frame(*bound[i], rounding));
  }
  if (observation_.images.empty()) throw refuse("there is no image");
}

void Request::read_continuation(Fields fields, const PolicySpec& spec) {
  Continuation continuation;
  if (const Field* delay = find(fields, keys::kDelay)) continuation.delay = natural_of(*delay, INT32_MAX);
  if (const Field* horizon = find(fields, keys::kHorizon)) continuation.horizon = natural_of(*horizon, INT32_MAX);
  const Field* previous = find(fields, keys::kPrevious);
  if (previous == nullptr) {
    if (continuation.delay == 0) return;
    warnings_.push_back(fmt::format("'{}' is ignored without '{}'", keys::kDelay, keys::kPrevious));
    return;
  }
  const std::string expected = fmt::format("[rows, {}]: the last chunk's unexecuted actions", spec.action_width);
  const ArrayView rows = numbers_of(*previous, 2, expected);
  if (element_count(rows.shape) == 0) return;
  if (rows.shape.size() != 2 || rows.shape[1] != spec.action_width) throw unexpected(*previous, expected);
  continuation.previous = read_floats(rows);
  observation_.continuation = std::move(continuation);
}

}  // namespace tachy
