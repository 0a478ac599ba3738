#include "cli/workload_flags.h"

#include <fmt/ranges.h>

#include <algorithm>

#include "cli/clip_workload.h"
#include "cli/flags.h"
#include "cli/language_workload.h"
#include "cli/picture_workload.h"
#include "cli/workload.h"
#include "core/error.h"
#include "io/hub.h"

namespace tachy::cli {
namespace {

struct ModelKind {
  std::string_view name;
  std::vector<std::string> flags;
};

const ModelKind kPolicy{
    "a robot policy",
    {"--views", "--tokens", "--min-tokens", "--chunk", "--frame", "--batch", "--continued", "--tokenizer", "--robot"}};
const ModelKind kLanguage{"a language model", {"--cached", "--prefill", "--layers", "--context", "--kv-bits"}};
const ModelKind kClips{"Cosmos3", {"--tokens", "--chunk", "--frame", "--layers", "--resolution", "--compute-steps"}};
const ModelKind kPictures{"FLUX", {"--tokens", "--frame", "--layers", "--steps"}};
const ModelKind kQuant{"the quantisers", {}};

// Null for a model that is not found, which its loader reports.
const ModelKind* kind_of(const std::string& model) {
  if (model == "quant") return &kQuant;
  if (is_picture_workload(model)) return &kPictures;
  if (is_clip_workload(model)) return &kClips;
  if (is_language_workload(model)) return &kLanguage;
  return is_random_model(model) || io::find_model(model) ? &kPolicy : nullptr;
}

void refuse_foreign_flags(const CLI::App& command, const std::string& model) {
  const ModelKind* own = kind_of(model);
  if (own == nullptr) return;
  for (const CLI::Option* given : command.parse_order()) {
    const auto takes = [&](const ModelKind& kind) { return std::ranges::count(kind.flags, given->get_name()) > 0; };
    std::vector<std::string_view> takers;
    for (const ModelKind* kind : {&kPolicy, &kLanguage, &kClips, &kPictures}) {
      if (takes(*kind)) takers.push_back(kind->name);
    }
    if (!takers.empty() && !takes(*own)) {
      throw Error("--{} is only for {}, which {} is not; leave it out", fmt::join(given->get_lnames(), " or --"),
                  fmt::join(takers, " or "), model);
    }
  }
}

}  // namespace

void add_workload_flags(CLI::App& command, WorkloadArguments& workload) {
  command
      .add_option("MODEL", workload.model,
                  "A checkpoint; or, for random full-size weights, pi05, pi0, pi05_trained, cosmos3-edge, "
                  "flux1, flux2-klein, or gemma4-26b, -31b, -e2b or -e4b")
      ->required();
  command.add_option("--views", workload.views, "Cameras (default: 2, or all of the checkpoint's)")
      ->check(CLI::Range(int64_t{1}, kMaxCameras));
  command
      .add_option("--tokens", workload.tokens,
                  "Tokens of prompt and state (default: 48; for Cosmos3, 125; for FLUX, 512)")
      ->check(CLI::Range(1, 2048));
  command.add_option("--min-tokens", workload.min_tokens, "Vary the length from this to --tokens")
      ->check(CLI::Range(1, 2048));
  command
      .add_option("--chunk", workload.chunk, "Actions in a chunk, for random weights (default: 10; for Cosmos3, 60)")
      ->check(CLI::Range(1, 1024));
  command
      .add_option("--frame,--size", workload.frame,
                  "Of each frame or picture (default: 224x224; for Cosmos3, 832x480; for FLUX, 1024x1024)")
      ->type_name("WxH");
  command.add_option("--batch", workload.batch, "Requests that run together (default: 1)")->check(CLI::Range(1, 64));
  command.add_flag("--continued", workload.continued, "Continue a previous chunk, by real-time chunking");
  command.add_option("--cached", workload.cached, "Tokens that a language model decodes after (default: 1024)")
      ->check(CLI::Range(1, 1 << 20));
  command.add_option("--prefill", workload.prefill, "Tokens of its prompt (default: 4096)")
      ->check(CLI::Range(1, 1 << 20));
  command.add_option("--layers", workload.layers, "Only its first layers, for random weights")
      ->check(CLI::Range(1, 512));
  command.add_option("--resolution", workload.resolution, "Cosmos3's tier (default: 480)");
  command.add_option("--compute-steps", workload.compute_steps, "Only these of its 30 steps")
      ->type_name("I,J,...|COUNT");
  command.add_option("--steps", workload.steps, "FLUX's (default: the model's)")->check(CLI::Range(1, 1000));
  add_language_flags(command, workload.language);
  add_source_flags(command, workload.source);
  command.parse_complete_callback([&] { refuse_foreign_flags(command, workload.model); });
}

}  // namespace tachy::cli
