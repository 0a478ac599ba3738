#include "tasks/policy/request.h"

#include <fmt/format.h>

#include <algorithm>
#include <cctype>
#include <numeric>
#include <random>
#include <set>

#include "core/error.h"
#include "engine/request/fields.h"
#include "engine/request/frames.h"
#include "engine/sampling.h"
#include "tasks/policy/processing/history.h"
#include "tasks/policy/processing/processing.h"
#include "tasks/policy/request_state.h"

namespace tachy {
namespace {

// A robot file may give only the last part of the key, and so may a request.
bool is_among(std::string_view key, const std::vector<std::string>& names) {
  return std::ranges::any_of(names, [&](const std::string& name) {
    return keys::same(key, name) || keys::ends(key, name) || keys::ends(name, key);
  });
}

// Levenshtein's, with capitals taken for small letters.
size_t edit_distance(std::string_view typed, std::string_view meant) {
  std::vector<size_t> row(meant.size() + 1);
  std::iota(row.begin(), row.end(), 0);
  for (const unsigned char letter : typed) {
    size_t diagonal = row[0]++;
    for (size_t i = 1; i < row.size(); ++i) {
      const size_t replaced = diagonal + (std::tolower(letter) == meant[i - 1] ? 0 : 1);
      diagonal = std::exchange(row[i], std::min({replaced, row[i] + 1, row[i - 1] + 1}));
    }
  }
  return row.back();
}

// Other keys are ignored, and so a request that lacks the optional key `absent` would be answered without it. This
// throws if one of them ends in a misspelling of a name in `meant`.
void refuse_lookalikes(Fields fields, std::string_view absent, std::initializer_list<std::string_view> meant,
                       const PolicySpec& spec) {
  const bool is_text = absent == keys::kPrompt;
  for (const Field& field : fields) {
    const auto* array = std::get_if<ArrayView>(&field.value);
    if (is_text != (array == nullptr || array->type.is_text())) continue;
    const std::string_view last = keys::last_part(field.key);
    const auto resembles = [&](std::string_view name) {
      const size_t slips = name.size() > 5 ? 2 : 1;
      return last.size() <= name.size() + slips && edit_distance(last, name) <= slips;
    };
    if (std::ranges::none_of(meant, resembles)) continue;
    if (is_among(field.key, spec.ignored_keys) || is_among(field.key, spec.state_keys) || is_part_of_state(field, spec))
      continue;
    throw Error(
        "the request has no '{0}', but has '{1}', which is not read; rename it. If it means something else, put "
        R"("ignored_keys": ["{1}"] in a robot file)",
        absent, field.key);
  }
}

std::string read_prompt(Fields fields, const PolicySpec& spec) {
  const Field* prompt = keys::find(fields, keys::kPrompt);
  const Field* task = keys::find(fields, keys::kTask);
  if (prompt != nullptr && task != nullptr && text_of(*prompt) != text_of(*task)) {
    throw Error("the request's 'prompt' and 'task' differ; send only one of them");
  }
  if (prompt != nullptr || task != nullptr) return text_of(prompt != nullptr ? *prompt : *task);
  if (spec.default_prompt) {
    refuse_lookalikes(fields, keys::kPrompt,
                      {keys::kPrompt, keys::kTask, "instruction", "language_instruction", "task_description"}, spec);
    return *spec.default_prompt;
  }
  throw Error("the request has no 'prompt' or 'task', and the policy has no default prompt. Its keys are {}",
              keys::list(fields));
}

uint64_t fresh_seed() {
  thread_local std::mt19937_64 seeds = [] {
    std::random_device device;
    return std::mt19937_64(uint64_t{device()} << 32 | device());
  }();
  return seeds();
}

std::vector<float> read_noise(Fields fields, const PolicySettings& config) {
  if (config.noise_size() == 0) return {};
  const Field* noise = keys::find(fields, keys::kNoise);
  const Field* seed = keys::find(fields, keys::kSeed);
  if (noise == nullptr) {
    return seeded_noise(seed != nullptr ? natural_of(*seed, UINT64_MAX) : fresh_seed(), config.noise_size());
  }
  if (seed != nullptr) throw Error("the request has both 'noise' and 'seed'; send only one of them");
  return matrix_of(*noise, config.noise_height(), config.action_width,
                   config.noise_rows ? "all that the sampler draws" : "a chunk of actions with their padding");
}

std::vector<float> read_environment(Fields fields, const PolicySpec& spec) {
  if (spec.settings.environment_width == 0) return {};
  const Field* field = keys::find(fields, keys::kEnvironment);
  if (field == nullptr) field = keys::find(fields, keys::last_part(keys::kEnvironment));
  if (field == nullptr) throw Error("the request has no '{}'. Its keys are {}", keys::kEnvironment, keys::list(fields));
  return read_floats(numbers_of(*field, 1, "a vector of numbers"));
}

bool is_under(std::string_view map, std::string_view key) {
  return key.size() > map.size() && keys::same(key.substr(0, map.size() + 1), std::string(map) + '/');
}

// Those of a map, by their keys within it.
std::vector<Field> fields_under(std::string_view map, Fields fields) {
  std::vector<Field> inner;
  for (const Field& field : fields) {
    if (is_under(map, field.key)) inner.push_back({field.key.substr(map.size() + 1), field.value, field.owner});
  }
  return inner;
}

// The camera that has this name, or else those with a name that ends in it.
std::vector<const Camera*> cameras_called(std::string_view key, const std::vector<Camera>& cameras) {
  std::vector<const Camera*> found;
  for (const Camera& camera : cameras) {
    if (std::ranges::any_of(camera.names, [&](const auto& name) { return keys::same(key, name); })) return {&camera};
    if (std::ranges::any_of(camera.names, [&](const auto& name) { return keys::ends(key, name); })) {
      found.push_back(&camera);
    }
  }
  return found;
}

std::string list_names(const std::vector<Camera>& cameras) {
  std::vector<std::string_view> names;
  for (const Camera& camera : cameras) names.insert(names.end(), camera.names.begin(), camera.names.end());
  return fmt::format("{}", fmt::join(names, ", "));
}

Frame read_frame(const Field& field, Rounding rounding) {
  const std::string name = fmt::format("the image '{}'", field.key);
  if (const auto bytes = bytes_of(field)) return frame_of(io::decode_image(*bytes, name));
  const ArrayView frame = channels_last(std::get<ArrayView>(field.value), name);
  if (!frame.type.is_byte() || !is_row_major(frame)) {
    return frame_of(convert_frame(frame, rounding, name));
  }
  const std::span rgb(static_cast<const uint8_t*>(frame.data), element_count(frame.shape));
  return {frame.shape[0], frame.shape[1], rgb};
}

}  // namespace

Request::Request(Fields fields, const PolicySpec& spec) {
  if (history_ages(spec).empty()) {
    read_present(fields, spec);
    return;
  }
  std::vector<Field> present(fields.begin(), fields.end());
  std::erase_if(present, [](const Field& field) { return is_under(keys::kHistory, field.key); });
  read_present(present, spec);
  read_history(fields, spec);
}

void Request::read_present(Fields fields, const PolicySpec& spec) {
  observation_.images = read_images(fields, spec);
  observation_.state = read_state(fields, spec, warnings_);
  observation_.environment = read_environment(fields, spec);
  if (spec.has_prompt()) observation_.prompt = read_prompt(fields, spec);
  observation_.noise = read_noise(fields, spec.settings);
  read_continuation(fields, spec);
}

// Only the ticks that the policy needs are read, and of each only what it needs.
void Request::read_history(Fields fields, const PolicySpec& spec) {
  const Field* stated = keys::find(fields, keys::kTick);
  if (stated == nullptr) return;  // The processor refuses that.
  const auto now = static_cast<int64_t>(natural_of(*stated, INT32_MAX));
  observation_.tick = now;
  const std::vector<int64_t> ticks = ticks_at(now, history_ages(spec));
  for (const int64_t tick : std::set(ticks.begin(), ticks.end())) {
    const std::string map = fmt::format("{}/{}", keys::kHistory, tick);
    const std::vector<Field> own = fields_under(map, fields);
    if (tick == now || own.empty()) continue;  // The processor reports a gap.
    const auto is_read = [&](const std::vector<int64_t>& at) {
      return std::ranges::count(ticks_at(now, at), tick) > 0;
    };
    Moment& moment = observation_.history.emplace_back(Moment{tick});
    try {
      if (is_read(spec.settings.frame_ages)) moment.images = read_images(own, spec);
      if (is_read(spec.settings.state_ages)) {
        std::vector<std::string> repeated;  // The present tick has the same warnings.
        moment.state = read_state(own, spec, repeated);
        moment.environment = read_environment(own, spec);
      }
      const Field* actions = spec.ensemble_coefficient ? keys::find(own, keys::kActions) : nullptr;
      if (actions != nullptr) {
        moment.actions = matrix_of(*actions, spec.settings.chunk, spec.action_width, "the chunk that answered it");
      }
    } catch (const Error& error) {
      throw Error("{}: {}", map, error.what());
    }
  }
}

NamedFrames Request::read_images(Fields fields, const PolicySpec& spec) {
  if (spec.cameras.empty()) return {};
  const auto refuse = [&](const std::string& cause) {
    return Error("{}; expected images under {}, or the last parts of these. The request's keys are {}", cause,
                 list_names(spec.cameras), keys::list(fields));
  };
  std::vector<const Field*> bound(spec.cameras.size());
  const Field* stray = nullptr;
  for (const Field& field : fields) {
    if (is_part_of_state(field, spec)) continue;  // A camera may be named after a joint.
    const std::vector<const Camera*> cameras = cameras_called(field.key, spec.cameras);
    if (cameras.size() > 1) throw refuse(fmt::format("camera '{}' is ambiguous", field.key));
    if (cameras.empty()) {
      if (stray == nullptr && keys::looks_like_image(field) && !is_among(field.key, spec.ignored_cameras))
        stray = &field;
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
  NamedFrames images;
  for (size_t i = 0; i < bound.size(); ++i) {
    if (bound[i] == nullptr) continue;
    images.emplace_back(spec.cameras[i].names.front(), read_frame(*bound[i], rounding));
  }
  if (images.empty()) throw refuse("there is no image");
  return images;
}

void Request::read_continuation(Fields fields, const PolicySpec& spec) {
  Continuation continuation;
  const Field* delay = keys::find(fields, keys::kDelay);
  const Field* horizon = keys::find(fields, keys::kHorizon);
  if (delay != nullptr) continuation.delay = natural_of(*delay, INT32_MAX);
  if (horizon != nullptr) continuation.horizon = natural_of(*horizon, INT32_MAX);
  const Field* previous = keys::find(fields, keys::kPrevious);
  if (previous == nullptr) {
    // The last is LeRobot's name for it.
    refuse_lookalikes(fields, keys::kPrevious, {keys::kPrevious, "prev_actions", "prev_chunk_left_over"}, spec);
    if (continuation.delay == 0) return;
    // The robot would skip that many rows of a chunk that was not steered to join its last.
    warnings_.push_back(fmt::format("'{}' does nothing without '{}'; for a first chunk, leave it out or send no rows",
                                    keys::kDelay, keys::kPrevious));
    refuse_unless_allowed(Risk::delay_without_previous_actions, spec.allowed, warnings_.back());
    return;
  }
  if (delay == nullptr) refuse_lookalikes(fields, keys::kDelay, {keys::kDelay, "delay"}, spec);
  if (horizon == nullptr) refuse_lookalikes(fields, keys::kHorizon, {keys::kHorizon, "horizon"}, spec);
  const std::string expected = fmt::format("[rows, {}]: the last chunk's unexecuted actions", spec.action_width);
  const ArrayView rows = numbers_of(*previous, 2, expected);
  if (element_count(rows.shape) == 0) return;
  if (rows.shape.size() != 2 || rows.shape[1] != spec.action_width) throw unexpected(*previous, expected);
  continuation.previous = read_floats(rows);
  observation_.continuation = std::move(continuation);
}

}  // namespace tachy
