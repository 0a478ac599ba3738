#include <fmt/format.h>

#include "core/error.h"
#include "io/tokenizers/tokenizer_config.h"
#include "models/xvla/folder.h"
#include "tasks/policy/formats/lerobot.h"
#include "tasks/policy/policy.h"
#include "tasks/policy/processing/processing.h"

namespace tachy::xvla {
namespace {

// The task as it is written, padded to the token limit.
class PaddedPrompt final : public Processing {
 public:
  [[nodiscard]] std::vector<int32_t> tokens(const PolicySpec& spec, const PolicyTokenizer& tokenizer,
                                            std::string_view task, std::span<const double> /*state*/) const override {
    std::vector<int32_t> padding;
    tokenizer.append(pad_token, padding);
    if (padding.size() != 1) throw Error("{} has no padding token {:.100}", spec.tokenizer.string(), pad_token);
    std::vector<int32_t> tokens = tokenizer.encode(task);
    // A prompt that is cut to the limit keeps its end-of-text token.
    if (std::ssize(tokens) > spec.token_limit) tokens[spec.token_limit - 1] = tokens.back();
    const int64_t room = std::max<int64_t>(spec.token_limit - std::ssize(tokens), 0);
    tokens.insert(on_left ? tokens.begin() : tokens.end(), room, padding.front());
    return tokens;
  }

  std::string pad_token = "<pad>";
  bool on_left = false;
};

// The settings that change an action, and that follow from neither the weights nor the spec.
std::string identity_of(const Config& c, const PaddedPrompt& prompt) {
  std::string text = fmt::format("{} {} {} {} {} [{}] {} {} {} {} {} {} {}", c.heads, c.time_width, c.domain, c.views,
                                 c.imagenet_statistics, fmt::join(c.grippers, " "), prompt.pad_token, prompt.on_left,
                                 c.language.heads, static_cast<int>(c.language.activation), c.language.scales_text,
                                 c.vision.window, static_cast<int>(c.vision.activation));
  for (const Davit::Stage& stage : c.vision.stages) {
    text += fmt::format(", {} {} {} {} {}", stage.heads, stage.groups, stage.stride, stage.padding, stage.norm_first);
  }
  return text;
}

class Xvla final : public PolicyModel {
 public:
  Xvla(Saved saved, PaddedPrompt& prompt, const Options& options)
      : PolicyModel(std::move(saved.spec), options), c_(std::move(saved.config)), prompt_(prompt) {
    // Only now is it known which tokenizer it is.
    if (spec().weights.empty()) return;
    const std::filesystem::path folder = spec().tokenizer.parent_path();
    prompt.pad_token =
        io::named_special_tokens(folder, io::read_tokenizer_config(folder))["pad_token"].value_or("<pad>");
  }

  [[nodiscard]] RequestRange every_request(int64_t max_batch) const override {
    RequestRange range = PolicyModel::every_request(max_batch);
    range.min_tokens = range.max_tokens;
    return range;
  }

 private:
  Network open_network() override {
    std::unique_ptr<nn::WeightSource> weights = std::make_unique<nn::RandomWeights>(1);
    if (!spec().weights.empty()) weights = read_checkpoint(spec(), c_);
    const auto stack = [](const char* name, int64_t depth, int64_t width, int64_t hidden) {
      return fmt::format("  {:<9}{} layers, {} wide, MLP {}", name, depth, width, hidden);
    };
    return {std::move(weights),
            c_.language.vocabulary,
            {fmt::format("  vision   {} stages, up to {} wide; {} views", c_.vision.stages.size(),
                         c_.vision.stages.back().width, c_.views),
             stack("language", c_.language.depth, c_.language.width, c_.language.hidden),
             stack("expert", c_.depth, c_.width, c_.hidden) + fmt::format("; domain {}", c_.domain)},
            identity_of(c_, prompt_)};
  }

  void add_entry(Graph& graph, const std::string& name, const EntryBounds& bounds) override {
    add_act(graph, name, *network().weights, c_, spec().settings, bounds);
  }

  Config c_;
  const PaddedPrompt& prompt_;  // The spec owns it.
};

bool recognises(const std::filesystem::path& path) { return lerobot_type(path) == "xvla"; }

std::unique_ptr<Model> open_policy(const Source& source, const Options& options) {
  Saved saved;
  if (source.is_preset()) {
    policy::fit_to_workload(saved.spec, options);
    saved.config.views = std::max(saved.config.views, std::ssize(saved.spec.cameras));
  } else {
    saved = read_folder(find_lerobot_folder(source.path).value(), options.text(policy::kRobot));
  }
  const auto prompt = std::make_shared<PaddedPrompt>();
  prompt->on_left = saved.pads_left;
  saved.spec.processing = prompt;
  return std::make_unique<Xvla>(std::move(saved), *prompt, options);
}

}  // namespace

extern const Family kFamily{"X-VLA", policy::kTask, recognises, open_policy, {"xvla"}};

}  // namespace tachy::xvla
