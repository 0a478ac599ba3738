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
    if (is_special(token) || std::ranges::count(controls, text) > 0) options.reserved.insert(token);
    added_[text.front()].push_back({text, token, options.reserved.contains(token)});
    pieces_[token] = text;
  }
  for (auto& [first, all] : added_) {
    std::ranges::sort(all, std::greater(), [](const Added& each) { return each.text.size(); });
  }
  model_.emplace(std::move(vocabulary), merges, std::move(options));
}

const Tokenizer::Added* Tokenizer::added_at(std::string_view text) const {
  const auto all = text.empty() ? added_.end() : added_.find(text.front());
  if (all == added_.end()) return nullptr;
  const auto found = std::ranges::find_if(all->second, [&](const Added& each) { return text.starts_with(each.text); });
  return found == all->second.end() ? nullptr : &*found;
}

std::optional<int32_t> Tokenizer::added_token(std::string_view text) const {
  const Added* added = added_at(text);
  return added && added->text == text ? std::optional(added->token) : std::nullopt;
}

std::vector<int32_t> Tokenizer::encode(std::string_view text, Specials specials) const {
  return encode(std::array{Passage{std::string(text), specials}});
}

std::vector<int32_t> Tokenizer::encode(std::span<const Passage> passages) const {
  std::vector<int32_t> tokens;
  std::string text;  // Since the last control token.
  for (const Passage& passage : passages) {
    std::string_view rest = passage.text;
    while (passage.specials == Specials::as_tokens && !rest.empty()) {
      const Added* added = added_at(rest);
      const size_t size = added ? added->text.size() : 1;
      if (added && added->is_control) {
        encode_text(std::exchange(text, ""), tokens);
        tokens.push_back(added->token);
      } else {
        text += rest.substr(0, size);
      }
      rest.remove_prefix(size);
    }
    text += rest;
  }
  encode_text(text, tokens);
  return tokens;
}

void Tokenizer::encode_text(std::string_view text, std::vector<int32_t>& tokens) const {
  if (!is_utf8(text)) throw Error("the text is not UTF-8");
  size_t done = 0;
  for (size_t at = 0; at < text.size();) {
    const Added* added = added_at(text.substr(at));
    if (added && !added->is_control) {
      encode_plain(text.substr(done, at - done), tokens);
      tokens.push_back(added->token);
      done = at + added->text.size();
    }
    at += added ? added->text.size() : 1;
  }
  encode_plain(text.substr(done), tokens);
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
