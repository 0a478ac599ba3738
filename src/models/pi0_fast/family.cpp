#include <fmt/ranges.h>

#include <algorithm>
#include <numeric>

#include "engine/checks.h"
#include "models/pi0_fast/folder.h"
#include "models/pi0_fast/steps.h"
#include "plan/passes.h"
#include "tasks/policy/formats/lerobot.h"
#include "tasks/policy/formats/openpi.h"
#include "tasks/policy/formats/paligemma.h"
#include "tasks/policy/policy.h"

namespace tachy::pi0_fast {
namespace {

namespace fs = std::filesystem;

constexpr auto kRoot = "paligemma_with_expert.paligemma";
constexpr int64_t kUsualReply = 50;
constexpr auto kReplyTokens =
    Option::integer("reply_tokens", "Tokens that π0-FAST decodes for a request (default: 50)", 1, 2048)
        .in(Option::Use::workload);

// Sets the config's widths, depths and vocabulary from the tensors.
std::unique_ptr<Checkpoint> read_checkpoint(const fs::path& file, Config& config) {
  // LeRobot trains the two apart. Other files hold only one of them.
  const Checkpoint::Ties ties{{kTokenTable, kLanguageHead}, {kLanguageHead, kTokenTable}};
  auto weights = std::make_unique<Checkpoint>(file, io::OtherTypes::refuse, paligemma_name, ties);
  weights->settings = fmt::format("{} {}\n", config.image_size, fmt::join(config.black_cameras, " "));
  config.vocabulary = weights->matrix_shape(kTokenTable)[0];
  config.vision = measure_stack(*weights, kVisionLayers, "0.mlp.fc1.weight");
  config.language = measure_stack(*weights, kLanguageLayers, "0.mlp.up_proj.weight");
  config.head_dim = round_up(weights->matrix_shape(std::string(kLanguageLayers) + "0.self_attn.v_proj.weight")[0], 2);
  return weights;
}

// The head chooses the tokens, and the first attention takes them in. Each is used in two entry points, which must
// round it alike. Thin matrices are never rounded, and a pattern must not name them.
std::vector<std::string> wide_weights(const Config& c) {
  if (c.language.width <= kThinMatrix) return {};
  if (nn::paligemma::layer(c.language).heads * c.head_dim <= kThinMatrix) return {"*lm_head*"};
  return {"*lm_head*", "*language_model.layers.0.self_attn.[qkv]_proj*"};
}

class Pi0Fast final : public PolicyModel {
 public:
  Pi0Fast(Saved saved, const Options& options)
      : PolicyModel(std::move(saved.spec), options),
        c_(std::move(saved.config)),
        reply_(std::move(saved.reply)),
        made_up_tokens_(options.integer(kReplyTokens).value_or(std::min(kUsualReply, reply_.max_tokens))) {
    if (made_up_tokens_ > reply_.max_tokens) {
      throw Error("--reply-tokens is {}; expected at most the policy's {}", made_up_tokens_, reply_.max_tokens);
    }
    c_.image_size = spec().settings.image_size;
    c_.border = spec().settings.border;
    c_.context = c_.image_tokens(std::ssize(spec().cameras)) + spec().token_limit + reply_.max_tokens;
  }

  // Requests take turns.
  [[nodiscard]] RequestRange every_request(int64_t /*max_batch*/) const override {
    return PolicyModel::every_request(1);
  }

 private:
  Network open_network() override {
    Network network{.weights = spec().weights.empty() ? open_preset() : open_checkpoint(),
                    .vocabulary = c_.vocabulary,
                    .wide = wide_weights(c_)};
    for (const auto& [name, stack] : {std::pair{"vision", c_.vision}, {"language", c_.language}}) {
      network.lines.push_back(
          fmt::format("  {:<9}{} layers, {} wide, MLP {}", name, stack.depth, stack.width, stack.hidden));
    }
    network.lines.push_back(fmt::format("  reply    up to {} tokens, of {} kinds, from {}", reply_.max_tokens,
                                        c_.scored.size(), reply_.action_tokenizer.string()));
    // The gap also tells whose prompt it reads.
    network.identity = fmt::format("{} {} {} {}", c_.bf16_frequencies, reply_.max_tokens, reply_.position_gap,
                                   format_ ? format_->identity() : "");
    return network;
  }

  std::unique_ptr<nn::WeightSource> open_preset() {
    constexpr int64_t kPublished = 2048 + 4;  // FAST's tokens, and those around them.
    c_.scored.resize(kPublished);
    std::iota(c_.scored.begin(), c_.scored.end(), c_.vocabulary - reply_.skipped_tokens - kPublished);
    return std::make_unique<nn::RandomWeights>(1);
  }

