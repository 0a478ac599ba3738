#include "io/tokenizers/tokenizer_config.h"

#include <charconv>

#include "io/file.h"

namespace tachy::io {
namespace {

namespace fs = std::filesystem;

constexpr auto kAddedTokens = "added_tokens_decoder";

Json read_config(const fs::path& folder) {
  const fs::path file = folder / "tokenizer_config.json";
  return fs::exists(file) ? Json::read(file) : Json::parse("{}", file.string());
}

AddedToken read_token(const Json& entry, int64_t token = -1) {
  const Json text = entry.is_object() ? entry["content"] : entry;
  if (text.string().empty()) throw text.unexpected("some text");
  if (entry.is_object()) entry.refuse_if_set({"single_word"});
  return {text.string(), static_cast<int32_t>(token), entry.is_object() && entry.find_set("normalized")};
}

}  // namespace

TokenizerConfig::TokenizerConfig(const fs::path& folder) : folder_(folder), json_(read_config(folder)) {
  for (const char* key : {"padding_side", "truncation_side"}) {
    if (const auto side = json_.find(key); side && side->string() != "right") throw side->unexpected("right");
  }
  json_.refuse_if_set({"split_special_tokens"});
}

// transformers reads these only if the config lists no added tokens.
std::optional<Json> TokenizerConfig::older(const char* file) const {
  if (json_.find(kAddedTokens) || !fs::exists(folder_ / file)) return std::nullopt;
  return Json::read(folder_ / file);
}

AddedToken TokenizerConfig::special(const std::string& role, const std::string& otherwise) const {
  for (const std::optional<Json>& file : {older("special_tokens_map.json"), std::optional(json_)}) {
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
  } else if (const std::optional<Json> by_text = older("added_tokens.json")) {
    for (const auto& [text, token] : by_text->members()) {
      tokens.push_back({text, static_cast<int32_t>(token.integer(0, INT32_MAX)), true});
    }
  }
  return tokens;
}

std::string read_template_source(const fs::path& folder) {
  if (const fs::path file = folder / "chat_template.jinja"; fs::exists(file)) {
    std::string source(map_file(file).bytes());
    std::erase(source, '\r');  // As Python reads a text file.
    return source;
  }
  const std::optional<Json> source = read_config(folder).find("chat_template");
  if (!source || !source->is_list()) return source ? source->string() : "";
  for (const Json& named : source->items()) {
    if (named["name"].string() == "default") return named["template"].string();
  }
  return "";
}

}  // namespace tachy::io
