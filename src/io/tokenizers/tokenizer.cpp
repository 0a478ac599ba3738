#include "io/tokenizers/tokenizer.h"

#include <algorithm>
#include <array>
#include <tuple>

#include "io/tokenizers/bpe.h"

namespace tachy::io {
namespace {

Bpe::Options read_options(const Json& model) {
  if (const auto type = model.find("type"); type && type->string() != "BPE") throw type->unexpected("BPE");
  if (!model["vocab"].is_object()) throw model["vocab"].unexpected("an object");
  if (!model["merges"].is_list()) throw model["merges"].unexpected("a list");
  model.refuse_if_set({"dropout", "continuing_subword_prefix", "end_of_word_suffix"});
  if (!model.find_set("byte_fallback")) model.refuse_if_set({"unk_token"});
  return {.byte_fallback = model.find_set("byte_fallback").has_value(),
          .whole_words = model.find_set("ignore_merges").has_value()};
}

}  // namespace

Tokenizer::Tokenizer(const std::filesystem::path& path, std::span<const std::string> controls) {
  Bpe::Vocabulary vocabulary;
  Bpe::Merges merges;
  const Json file = read_bpe_file(path, vocabulary, merges);
  Bpe::Options options = read_options(file["model"]);
  normalizer_ = read_normalizer(file);
  pre_tokenizer_ = read_pre_tokenizer(file);
  decode_ = read_decoder(file);
  std::tie(first_tokens_, last_tokens_) = read_post_processor(file);

  size_ = std::ssize(vocabulary);
  pieces_.reserve(vocabulary.size());
  for (const auto& [piece, token] : vocabulary) pieces_.set(token, piece);
  for (const Json& entry : file["added_tokens"].items()) add(entry, controls);
  options.reserved = controls_;
  model_.emplace(std::move(vocabulary), merges, std::move(options));
}

void Tokenizer::add(const Json& entry, std::span<const std::string> controls) {
  entry.refuse_if_set({"single_word", "rstrip"});
  const std::string text = entry["content"].string();
  if (text.empty()) throw entry["content"].unexpected("some text");
  const auto token = static_cast<int32_t>(entry["id"].integer(0, INT32_MAX));
  if (entry["special"].boolean()) specials_.insert(token);
  const auto spells_it = [&](const std::string& control) { return control.find(text) != std::string::npos; };
  // A word that a fine-tune has added may stand in a template too, such as in its default system prompt.
  const bool is_tag = (text.starts_with('<') && text.ends_with('>')) || (text.starts_with('[') && text.ends_with(']'));
  if (is_special(token) || (is_tag && std::ranges::any_of(controls, spells_it))) controls_.insert(token);
  pieces_.set(token, text);
  // Such as BART's <mask>, which no text needs.
  if (!is_special(token) || std::ranges::any_of(controls, spells_it)) entry.refuse_if_set({"lstrip"});
  if (entry.find_set("lstrip")) unspellable_.insert(token);

  if (entry.find_set("normalized") && !controls_.contains(token))
    return added_when_normalized_.add(normalized(text), token);
  // A control token is found before the text is normalised, which comes to the same unless that changes its spelling.
  if (normalized(text) != text) entry.refuse_if_set({"normalized"});
  added_.add(text, token);
}

std::optional<int32_t> Tokenizer::added_token(std::string_view text) const {
  const std::optional<int32_t> token = added_.find(text);
  return token ? token : added_when_normalized_.find(normalized(text));
}

std::string Tokenizer::normalized(std::string_view text) const { return words_of(text, normalizer_).front(); }

std::vector<int32_t> Tokenizer::encode(std::string_view text, Specials specials) const {
  return encode(std::array{Passage{std::string(text), specials}});
}

std::vector<int32_t> Tokenizer::encode(std::span<const Passage> passages) const {
  std::vector<int32_t> tokens;
  std::string text;  // Since the last control token.
  for (const Passage& passage : passages) {
    if (passage.specials == Specials::as_text) {
      text += passage.text;
      continue;
    }
    for (const auto& [part, token] : added_.split(passage.text)) {
      if (token && unspellable_.contains(*token)) {
        throw Error("the text spells the token {:.100}, whose lstrip is not supported; leave it out", part);
      }
      if (token && controls_.contains(*token)) {
        encode_text(std::exchange(text, ""), tokens);
        tokens.push_back(*token);
      } else {
        text += part;
      }
    }
  }
  encode_text(text, tokens);
  return tokens;
}

void Tokenizer::encode_text(std::string_view text, std::vector<int32_t>& tokens) const {
  if (!is_utf8(text)) throw Error("the text is not UTF-8");
  std::string plain;  // Since the last added token.
  for (const auto& [part, token] : added_.split(text)) {
    if (token && !controls_.contains(*token)) {
      encode_plain(std::exchange(plain, ""), tokens);
      tokens.push_back(*token);
    } else {
      plain += part;
    }
  }
  encode_plain(plain, tokens);
}

void Tokenizer::encode_plain(std::string_view text, std::vector<int32_t>& tokens) const {
  if (text.empty()) return;
  const std::string whole = normalized(text);
  for (const auto& [part, token] : added_when_normalized_.split(whole)) {
    if (token) {
      tokens.push_back(*token);
    } else if (!part.empty()) {
      for (const std::string& word : words_of(part, pre_tokenizer_)) model_->encode(word, tokens);
    }
  }
}

std::string Tokenizer::bytes_of(int32_t token) const {
  const std::string* piece = pieces_.find(token);
  return piece == nullptr ? "" : decode_(*piece);
}

}  // namespace tachy::io
