#include "io/tokenizers/tokenizer_config.h"

#include <charconv>

namespace tachy::io {
namespace {

namespace fs = std::filesystem;

constexpr auto kAddedTokens = "added_tokens_decoder";

// transformers reads these only if the config lists no added tokens.
std::optional<Json> older_file(const fs::path& file, const Json& config) {
  if (config.find(kAddedTokens) || !fs::exists(file)) return std::nullopt;
  return Json::read(file);
}

AddedToken read_token(const Json& entry, int64_t token = -1) {
  const Json text = entry.is_object() ? entry["content"] : entry;
  if (text.string().empty()) throw text.unexpected("some text");
  if (entry.is_object()) entry.refuse_if_set({"single_word"});
  return {text.string(), static_cast<int32_t>(token), entry.is_object() && entry.find_set("normalized")};
}

}  // namespace

TokenizerConfig::TokenizerConfig(const fs::path& folder) : folder_(folder), json_(read_tokenizer_config(folder)) {
  for (const char* key : {"padding_side", "truncation_side"}) {
    if (const auto side = json_.find(key); side && side->string() != "right") throw side->unexpected("right");
  }
  json_.refuse_if_set({"split_special_tokens"});
}

AddedToken TokenizerConfig::special(const std::string& role, const std::string& otherwise) const {
  for (const std::optional<Json>& file :
       {older_file(folder_ / "special_tokens_map.json", json_), std::optional(json_)}) {
    if (const auto entry = file ? file->find(role) : std::nullopt) return read_token(*entry);
  }
  return {otherwise};
}

std::vector<AddedToken> TokenizerConfig::added_tokens(const std::optional<Json>& file) const {
  std::vector<AddedToken> tokens;
  if (const std::optional<Json> listed = json_.find(kAddedTokens)) {
    for (const auto& [key, entry] : listed->members()) {
      int32_t token = -1;
      const char* end = key.data() + key.size();
      if (std::from_chars(key.data(), end, token).ptr != end || token < 0)
        throw listed->unexpected("tokens by their ids");
      tokens.push_back(read_token(entry, token));
    }
  } else if (file) {
    for (const Json& entry : (*file)["added_tokens"].items()) {
      tokens.push_back(read_token(entry, entry["id"].integer(0, INT32_MAX)));
    }
  } else if (const std::optional<Json> by_text = older_file(folder_ / "added_tokens.json", json_)) {
    for (const auto& [text, token] : by_text->members()) {
      tokens.push_back({text, static_cast<int32_t>(token.integer(0, INT32_MAX)), true});
    }
  }
  return tokens;
}

Json read_tokenizer_config(const fs::path& folder) {
  const fs::path file = folder / "tokenizer_config.json";
  return fs::exists(file) ? Json::read(file) : Json::parse("{}", file.string());
}

std::map<std::string, std::optional<std::string>> named_special_tokens(const fs::path& folder, const Json& config) {
  std::map<std::string, std::optional<std::string>> tokens;
  for (const std::optional<Json>& names : {std::optional(config), config.find("extra_special_tokens"),
                                           older_file(folder / "special_tokens_map.json", config)}) {
    if (!names || !names->is_object()) continue;
    for (const auto& [name, entry] : names->members()) {
      if (!name.ends_with("_token")) continue;
      if (entry.is_null()) tokens[name] = std::nullopt;
      if (entry.is_string() || entry.is_object())
        tokens[name] = (entry.is_object() ? entry["content"] : entry).string();
    }
  }
  return tokens;
}

}  // namespace tachy::io
