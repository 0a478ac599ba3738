#include <fmt/ranges.h>

#include <algorithm>
#include <cmath>

#include "models/groot/folder.h"
#include "models/groot/prompt.h"
#include "tasks/policy/formats/lerobot.h"
#include "tasks/policy/formats/robot_settings.h"
#include "tasks/policy/policy.h"
#include "tasks/policy/processing/processing.h"
#include "tasks/policy/processing/training_terms.h"

namespace tachy::groot {
namespace {

namespace fs = std::filesystem;

constexpr auto kEmbodiment = Option::text(
    "embodiment", "Which robot of a GR00T that NVIDIA's trainer saved (default: the fine-tuned one)", "TAG");

// The frame that each of the prompt's images shows. Frames come camera by camera, and images tick by tick.
std::vector<int64_t> shown_frames(const PolicySpec& spec, int64_t repeats) {
  const int64_t ticks = std::ssize(spec.settings.frame_ages);
  std::vector<int64_t> shown;
  for (int64_t turn = 0; turn < repeats * ticks; ++turn) {
    for (int64_t camera = 0; camera < std::ssize(spec.cameras); ++camera)
      shown.push_back(camera * ticks + turn % ticks);
  }
  return shown;
}

class GrootProcessing final : public Processing {
 public:
  explicit GrootProcessing(const Saved& saved)
      : scaling_(saved.scaling),
        images_(std::ssize(shown_frames(saved.spec, saved.repeats))),
        formalizes_(saved.formalizes) {}

  [[nodiscard]] std::vector<int32_t> tokens(const PolicySpec& /*spec*/, const PolicyTokenizer& tokenizer,
                                            std::string_view task, std::span<const double> /*state*/) const override {
    return prompt_tokens(tokenizer, task, images_, formalizes_);
  }
  [[nodiscard]] std::vector<double> state(const PolicySpec& spec, std::span<const float> given) const override {
    std::ignore = state_in_training_terms(given, spec);  // It refuses a malformed one.
    return scaling_.normalize_state(given);
  }
  [[nodiscard]] std::vector<double> actions(const PolicySpec& spec, std::span<const float> normalized,
                                            std::span<const float> state) const override {
    return scaling_.to_robot(normalized, spec.settings.action_width, state);
  }
  [[nodiscard]] std::vector<float> normalize_actions(const PolicySpec& spec, std::span<const float> actions,
                                                     std::span<const float> state) const override {
    std::ignore = actions_in_training_terms(actions, state, spec);  // Likewise.
    return scaling_.from_robot(actions, spec.settings.action_width, state);
  }

 private:
  Scaling scaling_;
  int64_t images_;
  bool formalizes_;
};

// Every setting that changes an action, and that follows from neither the weights nor the spec.
std::string identity_of(const Saved& saved) {
  const Config& c = saved.config;
  const auto& [letterbox, by_area, edge, crop, height, width, processor] = c.framing;
  const auto& [min_pixels, max_pixels, mean, deviation] = processor;
  const auto& [state, action, relatives, clips_inputs, clips_actions, libero_gripper] = saved.scaling;
  std::string text =
      fmt::format("{}", std::tuple(letterbox, by_area, edge, crop, height, width, min_pixels, max_pixels, mean,
                                   deviation, c.backbone.vision.heads, c.backbone.deepstack, c.backbone.theta,
                                   c.backbone.epsilon, c.backbone.spatial_pairs, c.mixer.heads, c.dit.heads,
                                   c.text_period, c.timesteps, saved.formalizes, saved.ramp_rate, saved.repeats,
                                   clips_inputs, clips_actions, libero_gripper.value_or(-1)));
  for (const auto& [low, high] : state) text += fmt::format(" {} {}", low, high);
  for (const std::vector<Interval>& row : action) {
    for (const auto& [low, high] : row) text += fmt::format(" {} {}", low, high);
  }
  for (const auto& [first, count, anchor, is_pose] : relatives)
    text += fmt::format(" {} {} {} {}", first, count, anchor, is_pose);
  return text;
}

// How much of its velocity each row keeps, when the first `overlap` start from the previous chunk. The robot is
// executing the first `delay`.
std::vector<float> freedom_of(int64_t rows, int64_t overlap, int64_t delay, double rate) {
  std::vector<float> freedom(rows, 1);
  for (int64_t row = 0; row < overlap; ++row) {
    const double along =
        row < delay ? 0 : static_cast<double>(row - delay + 1) / static_cast<double>(overlap - delay + 1);
    freedom[row] = static_cast<float>(std::expm1(-rate * along) / std::expm1(-rate));
  }
  return freedom;
}

class Groot final : public PolicyModel {
 public:
  Groot(Saved saved, const Options& options) : PolicyModel(saved.spec, options), saved_(std::move(saved)) {
    const PolicySettings& settings = spec().settings;
    Config& c = saved_.config;
    c.horizon = settings.noise_height();
    c.state_width = settings.state_width;
    c.action_width = settings.action_width;
    c.steps = settings.steps;
    if (spec().tokenizer_name != kPublishedBackbone && exists(spec().tokenizer)) {
      check_chat_template(spec().tokenizer.parent_path());
    }
  }

