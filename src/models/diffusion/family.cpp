#include <fmt/format.h>

#include <algorithm>

#include "engine/checkpoint.h"
#include "graph/ops.h"
#include "models/diffusion/lerobot.h"
#include "tasks/policy/formats/lerobot.h"
#include "tasks/policy/normalized_frames.h"
#include "tasks/policy/policy.h"

namespace tachy::diffusion {
namespace {

// `RandomWeights` would take a filter of one axis for a stack of matrices, and make it too large.
class RandomFilters final : public nn::WeightSource {
 public:
  Value load(Graph& graph, const std::string& name, const Shape& shape) override {
    if (shape.size() != 3) return weights_.load(graph, name, shape);
    return reshape(weights_.load(graph, name, {shape[0], shape[1] * shape[2]}), shape);
  }

 private:
  nn::RandomWeights weights_{1, 1};
};

// `compile_model` adds a level to the U-Net's names.
std::string usual_name(std::string name) {
  constexpr std::string_view kCompiled = "diffusion.unet._orig_mod.";
  return name.starts_with(kCompiled) ? name.replace(0, kCompiled.size(), "diffusion.unet.") : name;
}

class Diffusion final : public PolicyModel {
 public:
  Diffusion(Saved saved, const Options& options)
      : PolicyModel(std::move(saved.spec), options), c_(std::move(saved.config)) {}

 private:
  Network open_network() override {
    Network network{.weights = std::make_unique<RandomFilters>()};
    if (!spec().weights.empty()) network.weights = read_weights();
    if (!spec().cameras.empty()) {
      network.lines.push_back(fmt::format("  vision   {}, {} keypoints", c_.backbone.name, c_.keypoints));
    }
    network.lines.push_back(fmt::format("  unet     {} wide, a horizon of {}, sampled by {}",
                                        fmt::join(c_.unet.widths, ", "), c_.unet.horizon,
                                        c_.schedule.sampler == Schedule::Sampler::ddpm ? "DDPM" : "DDIM"));
    network.identity = settings();
    return network;
  }

  // Those that neither the weights nor the spec show. It stops compiling when the schedule gains a field.
  [[nodiscard]] std::string settings() const {
    const auto& [sampler, betas, first_beta, last_beta, training_steps, predicts_sample, clip] = c_.schedule;
    return fmt::format("{} {} {} {} {} {} {} {} {} {} {}\n", static_cast<int>(sampler), static_cast<int>(betas),
                       first_beta, last_beta, training_steps, predicts_sample, clip.value_or(0), c_.unet.horizon,
                       c_.unet.groups, fmt::join(c_.resize.value_or(Size()), "x"),
                       fmt::join(c_.crop.value_or(Size()), "x"));
  }

  [[nodiscard]] std::unique_ptr<Checkpoint> read_weights() const {
    auto weights = std::make_unique<Checkpoint>(spec().weights, io::OtherTypes::convert, usual_name);
    weights->drop([](const std::string& name) { return name.ends_with(".num_batches_tracked"); });
    weights->settings = settings();
    weights->check_against([&](Graph& graph) { forward(graph, *weights, 1, 1); });
    return weights;
  }

  void add_entry(Graph& graph, const std::string& name, const EntryBounds& bounds) override {
    graph.begin_entry(name);
    graph.output("actions", forward(graph, *network().weights, bounds.batch, spec().settings.steps));
  }

  Value forward(Graph& graph, nn::WeightSource& weights, int64_t batch, int64_t steps) const {
    const PolicySettings& sizes = spec().settings;
    const int64_t ticks = std::ssize(sizes.state_ages);
    const int64_t noise_rows = noise_draws(c_.schedule, steps) * c_.unet.horizon;
    Inputs inputs{.state = graph.input("state", DType::f32, {batch, ticks, sizes.state_width}),
                  .noise = graph.input("noise", DType::f32, {batch, noise_rows, sizes.action_width})};
    if (sizes.environment_width > 0) {
      inputs.environment = graph.input("environment", DType::f32, {batch, ticks, sizes.environment_width});
    }
    if (const std::vector<Camera>& cameras = spec().cameras; !cameras.empty()) {
      const Graph::Scope scope(graph, "vision");
      const int64_t bytes = std::ssize(cameras) * ticks * cameras[0].height * cameras[0].width * 3;
      const Value pixels = graph.input("pixels", DType::u8, {batch * bytes});
      inputs.images = normalized_frames(reshape(pixels, {batch, bytes}), cameras, ticks);
    }
    return sample(inputs, weights, c_, steps, sizes.chunk);
  }

  Config c_;
};

bool recognises(const std::filesystem::path& path) { return lerobot_type(path) == "diffusion"; }

Saved published(const Options& options) {
  Saved saved;
  policy::fit_to_workload(saved.spec, options);
  int64_t& horizon = saved.config.unet.horizon;
  horizon = std::max(horizon, round_up(saved.spec.settings.chunk + 1, 8));
  return saved;
}

std::unique_ptr<Model> open_policy(const Source& source, const Options& options) {
  Saved saved = source.is_preset()
                    ? published(options)
                    : read_folder(find_lerobot_folder(source.path).value(), options.text(policy::kRobot));
  PolicySettings& settings = saved.spec.settings;
  settings.noise_draws = noise_draws(saved.config.schedule, settings.steps);
  settings.noise_rows = settings.noise_draws * saved.config.unet.horizon;
  return std::make_unique<Diffusion>(std::move(saved), options);
}

}  // namespace

extern const Family kFamily{"Diffusion Policy", policy::kTask, recognises, open_policy, {"diffusion"}};

}  // namespace tachy::diffusion
