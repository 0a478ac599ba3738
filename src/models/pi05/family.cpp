#include "models/pi05/family.h"

#include <fmt/format.h>

#include "io/json.h"
#include "models/pi05/folder.h"
#include "models/pi05/memory.h"
#include "tasks/policy/formats/lerobot.h"
#include "tasks/policy/formats/openpi.h"

namespace tachy::pi05 {
namespace {

namespace fs = std::filesystem;

class Pi05 final : public PolicyModel {
 public:
  Pi05(Saved saved, const Options& options) : PolicyModel(std::move(saved.spec), options), c_(saved.config) {
    const PolicySettings& s = spec().settings;
    std::tie(c_.image_size, c_.chunk, c_.action_width, c_.state_width, c_.steps, c_.border, c_.centred) =
        std::tie(s.image_size, s.chunk, s.action_width, s.state_width, s.steps, s.border, s.centred);
  }

 private:
  Network open_network() override {
    std::unique_ptr<nn::WeightSource> weights = std::make_unique<nn::RandomWeights>(1);
    if (!spec().weights.empty()) weights = read_checkpoint(spec().weights, c_);
    Network network{std::move(weights), c_.vocabulary};
    for (const auto& [name, stack] :
         {std::pair{"vision", c_.vision}, {"language", c_.language}, {"expert", c_.expert}}) {
      network.lines.push_back(
          fmt::format("  {:<9}{} layers, {} wide, MLP {}", name, stack.depth, stack.width, stack.hidden));
    }
    // This stops compiling when the config gains a field. The others here follow from the weights or the spec.
    const auto& [vision, language, expert, head_dim, vocabulary, image_size, chunk, action_width, steps, min_period,
                 max_period, variant, state_width, border, centred, bf16_frequencies, memory] = c_;
    network.identity = fmt::format("{} {} {}", min_period, max_period, bf16_frequencies);
    if (memory.frames > 1) network.identity += fmt::format(" {}", memory.every);
    return network;
  }

  void add_entry(Graph& graph, const std::string& name, const EntryBounds& bounds) override {
    const auto& [cameras, tokens, pixel_bytes, batch, chunking] = bounds;
    add_act(graph, name, *network().weights, c_,
            {cameras, tokens, pixel_bytes, batch, chunking.max_guidance, chunking.pins_rows()});
  }

  std::vector<Outcome> launch(std::span<const ActionRequest> batch, size_t entry, Runner& runner) override {
    if (c_.memory.frames > 1 || c_.memory.states > 0)
      write_memory(runner.ports(entry), batch, spec().settings, c_.memory);
    return PolicyModel::launch(batch, entry, runner);
  }

  Config c_;
};

bool is_orbax(const fs::path& folder) { return exists(folder / "params/_METADATA") || exists(folder / "_METADATA"); }

bool recognises(const fs::path& path) {
  if (const std::string type = lerobot_type(path); !type.empty()) return type == "pi05" || type == "pi0";
  return is_openpi_folder(path) || is_orbax(path) || model_type(path).starts_with("pi0");
}

Saved read_folder(const fs::path& folder, const std::optional<std::string>& robot) {
  if (const auto saved = find_lerobot_folder(folder)) return read_lerobot_folder(*saved, robot);
  if (is_openpi_folder(folder)) return read_openpi_folder(folder, robot);
  if (is_orbax(folder)) {
    throw Error(
        "{} is an Orbax checkpoint, which only the Python package converts. Install it with its `orbax` extra; then "
        "use its `tachy` command or `tachy.load`, or pass this program the folder that `tachy.orbax.convert` returns",
        folder.string());
  }
  throw Error(
      "{} is transformers' own port of a robot policy (model_type {:.100}), which has other tensor names and is not "
      "supported. Use the LeRobot or openpi checkpoint that it was converted from",
      folder.string(), io::json_string(model_type(folder)));
}

Saved published(const std::string& preset) {
  Saved saved(preset == "pi0" ? Config::Variant::pi0 : Config::Variant::pi05);
  saved.spec.token_limit = preset == "pi0" ? 48 : 200;
  if (preset == "pi05_trained") {
    saved.spec.chunking.mode = ChunkingSettings::Mode::trained;
    saved.spec.trained_delay = saved.spec.settings.chunk;
  }
  if (preset == "pi05_memory") {
    saved.spec.settings.frame_ages = saved.spec.settings.state_ages = {150, 120, 90, 60, 30, 0};
    saved.spec.settings.takes_state = true;
    saved.config.memory = {.frames = 6, .states = 6};
  }
  saved.spec.settings.chunk = 10;  // As in published figures.
  return saved;
}

std::unique_ptr<Model> open_policy(const Source& source, const Options& options) {
  if (!source.is_preset()) return make_model(read_folder(source.path, options.text(policy::kRobot)), options);
  Saved saved = published(source.name);
  policy::fit_to_workload(saved.spec, options, {224, 224});
  return make_model(std::move(saved), options);
}

}  // namespace

const Family kFamily{
    "π0.5 and π0", policy::kTask, recognises, open_policy, {"pi05", "pi0", "pi05_trained", "pi05_memory"}};

std::unique_ptr<PolicyModel> make_model(Saved saved, const Options& options) {
  return std::make_unique<Pi05>(std::move(saved), options);
}

}  // namespace tachy::pi05
