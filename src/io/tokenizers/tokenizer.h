// A `tokenizer.json` with a BPE model, as Gemma's, Qwen's and Llama 3's are.
#pragma once

#include <cstdint>
#include <filesystem>
#include <optional>
#include <span>

#include "io/tokenizers/added_tokens.h"
#include "io/tokenizers/bpe.h"
#include "io/tokenizers/text_steps.h"

namespace tachy::io {

class Tokenizer {
 public:
  // What becomes of text that spells a control token. A user's text must stay text.
  enum class Specials : uint8_t { as_text, as_tokens };

  struct Passage {
    std::string text;
    Specials specials = Specials::as_text;
  };

  // The control tokens are the added ones that the file calls special, and those but white space that occur in
  // `controls`. Throws, naming it, for whatever would change the tokens and is not supported.
  explicit Tokenizer(const std::filesystem::path& path, std::span<const std::string> controls = {});

  // Throws unless the text is UTF-8.
  [[nodiscard]] std::vector<int32_t> encode(std::string_view text, Specials specials) const;
  // As one text: only a control token keeps the end of a passage from merging with the start of the next.
  [[nodiscard]] std::vector<int32_t> encode(std::span<const Passage> passages) const;
  // What the file's post-processor puts before a text, such as <bos>. `encode` does not.
  [[nodiscard]] const std::vector<int32_t>& first_tokens() const { return first_tokens_; }
  // And after it.
  [[nodiscard]] const std::vector<int32_t>& last_tokens() const { return last_tokens_; }
  // The number of the model's pieces, without tokens that were only added.
  [[nodiscard]] int64_t size() const { return size_; }

  // They may be part of a character. Empty for an id without a piece, as a padded vocabulary has.
  [[nodiscard]] std::string bytes_of(int32_t token) const;
  // By the file, which means that the token is not shown.
  [[nodiscard]] bool is_special(int32_t token) const { return specials_.contains(token); }
  [[nodiscard]] std::optional<int32_t> added_token(std::string_view text) const;

 private:
  void add(const Json& entry, std::span<const std::string> controls);
  [[nodiscard]] std::string normalized(std::string_view text) const;
  void encode_text(std::string_view text, std::vector<int32_t>& tokens) const;
  void encode_plain(std::string_view text, std::vector<int32_t>& tokens) const;

  std::vector<TextStep> normalizer_;
  std::vector<TextStep> pre_tokenizer_;
  std::function<std::string(const std::string&)> decode_;
  std::optional<Bpe> model_;
  std::vector<int32_t> first_tokens_;
  std::vector<int32_t> last_tokens_;
  int64_t size_ = 0;
  FlatMap<int32_t, std::string> pieces_;
  std::unordered_set<int32_t> specials_;
  std::unordered_set<int32_t> controls_;
  std::unordered_set<int32_t> unspellable_;  // Controls that would take the spaces before them along.
  AddedTokens added_;
  AddedTokens added_when_normalized_;
};

}  // namespace tachy::io
