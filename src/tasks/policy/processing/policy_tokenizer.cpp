#include "tasks/policy/processing/policy_tokenizer.h"

#include <fmt/format.h>

#include <algorithm>
#include <cctype>

#include "io/tokenizers/sentencepiece.h"
#include "io/tokenizers/tokenizer.h"

namespace tachy {
namespace {

namespace fs = std::filesystem;

// The two libraries spell control tokens, bytes and white space in their own ways, but never a word.
bool is_word(std::string_view text) {
  return !text.empty() && std::ranges::all_of(text, [](unsigned char letter) { return std::isalnum(letter) != 0; });
}

std::vector<std::string> sample_prompts() {
  std::vector<std::string> prompts{
      "Pick up the red block, and put it into the drawer on the left.\n",
      "Task: fold the towel twice (carefully!) then wipe the table, State: 0 128 255 -1;\nAction: ",
      "öffne die Tür; 把杯子放在桌上"};
  for (int bin = -1; bin < 256; ++bin) prompts.push_back(fmt::format("State: {0} {0};", bin));
  return prompts;
}

}  // namespace

PolicyTokenizer::PolicyTokenizer(const fs::path& file) {
  if (file.extension() != ".json") {
    sentencepiece_ = std::make_shared<io::SentencePiece>(file);
    return;
  }
  transformers_ = std::make_shared<io::Tokenizer>(file);
}

std::vector<int32_t> PolicyTokenizer::encode(std::string_view text) const {
  std::vector<int32_t> tokens = transformers_ ? transformers_->first_tokens() : std::vector{sentencepiece_->start()};
  append(text, tokens);
  if (transformers_) std::ranges::copy(transformers_->last_tokens(), std::back_inserter(tokens));
  return tokens;
}

void PolicyTokenizer::append(std::string_view text, std::vector<int32_t>& tokens) const {
  // In training, transformers took a task that spells a control token for that token.
  const std::vector<int32_t> more =
      transformers_ ? transformers_->encode(text, io::Tokenizer::Specials::as_tokens) : sentencepiece_->encode(text);
  tokens.insert(tokens.end(), more.begin(), more.end());
}

std::string PolicyTokenizer::decode(const std::vector<int32_t>& tokens) const {
  if (sentencepiece_) return sentencepiece_->decode(tokens);
  std::string text;
  for (size_t i = transformers_->first_tokens().size(); i < tokens.size(); ++i) {
    text += transformers_->bytes_of(tokens[i]);
  }
  return text;
}

int64_t PolicyTokenizer::size() const { return transformers_ ? transformers_->size() : sentencepiece_->size(); }

std::optional<std::string> PolicyTokenizer::disagreement(const PolicyTokenizer& other) const {
  for (const std::string& prompt : sample_prompts()) {
    if (encode(prompt) != other.encode(prompt)) return prompt;
  }
  const auto piece = [](const PolicyTokenizer& tokenizer, int32_t token) {
    if (token >= tokenizer.size()) return std::string();
    std::vector<int32_t> tokens =
        tokenizer.transformers_ ? tokenizer.transformers_->first_tokens() : tokenizer.encode("");
    tokens.push_back(token);
    return tokenizer.decode(tokens);
  };
  const auto word = [](const std::string& text) { return is_word(text.substr(text.starts_with(' ') ? 1 : 0)); };
  for (int32_t token = 0; token < std::max(size(), other.size()); ++token) {
    const std::string own = piece(*this, token);
    const std::string others = piece(other, token);
    if (own != others && (word(own) || word(others))) return word(own) ? own : others;
  }
  return std::nullopt;
}

std::optional<fs::path> find_tokenizer_in(const fs::path& folder) {
  for (const char* name : {"tokenizer.json", "tokenizer.model"}) {
    if (std::error_code unreadable; fs::exists(folder / name, unreadable)) return folder / name;
  }
  return std::nullopt;
}

}  // namespace tachy
