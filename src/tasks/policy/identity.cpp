// Every struct here is taken apart by a structured binding, which stops compiling when the struct gains a field. So
// whoever adds a setting must add it here, or say why it cannot change an action.
#include "tasks/policy/identity.h"

#include <fmt/core.h>
#include <xxhash.h>

#include <ranges>
#include <type_traits>

#include "io/file.h"

namespace tachy {
namespace {

// The values that it is given, as a text from which they could be read back.
class Description {
 public:
  template <class... Values>
  void add(const Values&... values) {
    (put(values), ...);
  }

  [[nodiscard]] std::string digest() const { return fmt::format("{:016x}", XXH3_64bits(text_.data(), text_.size())); }

 private:
  // For settings that most policies lack, and whose absence leaves no trace.
  template <class... Values>
  void add_if(bool is_set, std::string_view name, const Values&... values) {
    if (is_set) add(name, values...);
  }

  template <class T>
    requires std::is_arithmetic_v<T>
  void put(T number) {
    text_ += fmt::format("{} ", number);
  }

  template <class T>
    requires std::is_enum_v<T>
  void put(T choice) {
    put(static_cast<int64_t>(choice));
  }

  template <class T>
  void put(const std::optional<T>& value) {
    put(value.has_value());
    if (value) put(*value);
  }

  template <std::ranges::sized_range List>
  void put(const List& list) {
    put(std::ranges::size(list));
    for (const auto& item : list) put(item);
  }

  // How a client draws the noise does not change what is made of it.
  void put(const PolicySettings& settings) {
    const auto& [image_size, chunk, action_width, state_width, steps, takes_state, border, centred, noise_rows,
                 noise_draws, environment_width, frame_ages, state_ages, needs_every_camera, continues] = settings;
    add(image_size, chunk, action_width, state_width, steps, takes_state, border, centred);
    add_if(noise_rows || environment_width > 0 || needs_every_camera || !continues, "inputs", noise_rows,
           environment_width, needs_every_camera, continues);
    add_if(frame_ages != std::vector<int64_t>{0} || state_ages != frame_ages, "ages", frame_ages, state_ages);
  }

  void put(const Camera& camera) {
    const auto& [key, names, optional, bgr, width, height, normalizer] = camera;
    add(key, names, optional, bgr, width, height);
    add_if(normalizer.kind != Normalizer::Kind::identity, "channels", normalizer);
  }

  void put(const Normalizer& normalizer) {
    const auto& [kind, mode, first_name, second_name, first, second, arithmetic, epsilon, lowest, highest] = normalizer;
    add(kind, mode, first_name, second_name, first, second, arithmetic, epsilon, lowest, highest);
  }

  void put(const ActionLimits& limits) {
    const auto& [lowest, highest, step] = limits;
    add(lowest, highest, step);
  }

  void put(const ChunkingSettings& chunking) {
    const auto& [mode, schedule, horizon, max_guidance] = chunking;
    add(mode, schedule, horizon, max_guidance);
  }

  // The weights and the tokenizer count by their contents, wherever they came from. Choices and warnings only describe
  // the other fields, groups and the prompt's key only name them, and the network stands for the family's processing.
  void put(const PolicySpec& spec) {
    const auto& [title, weights, tokenizer, settings, cameras, ignored_cameras, antialias, tokenizer_name,
                 own_tokenizer, prompt_format, token_limit, truncate_prompts, pad_state_text, state_width, action_width,
                 executed_steps, state_names, action_names, state, action, environment, relative_dimensions, aloha,
                 limits, chunking, trained_delay, ensemble_coefficient, processing, state_keys, ignored_keys,
                 default_prompt, allowed, metadata, state_groups, action_groups, prompt_key, choices, warnings] = spec;
    if (spec.has_prompt()) {
      const io::MappedFile file = io::map_file(tokenizer);
      add(XXH3_64bits(file.bytes().data(), file.bytes().size()));
    }
    add(title, settings, cameras, ignored_cameras, antialias, prompt_format, token_limit, truncate_prompts,
        pad_state_text, state_width, action_width, executed_steps, state_names, action_names, state, action,
        relative_dimensions, aloha, limits, chunking, trained_delay, state_keys, ignored_keys, default_prompt, allowed,
        metadata);
    add_if(settings.environment_width > 0, "environment", environment);
    add_if(ensemble_coefficient.has_value(), "ensemble", ensemble_coefficient);
  }

  void put(Precision precision) { put(coarseness(precision)); }

  void put(const Override& override) {
    const auto& [pattern, precision] = override;
    add(pattern, precision);
  }

  void put(const Calibration& calibration) { put(digest_of(calibration)); }

  // Overlapping the kernels never changes a result.
  void put(const cuda::Options& options) {
    const auto& [kernels, dependent_launch] = options;
    add(kernels);
  }

  // The device and the precision count as the engine resolved them.
  void put(const EngineOptions& options) {
    const auto& [device, precision, cuda, calibration, instrument, overrides, as_stored, plain, stages] = options;
    add(cuda, calibration, instrument, overrides, as_stored);
  }

  std::string text_;
};

}  // namespace

std::string identity_of(const std::string& network, const PolicySpec& spec, const Runner& runner) {
  const Engine& engine = runner.engine();
  Description description;
  // One GPU differs from another only as two tunings do, by rounding, and a cluster's replicas may have either.
  description.add(std::string_view(TACHY_VERSION), network, spec, runner.options(), engine.precision(),
                  engine.is_on_gpu());
  return description.digest();
}

}  // namespace tachy
