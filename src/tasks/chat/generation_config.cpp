#include "tasks/chat/generation_config.h"

#include <algorithm>
#include <map>
#include <set>

#include "tasks/chat/reply_settings.h"

namespace tachy {
namespace {

using io::Json;

// These change transformers' reply, unless they are false, zero, empty or the number here.
const std::map<std::string_view, double> kRefused{{"constraints", 0},
                                                  {"dola_layers", 0},
                                                  {"encoder_no_repeat_ngram_size", 0},
                                                  {"encoder_repetition_penalty", 1},
                                                  {"epsilon_cutoff", 0},
                                                  {"eta_cutoff", 0},
                                                  {"exponential_decay_length_penalty", 0},
                                                  {"force_words_ids", 0},
                                                  {"guidance_scale", 1},
                                                  {"is_assistant", 0},
                                                  {"max_time", 0},
                                                  {"num_beams", 1},
                                                  {"num_return_sequences", 1},
                                                  {"penalty_alpha", 0},
                                                  {"token_healing", 0},
                                                  {"top_h", 0},
                                                  {"typical_p", 1},
                                                  {"watermarking_config", 0}};

// These change no reply, or only together with one of those.
const std::set<std::string_view> kHarmless{"assistant_confidence_threshold",
                                           "assistant_early_exit",
                                           "assistant_ensemble_weight",
                                           "assistant_lookbehind",
                                           "bos_token_id",
                                           "cache_config",
                                           "compile_config",
                                           "continuous_batching_config",
                                           "decoder_start_token_id",
                                           "disable_compile",
                                           "diversity_penalty",
                                           "early_stopping",
                                           "length_penalty",
                                           "low_memory",
                                           "max_cache_len",
                                           "max_matching_ngram_size",
                                           "num_assistant_tokens",
                                           "num_assistant_tokens_schedule",
                                           "num_beam_groups",
                                           "output_attentions",
                                           "output_hidden_states",
                                           "output_logits",
                                           "output_scores",
                                           "pad_token_id",
                                           "prefill_chunk_size",
                                           "prompt_lookup_num_tokens",
                                           "remove_invalid_values",
                                           "renormalize_logits",
                                           "return_dict_in_generate",
                                           "speculation_type",
                                           "target_lookbehind",
                                           "transformers_version",
                                           "use_cache",
                                           "use_mtp"};

Json read_if_present(const std::filesystem::path& file) {
  return std::filesystem::exists(file) ? Json::read(file) : Json::parse("{}", file.string());
}

std::vector<int32_t> read_tokens(const std::vector<Json>& ids) {
  std::vector<int32_t> tokens(ids.size());
  std::ranges::transform(ids, tokens.begin(), [](const Json& id) { return id.integer(0, INT32_MAX); });
  return tokens;
}

LogitRules::Phrase read_phrase(const Json& ids) {
  if (ids.items().empty()) throw ids.unexpected("at least one token");
  return read_tokens(ids.items());
}

std::vector<int32_t> read_end_tokens(const std::filesystem::path& folder, const Json& generation,
                                     const io::Tokenizer& tokenizer) {
  const Json config = read_if_present(folder / "config.json");
  for (const Json& source : {generation, config, config.find("text_config").value_or(config)}) {
    const std::optional<Json> ids = source.find("eos_token_id");
    if (ids) return read_tokens(ids->is_list() ? ids->items() : std::vector{*ids});
  }
  const std::optional<Json> name = read_if_present(folder / "tokenizer_config.json").find("eos_token");
  const auto token =
      name ? tokenizer.added_token((name->is_object() ? (*name)["content"] : *name).string()) : std::nullopt;
  return token ? std::vector{*token} : std::vector<int32_t>{};
}

// Each of the next four says whether it knew the key.
bool read_sampling(const std::string& key, const Json& value, GenerationConfig& config) {
  if (key == "do_sample") {
    config.samples = value.boolean();
  } else if (key == "temperature") {
    config.sampling.temperature = value.number(0, 100);
  } else if (key == "top_k") {
    config.sampling.top_k = std::max<int64_t>(value.integer(-1, INT32_MAX), 0);  // Some files turn it off with -1.
  } else if (key == "top_p") {
    config.sampling.top_p = value.number(0, 1);
  } else if (key == "min_p") {
    config.min_p = value.number(0, 1);
  } else {
    return false;
  }
  return true;
}

bool read_rules(const std::string& key, const Json& value, std::span<const int32_t> ends, LogitRules& rules) {
  if (key == "repetition_penalty") {
    rules.repetition_penalty = value.number(kLeastRepetitionPenalty, kLargestRepetitionPenalty);
  } else if (key == "no_repeat_ngram_size") {
    rules.no_repeat_ngram_size = value.integer(0, INT32_MAX);
  } else if (key == "sequence_bias") {
    for (const Json& entry : value.items()) {
      const std::vector<Json> pair = entry.items();
      if (pair.size() != 2) throw entry.unexpected("a list of tokens and a bias");
      rules.biases[read_phrase(pair[0])] = pair[1].number(-1e30, 1e30);
    }
  } else if (key == "bad_words_ids") {
    for (const Json& ids : value.items()) {
      const LogitRules::Phrase phrase = read_phrase(ids);
      if (phrase.size() > 1 || std::ranges::count(ends, phrase[0]) == 0) rules.banned_phrases.push_back(phrase);
    }
  } else if (key == "suppress_tokens") {
    for (const int32_t token : read_tokens(value.items())) rules.banned_phrases.push_back({token});
  } else if (key == "begin_suppress_tokens") {
    rules.banned_first = read_tokens(value.items());
  } else {
    return false;
  }
  return true;
}

bool read_ending(const std::string& key, const Json& value, GenerationConfig& config) {
  constexpr size_t kLongestStop = 1024;
  if (key == "stop_strings") {
    for (const Json& stop : value.is_list() ? value.items() : std::vector{value}) {
      const size_t size = config.stop_strings.emplace_back(stop.string()).size();
      if (size == 0 || size > kLongestStop) throw stop.unexpected(fmt::format("1 to {} bytes", kLongestStop));
    }
  } else if (key == "max_new_tokens") {
    config.max_new_tokens = value.integer(1, INT64_MAX);
  } else if (key == "max_length") {
    config.max_length = value.integer(1, INT64_MAX);
  } else if (key == "min_new_tokens") {
    config.rules.min_new_tokens = value.integer(0, INT32_MAX);
  } else if (key == "min_length") {
    config.rules.min_length = value.integer(0, INT32_MAX);
  } else {
    return key == "eos_token_id";
  }
  return true;
}

bool refuse_unless_off(const std::string& key, const Json& value, const Json& file) {
  bool is_on = false;
  if (const auto off = kRefused.find(key); off != kRefused.end()) {
    is_on = off->second == 0 ? file.find_set(key).has_value() : value.number() != off->second;
  } else if (key == "forced_bos_token_id" || key == "forced_eos_token_id") {
    is_on = true;
  } else if (key == "cache_implementation") {
    is_on = value.string() == "quantized";
  } else {
    return kHarmless.contains(key) || key.starts_with('_');
  }
  if (is_on) throw value.unexpected("none, as it would change the reply and is not supported; remove it");
  return true;
}

}  // namespace

GenerationConfig read_generation_config(const std::filesystem::path& folder, const io::Tokenizer& tokenizer) {
  constexpr int64_t kTransformersTopK = 50;
  const bool has_own_file = std::filesystem::exists(folder / "generation_config.json");
  const Json file = read_if_present(folder / (has_own_file ? "generation_config.json" : "config.json"));
  GenerationConfig config{.end_tokens = read_end_tokens(folder, file, tokenizer)};
  for (const auto& [key, value] : file.members()) {
    const bool is_known = value.is_null() || read_sampling(key, value, config) ||
                          read_rules(key, value, config.end_tokens, config.rules) || read_ending(key, value, config) ||
                          refuse_unless_off(key, value, file);
    if (!is_known && has_own_file) {
      config.warnings.push_back(fmt::format(
          "generation_config.json has the key {:.100}, which transformers and tachy ignore", io::json_string(key)));
    }
  }
  if (config.samples && !file.find("top_k")) config.sampling.top_k = kTransformersTopK;
  if (file.find("min_new_tokens")) config.rules.min_length = 0;  // It takes precedence.
  return config;
}

}  // namespace tachy
