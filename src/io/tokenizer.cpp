#include "io/tokenizer.h"

#include <algorithm>
#include <array>

#include "io/bpe_files.h"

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

Tokenizer::Tokenizer(const std::filesystem::path& path, std::span<const std::string_view> controls) {
  Bpe::Vocabulary vocabulary;
  Bpe::Merges merges;
  const Json file = read_bpe_file(path, vocabulary, merges);
  Bpe::Options options = read_options(file["model"]);
  steps_ = read_text_steps(file);
  decode_ = read_decoder(file);
  first_tokens_ = read_first_tokens(file);

  pieces_.reserve(vocabulary.size());
  for (const auto& [piece, token] : vocabulary) pieces_[token] = piece;
  for (const Json& entry : file["added_tokens"].items()) {
    entry.refuse_if_set({"single_word", "lstrip", "rstrip"});
    if (file.find("normalizer")) entry.refuse_if_set({"normalized"});
    const std::string text = entry["content"].string();
    if (text.empty()) throw entry["content"].unexpected("some text");
    const auto token = static_cast<int32_t>(entry["id"].integer(0, INT32_MAX));
    if (entry["special"].boolean()) specials_.insert(token);
    if (is_special(token) || std::ranges::count(controls, text) > 0) controls_.insert(token);
    added_.add(text, token);
    pieces_[token] = text;
  }
  options.reserved = controls_;
  model_.emplace(std::move(vocabulary), merges, std::move(options));
}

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
  for (const std::string& word : words_of(text, steps_)) model_->encode(word, tokens);
}

std::string Tokenizer::bytes_of(int32_t token) const {
  const auto piece = pieces_.find(token);
  return piece == pieces_.end() ? "" : decode_(piece->second);
}

}  // namespace tachy::io
