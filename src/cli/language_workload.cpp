#include "cli/language_workload.h"

#include <algorithm>

#include "io/hub.h"
#include "models/decoder/checkpoint.h"
#include "runtime/model_kind.h"

namespace tachy::cli {

bool is_language_workload(const std::string& name) {
  if (std::ranges::count(decoder::kPresetNames, name) > 0) return true;
  const std::optional<std::filesystem::path> folder = io::find_model(name);
  return folder && kind_of(*folder) == ModelKind::language;
}

LanguageWorkload::LanguageWorkload(const WorkloadArguments& arguments, int64_t decoded) : language(arguments.language) {
  if (std::optional<decoder::Config> preset = decoder::find_preset(arguments.model, arguments.layers)) {
    config = std::move(*preset);
    // Norms' weights near 1 keep attention sharp, so tokens stay apart and spread over the experts.
    weights = std::make_unique<nn::RandomWeights>(1, 1);
  } else {
    if (arguments.layers) throw Error("--layers is for random weights, and {} is a checkpoint", arguments.model);
    auto checkpoint = std::make_unique<decoder::Checkpoint>(io::require_model(arguments.model));
    config = checkpoint->config();
    weights = std::move(checkpoint);
  }
  const int64_t needed = std::max(arguments.prefill, arguments.cached + decoded) + 1;
  const int64_t limit = language.context.value_or(config.context);
  if (needed > limit) {
    throw Error("this takes a context of {} tokens, and the limit is {}; lower --prefill, --cached or --requests",
                needed, limit);
  }
  language.context = language.context.value_or(needed);
}

std::vector<int32_t> LanguageWorkload::tokens(int64_t count) {
  std::vector<int32_t> ids(count);
  std::ranges::generate(ids, [&] { return static_cast<int32_t>(random() % config.vocabulary); });
  return ids;
}

}  // namespace tachy::cli
