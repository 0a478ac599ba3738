#include "capi/options.h"

#include <fmt/format.h>

#include <charconv>
#include <cmath>
#include <string_view>

#include "core/error.h"

namespace tachy::capi {
namespace {

template <class Choice>
Choice choose(std::string_view name, std::string_view value,
              std::initializer_list<std::pair<std::string_view, Choice>> choices) {
  std::vector<std::string_view> known;
  for (const auto& [spelling, choice] : choices) {
    if (spelling == value) return choice;
    known.push_back(spelling);
  }
  throw Error("{} is '{}'; expected one of {}", name, value, fmt::join(known, ", "));
}

template <class Number>
Number positive(std::string_view name, std::string_view value) {
  Number number = 0;
  const auto [end, failure] = std::from_chars(value.begin(), value.end(), number);
  if (end != value.end() || !std::isfinite(number) || number <= 0) {
    throw Error("{} is '{}'; expected a positive {}", name, value, std::integral<Number> ? "integer" : "number");
  }
  return number;
}

// Returns whether every kind of model has the option.
bool set_shared(Options& options, std::string_view name, std::string_view value) {
  if (name == "device") {
    using enum Device;
    options.engine.device = choose<Device>(name, value, {{"auto", automatic}, {"cpu", cpu}, {"cuda", cuda}});
  } else if (name == "precision") {
    options.engine.precision = precision_named(value, name);
  } else if (name == "override") {
    options.engine.overrides.push_back(override_named(value));
  } else if (name == "kernels") {
    using enum cuda::Kernels;
    options.engine.cuda.kernels =
        choose<cuda::Kernels>(name, value, {{"best", best}, {"portable", portable}, {"vendor", vendor}});
  } else if (name == "quiet") {
    options.quiet = choose<bool>(name, value, {{"true", true}, {"false", false}});
  } else {
    return false;
  }
  return true;
}

void set(Options& /*options*/, std::string_view name, std::string_view /*value*/) {
  throw Error("a model has no option '{}'; expected device, precision, override, kernels or quiet", name);
}

void set(PolicyLoadOptions& options, std::string_view name, std::string_view value) {
  if (name == "calibration") {
    options.engine.calibration = read_calibration(value);
  } else if (name == "robot") {
    options.source.robot = value;
  } else if (name == "tokenizer") {
    options.source.tokenizer = value;
  } else if (name == "rtc_mode") {
    using enum ChunkingSettings::Mode;
    options.rtc_mode = choose<ChunkingSettings::Mode>(name, value, {{"guided", guided}, {"trained", trained}});
  } else if (name == "rtc_schedule") {
    using enum ChunkingSettings::Schedule;
    options.rtc_schedule = choose<ChunkingSettings::Schedule>(
        name, value, {{"linear", linear}, {"exp", exp}, {"ones", ones}, {"zeros", zeros}});
  } else if (name == "rtc_max_guidance") {
    options.rtc_max_guidance = positive<float>(name, value);
  } else {
    throw Error(
        "there is no option '{}'; expected device, precision, override, calibration, kernels, robot, tokenizer, "
        "rtc_mode, rtc_schedule, rtc_max_guidance or quiet",
        name);
  }
}

void set(ChatLoadOptions& options, std::string_view name, std::string_view value) {
  if (name == "context") {
    options.language.context = positive<int32_t>(name, value);
  } else if (name == "kv_bits") {
    options.language.kv_bits = positive<float>(name, value);
  } else {
    throw Error("a chat has no option '{}'; expected device, precision, override, kernels, context, kv_bits or quiet",
                name);
  }
}

void set(VideoLoadOptions& options, std::string_view name, std::string_view value) {
  if (name == "calibration") {
    options.engine.calibration = read_calibration(value);
  } else if (name == "domain") {
    options.task.domain = value;
  } else if (name == "viewpoint") {
    options.task.viewpoint = value;
  } else if (name == "fps") {
    options.task.fps = positive<double>(name, value);
  } else if (name == "chunk") {
    options.task.chunk = positive<int32_t>(name, value);
  } else if (name == "resolution") {
    options.task.resolution = positive<int32_t>(name, value);
  } else if (name == "compute_steps") {
    options.task.computed_steps = computed_steps_named(value, kClipSteps);
  } else if (name == "allow_clipping") {
    options.task.allow_clipping = choose<bool>(name, value, {{"true", true}, {"false", false}});
  } else {
    throw Error(
        "a video model has no option '{}'; expected device, precision, override, calibration, kernels, domain, "
        "viewpoint, fps, chunk, resolution, compute_steps, allow_clipping or quiet",
        name);
  }
}

void set(PainterLoadOptions& options, std::string_view name, std::string_view value) {
  if (name == "lora") {
    options.painter.loras.emplace_back(value);
  } else if (name == "tile") {
    options.painter.tile = value == "0" ? 0 : positive<int32_t>(name, value);
  } else if (name == "tokens") {
    options.painter.tokens = positive<int32_t>(name, value);
  } else {
    throw Error(
        "a painter has no option '{}'; expected device, precision, override, kernels, lora, tile, tokens or quiet",
        name);
  }
}

template <class Kind>
Kind read_options(const char* const* list) {
  Kind options;
  for (; list != nullptr && *list != nullptr; ++list) {
    const std::string_view option = *list;
    const size_t equals = option.find('=');
    if (equals == std::string_view::npos) throw Error("the option '{}' has no value; expected name=value", option);
    const std::string_view name = option.substr(0, equals);
    const std::string_view value = option.substr(equals + 1);
    if (!set_shared(options, name, value)) set(options, name, value);
  }
  return options;
}

}  // namespace

Options read_model_options(const char* const* list) { return read_options<Options>(list); }
PolicyLoadOptions read_policy_options(const char* const* list) { return read_options<PolicyLoadOptions>(list); }
ChatLoadOptions read_chat_options(const char* const* list) { return read_options<ChatLoadOptions>(list); }
VideoLoadOptions read_video_options(const char* const* list) { return read_options<VideoLoadOptions>(list); }
PainterLoadOptions read_painter_options(const char* const* list) { return read_options<PainterLoadOptions>(list); }

}  // namespace tachy::capi