 private:
  Network open_network() override {
    const Config& c = saved_.config;
    Network network{std::make_unique<nn::RandomWeights>(1)};
    if (!spec().weights.empty()) {
      std::unique_ptr<Checkpoint> weights = read_checkpoint(spec().weights, saved_.config);
      weights->settings = fmt::format("{} {} {} {}\n", c.framing.edge, c.framing.by_area, c.horizon, c.steps);
      for (const fs::path& folder : saved_.consulted) {
        const fs::path inner = folder.lexically_normal().lexically_relative(weights->extras.folder.lexically_normal());
        if (!inner.empty() && inner != "." && *inner.begin() != "..") weights->extras.subfolders.push_back(inner);
      }
      network.weights = std::move(weights);
    }
    network.vocabulary = c.backbone.vocabulary;
    for (const auto& [name, stack] : {std::pair{"vision", c.backbone.vision},
                                      {"language", c.backbone.text},
                                      {"mixer", c.mixer},
                                      {"expert", c.dit}}) {
      network.lines.push_back(
          fmt::format("  {:<9}{} layers, {} heads of {}", name, stack.depth, stack.heads, stack.head_dim));
    }
    network.identity = identity_of(saved_);
    return network;
  }

  void add_entry(Graph& graph, const std::string& name, const EntryBounds& bounds) override {
    Bounds own{.batch = bounds.batch,
               .frames = bounds.cameras * std::ssize(spec().settings.frame_ages),
               .frame_height = spec().cameras.front().height,
               .frame_width = spec().cameras.front().width,
               .shown = shown_frames(spec(), saved_.repeats),
               .tokens = bounds.tokens,
               .chunk = spec().settings.chunk};
    if (exists(spec().tokenizer)) own.opening = opening_length(processor().tokenizer());
    add_act(graph, name, *network().weights, saved_.config, own);
  }

  // GR00T's own real-time chunking: the previous chunk's rows replace the noise, and are held back from moving.
  std::vector<Outcome> launch(std::span<const ActionRequest> batch, size_t entry, Runner& runner) override {
    const Config& c = saved_.config;
    const Ports inputs = runner.ports(entry);
    inputs.write("start", std::vector<int32_t>(batch.size()));
    for (int64_t slot = 0; slot < std::ssize(batch); ++slot) {
      const ActionRequest& request = batch[slot];
      const int64_t overlap =
          std::min(std::ssize(request.previous) / c.action_width, request.horizon.value_or(spec().chunking.horizon));
      if (overlap > 0) {
        inputs.write("noise", std::span(request.previous).first(overlap * c.action_width),
                     slot * c.horizon * c.action_width);
      }
      inputs.write("freedom", freedom_of(c.horizon, overlap, request.delay, saved_.ramp_rate), slot * c.horizon);
    }
    return PolicyModel::launch(batch, entry, runner);
  }

  Saved saved_;
};

bool recognises(const fs::path& path) {
  if (const std::string type = lerobot_type(path); !type.empty()) return type == "groot";
  const std::string type = model_type(path);
  return type.starts_with("Gr00t") || type.starts_with("gr00t");
}

Saved read_folder(const fs::path& path, const Options& options) {
  const auto lerobots = find_lerobot_folder(path);
  if (lerobots && options.has(kEmbodiment)) {
    throw Error("an embodiment is given, but {} is LeRobot's, and has only one; leave it out", path.string());
  }
  Saved saved = lerobots ? read_lerobot_folder(*lerobots) : read_nvidia_folder(path, options.text(kEmbodiment));
  PolicySpec& spec = saved.spec;
  spec.state_width = std::ssize(spec.state.first);
  spec.action_width = std::ssize(spec.action.first);
  if (spec.state_width < 1 || spec.state_width > spec.settings.state_width || spec.action_width < 1 ||
      spec.action_width > spec.settings.action_width) {
    throw Error("{}: the state has {} values and an action {}; expected from 1 to {} and to {}", path.string(),
                spec.state_width, spec.action_width, spec.settings.state_width, spec.settings.action_width);
  }
  spec.chunking.horizon = spec.settings.chunk;

  const RobotFile robot(options.text(policy::kRobot), "groot");
  refuse_recorded_settings(robot);
  if (const auto cut = robot.find("truncate_prompts"); cut && cut->boolean())
    throw cut->unexpected("false: the prompt's end closes its turn");
  apply_robot_settings(robot, spec);
  for (const Camera& camera : spec.cameras) {
    const Camera& first = spec.cameras.front();
    if (camera.width == first.width && camera.height == first.height &&
        camera.width * camera.height <= io::kMaxImagePixels)
      continue;
    throw Error("the cameras {} and {} have frames of {}x{} and {}x{}; expected one size, of at most {} pixels",
                first.key, camera.key, first.width, first.height, camera.width, camera.height, io::kMaxImagePixels);
  }
  return saved;
}

std::unique_ptr<Model> open_policy(const Source& source, const Options& options) {
  Saved saved = source.is_preset() ? Saved() : read_folder(source.path, options);
  if (source.is_preset()) {
    saved.spec.settings.noise_rows.reset();
    policy::fit_to_workload(saved.spec, options);
  } else {
    saved.spec.processing = std::make_shared<GrootProcessing>(saved);
  }
  return std::make_unique<Groot>(std::move(saved), options);
}

}  // namespace

Saved::Saved()
    : spec{.title = "GR00T N1.7",
           .settings = {.image_size = 0,
                        .chunk = config.horizon,
                        .action_width = config.action_width,
                        .state_width = config.state_width,
                        .steps = config.steps,
                        .takes_state = true,
                        .noise_rows = config.horizon,
                        .needs_every_camera = true},
           .tokenizer_name = kPublishedBackbone,
           .prompt_format = PromptFormat::own,
           .token_limit = 256} {}

extern const Family kFamily{"GR00T N1.7", policy::kTask, recognises, open_policy, {"groot"}, {kEmbodiment}};

}  // namespace tachy::groot
