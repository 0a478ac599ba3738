#include "tasks/chat/generation_config.h"

namespace tachy {
namespace {

using io::Json;

Json read_if_present(const std::filesystem::path& file) {
  return std::filesystem::exists(file) ? Json::read(file) : Json::parse("{}", file.string());
}

std::vector<int32_t> read_end_tokens(const std::filesystem::path& folder, const Json& generation,
                                     const io::Tokenizer& tokenizer) {
  const Json config = read_if_present(folder / "config.json");
  for (const Json& source : {generation, config, config.find("text_config").value_or(config)}) {
    const std::optional<Json> ids = source.find("eos_token_id");
    if (!ids) continue;
    std::vector<int32_t> tokens;
    for (const Json& id : ids->is_list() ? ids->items() : std::vector{*ids}) {
      tokens.push_back(static_cast<int32_t>(id.integer(0, INT32_MAX)));
    }
    return tokens;
  }
  const std::optional<Json> name = read_if_present(folder / "tokenizer_config.json").find("eos_token");
  const auto token =
      name ? tokenizer.added_token((name->is_object() ? (*name)["content"] : *name).string()) : std::nullopt;
  return token ? std::vector{*token} : std::vector<int32_t>{};
}

std::vector<std::string> unapplied(const Json& file) {
  std::vector<std::string> warnings;
  for (const auto& [key, neutral] : {std::pair{"repetition_penalty", 1}, {"no_repeat_ngram_size", 0}, {"min_p", 0}}) {
    if (const auto value = file.find(key); value && value->number() != neutral) {
      warnings.push_back(fmt::format("generation_config.json sets {}, which tachy does not apply", key));
    }
  }
  return warnings;
}

}  // namespace

GenerationConfig read_generation_config(const std::filesystem::path& folder, const io::Tokenizer& tokenizer) {
  const Json file = read_if_present(folder / "generation_config.json");
  GenerationConfig config{.end_tokens = read_end_tokens(folder, file, tokenizer), .warnings = unapplied(file)};
  if (const auto samples = file.find("do_sample")) config.samples = samples->boolean();
  if (const auto temperature = file.find("temperature")) config.sampling.temperature = temperature->number(0, 100);
  // Some files turn it off with -1.
  if (const auto top_k = file.find("top_k"))
    config.sampling.top_k = std::max<int64_t>(top_k->integer(-1, INT32_MAX), 0);
  if (const auto top_p = file.find("top_p")) config.sampling.top_p = top_p->number(0, 1);
  return config;
}

}  // namespace tachy
