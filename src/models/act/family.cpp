// ACT as LeRobot saves it.
#include <fmt/core.h>

#include <algorithm>

#include "engine/checkpoint.h"
#include "engine/settings.h"
#include "graph/ops.h"
#include "models/act/act.h"
#include "tasks/policy/formats/lerobot.h"
#include "tasks/policy/formats/robot_settings.h"
#include "tasks/policy/normalized_frames.h"
#include "tasks/policy/policy.h"

namespace tachy::act {
namespace {

namespace fs = std::filesystem;
using io::Json;

constexpr int64_t kMostLayers = 64;
constexpr int64_t kPresetJoints = 6;  // As on an SO-101.

// torch keeps an attention's three projections in one tensor. They have different inputs, and so are quantised apart.
void split_projections(Checkpoint& weights) {
  constexpr std::string_view kJoined = "in_proj_";
  const auto is_joined = [&](const std::string& name) { return name.find(kJoined) != std::string::npos; };
  io::ModelWeights apart;
  for (const auto& [name, joined] : weights.tensors()) {
    if (!is_joined(name)) continue;
    if (joined.shape.empty() || joined.shape[0] % 3 != 0) {
      throw Error("{}: tensor {} has shape {}; expected queries, keys and values", weights.origin(), name,
                  to_string(joined.shape));
    }
    HostTensor third = joined;
    third.shape[0] /= 3;
    for (const char* part : {"q_proj.", "k_proj.", "v_proj."}) {
      apart.tensors[std::string(name).replace(name.find(kJoined), kJoined.size(), part)] = third;
      third.data = {third.data, third.data.get() + third.bytes()};
    }
  }
  weights.drop(is_joined);
  weights.replace(apart, "its projections apart");
}

class Act final : public PolicyModel {
 public:
  Act(PolicySpec spec, const Config& config, const Options& options)
      : PolicyModel(std::move(spec), options), c_(config) {}

 private:
  Network open_network() override {
    Network network{.weights = std::make_unique<nn::RandomWeights>(1, 1)};
    if (!spec().weights.empty()) network.weights = read_weights();
    if (!spec().cameras.empty()) network.lines.push_back(fmt::format("  vision   {}", c_.backbone.name));
    for (const auto& [name, depth] : {std::pair{"encoder", c_.encoder_depth}, {"decoder", c_.decoder_depth}}) {
      network.lines.push_back(fmt::format("  {:<9}{} layers, {} wide, MLP {}", name, depth, c_.width, c_.hidden));
    }
    network.identity = settings();
    return network;
  }

  // Those that the weights' shapes do not show.
  [[nodiscard]] std::string settings() const { return fmt::format("{} {} {}\n", c_.heads, c_.pre_norm, c_.gelu); }

  [[nodiscard]] std::unique_ptr<Checkpoint> read_weights() const {
    auto weights = std::make_unique<Checkpoint>(spec().weights, io::OtherTypes::convert);
    if (weights->has_lora()) {
      throw Error("{} has an adapter, which ACT does not take; merge it with PEFT's merge_and_unload",
                  weights->origin());
    }
    weights->drop([](const std::string& name) { return name.starts_with("model.vae_encoder"); });  // Only for training.
    split_projections(*weights);
    weights->settings = settings();
    weights->check_against([&](Graph& graph) { forward(graph, *weights, 1); });
    return weights;
  }

  void add_entry(Graph& graph, const std::string& name, const EntryBounds& bounds) override {
    graph.begin_entry(name);
    graph.output("actions", forward(graph, *network().weights, bounds.batch));
  }

  Value forward(Graph& graph, nn::WeightSource& weights, int64_t batch) const {
    const PolicySettings& sizes = spec().settings;
    Inputs inputs{.batch = batch, .images = images(graph, batch)};
    if (sizes.takes_state) inputs.state = graph.input("state", DType::f32, {batch, 1, sizes.state_width});
    if (sizes.environment_width > 0) {
      inputs.environment = graph.input("environment", DType::f32, {batch, 1, sizes.environment_width});
    }
    return predict(graph, inputs, weights, c_, sizes.chunk, sizes.action_width);
  }

