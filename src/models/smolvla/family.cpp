#include <fmt/format.h>

#include "models/smolvla/folder.h"
#include "tasks/policy/formats/lerobot.h"
#include "tasks/policy/policy.h"

namespace tachy::smolvla {
namespace {

// The settings that change an action, and that follow from neither the weights nor the spec.
std::string identity_of(const Config& c, const PolicySpec& spec) {
  // This stops compiling when the config gains a field.
  const auto& [vision, shuffle, language, expert, vocabulary, heads, kv_heads, head_dim, epsilon, self_attention_period,
               min_period, max_period, marks] = c;
  std::string text = fmt::format("{} {} {} {} {} {} {} {}", vision.heads, vision.epsilon, head_dim, epsilon,
                                 self_attention_period, min_period, max_period, spec.processing != nullptr);
  if (marks) text += fmt::format(" {} {} {} {}", marks->fake, marks->global, marks->empty_cameras, marks->slots);
  return text;
}

class SmolVla final : public PolicyModel {
 public:
  SmolVla(Saved saved, const Options& options) : PolicyModel(saved.spec, options), saved_(std::move(saved)) {
    saved_.spec = spec();  // Now with the tokenizer that the options chose.
  }

 private:
  Network open_network() override {
    std::unique_ptr<nn::WeightSource> weights = std::make_unique<nn::RandomWeights>(1);
    if (!spec().weights.empty()) weights = read_checkpoint(saved_);
    const Config& c = saved_.config;
    Network network{std::move(weights), c.vocabulary, {}, identity_of(c, spec())};
    const Stack vision{c.vision.width, c.vision.hidden, c.vision.depth};
    for (const auto& [name, stack] : {std::pair{"vision", vision}, {"language", c.language}, {"expert", c.expert}}) {
      network.lines.push_back(
          fmt::format("  {:<9}{} layers, {} wide, MLP {}", name, stack.depth, stack.width, stack.hidden));
    }
    return network;
  }

  void add_entry(Graph& graph, const std::string& name, const EntryBounds& bounds) override {
    add_act(graph, name, *network().weights, saved_.config, spec().settings, bounds);
  }

  Saved saved_;
};

bool recognises(const std::filesystem::path& path) { return lerobot_type(path) == "smolvla"; }

std::unique_ptr<Model> open_policy(const Source& source, const Options& options) {
  Saved saved;
  if (source.is_preset()) {
    policy::fit_to_workload(saved.spec, options);
  } else {
    saved = read_folder(find_lerobot_folder(source.path).value(), options.text(policy::kRobot));
  }
  return std::make_unique<SmolVla>(std::move(saved), options);
}

}  // namespace

extern const Family kFamily{"SmolVLA", policy::kTask, recognises, open_policy, {"smolvla"}};

}  // namespace tachy::smolvla