  std::unique_ptr<nn::WeightSource> open_checkpoint() {
    std::unique_ptr<Checkpoint> weights = read_checkpoint(spec().weights, c_);
    c_.scored = format_.emplace(reply_, processor().tokenizer()).tokens();
    check_tokens(c_.scored, c_.vocabulary);
    weights->check_against([&](Graph& graph) {
      prefill(nn::Weights(graph, *weights) / kRoot, graph, c_, std::ssize(spec().cameras), 1, 3);
      add_steps(graph, *weights);
    });
    // A quantised copy needs the action tokenizer too.
    const fs::path own = reply_.action_tokenizer.lexically_relative(weights->extras.folder);
    for (const fs::path& part : {own, own / "bpe_tokenizer"}) {
      if (own.empty() || *own.begin() == ".." || !is_directory(weights->extras.folder / part)) continue;
      weights->extras.subfolders.push_back(part);
    }
    return weights;
  }

  void add_steps(Graph& graph, nn::WeightSource& weights) const {
    const nn::Weights w = nn::Weights(graph, weights) / kRoot;
    graph.begin_entry(kDecode);
    decode(w, graph, c_);
    graph.begin_entry(kConfirm);
    confirm(w, graph, c_);
  }

  void add_entry(Graph& graph, const std::string& name, const EntryBounds& bounds) override {
    nn::WeightSource& weights = *network().weights;
    graph.begin_entry(name);
    prefill(nn::Weights(graph, weights) / kRoot, graph, c_, bounds.cameras, bounds.tokens, bounds.pixel_bytes);
    if (graph.entries().size() == 1) add_steps(graph, weights);
  }

  std::vector<Outcome> launch(std::span<const ActionRequest> batch, size_t entry, Runner& runner) override {
    Steps steps(runner, entry);
    const std::vector<int32_t> reply = write_reply(batch.front(), steps);
    const std::optional<int64_t> overruled = steps.first_overruled();
    Outcome outcome{.saturated = steps.saturated()};
    try {
      if (!all_finite(steps.logits())) {
        throw Error("its logits hold NaN or infinity; if they still do with --precision fp32, the weights are bad");
      }
      if (batch.front().is_made_up) {
        outcome.actions = steps.logits();  // They give the tools something to compare.
        outcome.actions.resize(spec().settings.chunk * spec().settings.action_width);
      } else if (overruled) {
        throw Error("token {} is not an action token", *overruled);
      } else {
        outcome.actions = format_->actions(reply, processor().spec());
      }
    } catch (const Error& error) {
      outcome.error = fmt::format("the model's reply cannot be decoded: {}", error.what());
    }
    return {outcome};
  }

  // The prompt's last token goes through the first step again. It sees the whole prefix there too, and the prefill
  // then needs neither the head nor most of the last layer.
  std::vector<int32_t> write_reply(const ActionRequest& request, Steps& steps) const {
    int64_t row = c_.image_tokens(std::ssize(request.frames)) + std::ssize(request.tokens) - 1;
    std::vector<int32_t> reply{c_.scored[steps.next(request.tokens.back(), row, row)]};
    const int64_t limit = request.is_made_up ? made_up_tokens_ : reply_.max_tokens;
    while (std::ssize(reply) < limit && all_finite(steps.logits())) {
      if (request.is_made_up) {
        reply.back() = c_.scored[row % c_.scored.size()];  // The same on every back end.
      } else if (reply.back() == format_->closing()) {
        break;
      }
      ++row;
      reply.push_back(c_.scored[steps.next(reply.back(), row, row + reply_.position_gap)]);
    }
    return reply;
  }

  Config c_;
  ReplySettings reply_;
  int64_t made_up_tokens_;
  std::optional<ReplyFormat> format_;  // A preset has none.
};

bool recognises(const fs::path& path) {
  if (const std::string type = lerobot_type(path); !type.empty()) return type == kType;
  if (!is_openpi_folder(path)) return false;
  const auto names = io::read_tensor_names(io::find_weights(path));
  const auto has = [&](std::string_view part) {
    return std::ranges::any_of(names, [&](const std::string& name) { return name.find(part) != std::string::npos; });
  };
  return has("paligemma") && !has("gemma_expert") && !has("action_in_proj");
}

std::unique_ptr<Model> open_policy(const Source& source, const Options& options) {
  if (source.is_preset()) {
    Saved saved;
    saved.spec.token_limit = 200;
    policy::fit_to_workload(saved.spec, options);
    return std::make_unique<Pi0Fast>(std::move(saved), options);
  }
  const std::optional<std::string> robot = options.text(policy::kRobot);
  const std::optional<fs::path> lerobots = find_lerobot_folder(source.path);
  return std::make_unique<Pi0Fast>(
      lerobots ? read_lerobot_folder(*lerobots, robot) : read_openpi_folder(source.path, robot), options);
}

}  // namespace

extern const Family kFamily{"π0-FAST", policy::kTask, recognises, open_policy, {kType}, {kReplyTokens}};

}  // namespace tachy::pi0_fast