  // Neighbouring cameras of one size go through the ResNet together.
  std::vector<Value> images(Graph& graph, int64_t batch) const {
    const std::vector<Camera>& cameras = spec().cameras;
    if (cameras.empty()) return {};
    const Graph::Scope scope(graph, "vision");
    int64_t bytes = 0;
    for (const Camera& camera : cameras) bytes += 3 * camera.height * camera.width;
    const Value pixels = reshape(graph.input("pixels", DType::u8, {batch * bytes}), {batch, bytes});
    std::vector<Value> runs;
    int64_t begin = 0;
    for (auto first = cameras.begin(); first != cameras.end();) {
      const auto last = std::find_if(first, cameras.end(), [&](const Camera& camera) {
        return camera.height != first->height || camera.width != first->width;
      });
      const int64_t end = begin + (last - first) * 3 * first->height * first->width;
      const Value own = slice(pixels, 1, begin, end);
      runs.push_back(normalized_frames(end - begin == bytes ? own : cast(own, DType::f32), {first, last}, 1));
      first = last;
      begin = end;
    }
    return runs;
  }

  Config c_;
};

Config read_config(const Json& json) {
  refuse_unknown_switches(json, {"use_amp", "use_peft", "use_vae"});
  require(json, "ACT", {{"n_obs_steps", "1"}});
  json.refuse_if_set({"replace_final_stride_with_dilation"});
  Config c;
  if (const auto name = json.find("vision_backbone"))
    c.backbone = nn::ResNet::published(name->choice(nn::ResNet::names()));
  if (const auto name = json.find("feedforward_activation")) c.gelu = name->choice({"relu", "gelu"}) == 1;
  c.width = size_or(json, "dim_model", c.width);
  c.heads = size_or(json, "n_heads", c.heads);
  c.hidden = size_or(json, "dim_feedforward", c.hidden);
  c.encoder_depth = size_or(json, "n_encoder_layers", c.encoder_depth, kMostLayers);
  c.decoder_depth = size_or(json, "n_decoder_layers", c.decoder_depth, kMostLayers);
  c.latent_width = size_or(json, "latent_dim", c.latent_width);
  c.pre_norm = flag_or(json, "pre_norm", c.pre_norm);
  if (c.width % 4 != 0 || c.width % c.heads != 0) {
    throw Error("config.json: dim_model is {}; expected a multiple of 4 and of n_heads, which is {}", c.width, c.heads);
  }
  return c;
}

PolicySpec usual_spec() {
  return {.title = "ACT",
          .settings = {.image_size = 0,
                       .chunk = 100,
                       .action_width = kPresetJoints,
                       .state_width = kPresetJoints,
                       .steps = 0,
                       .takes_state = true,
                       .noise_rows = 0,
                       .needs_every_camera = true,
                       .continues = false},
          .prompt_format = PromptFormat::none};
}

PolicySpec read_spec(const fs::path& folder, const Json& config, const Options& options) {
  PolicySpec spec = usual_spec();
  spec.weights = find_lerobot_weights(folder, config);
  spec.settings.chunk = size_or(config, "chunk_size", spec.settings.chunk, kMaxChunk);
  spec.executed_steps = size_or(config, "n_action_steps", spec.settings.chunk, spec.settings.chunk);
  if (const auto coefficient = config.find("temporal_ensemble_coeff")) {
    if (spec.executed_steps != 1) throw coefficient->unexpected("null, unless n_action_steps is 1");
    spec.ensemble_coefficient = coefficient->number();
  }
  const RobotFile robot(options.text(policy::kRobot), "act");
  refuse_recorded_settings(robot);
  read_plain_processors(folder, config, robot, spec);
  apply_robot_settings(robot, spec);
  return spec;
}

bool recognises(const fs::path& path) { return lerobot_type(path) == "act"; }

std::unique_ptr<Model> open_policy(const Source& source, const Options& options) {
  if (source.is_preset()) {
    PolicySpec spec = usual_spec();
    policy::fit_to_workload(spec, options);
    return std::make_unique<Act>(std::move(spec), Config(), options);
  }
  const fs::path folder = find_lerobot_folder(source.path).value();
  const Json json = Json::read(folder / "config.json");
  const Config config = read_config(json);
  return std::make_unique<Act>(read_spec(folder, json, options), config, options);
}

}  // namespace

extern const Family kFamily{"ACT", policy::kTask, recognises, open_policy, {"act"}};

}  // namespace tachy::act
