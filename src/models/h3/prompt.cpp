#include "models/h3/prompt.h"

#include <algorithm>

#include "engine/request/fields.h"
#include "io/text/spaces.h"
#include "io/tokenizers/tokenizer_config.h"

namespace tachy::h3 {
namespace {

constexpr auto kAsText = io::Tokenizer::Specials::as_text;
constexpr auto kImageStart = "<|vision_start|>";
constexpr auto kImageEnd = "<|vision_end|>";
constexpr int64_t kMostTextTokens = 8192;

// The tokens that tokenizer_config.json lists, in the order in which transformers adds those that are new.
std::vector<std::string> listed_tokens(const std::filesystem::path& folder) {
  const io::TokenizerConfig config(folder);
  config.json().refuse_if_set({"add_prefix_space"});
  std::vector<io::AddedToken> numbered = config.added_tokens(std::nullopt);
  std::ranges::sort(numbered, {}, &io::AddedToken::token);
  std::vector<std::string> texts(numbered.size());
  std::ranges::transform(numbered, texts.begin(), &io::AddedToken::text);
  for (const char* key : {"extra_special_tokens", "additional_special_tokens"}) {
    const auto list = config.json().find_set(key);
    if (!list) continue;
    for (const io::Json& item : list->items()) {
      texts.push_back((item.is_object() ? item["content"] : item).string());
      if (texts.back().empty()) throw item.unexpected("some text");
    }
    break;
  }
  return texts;
}

// Its rows hold any token, since the image's own take their place.
void append_image(Prompt& prompt, int64_t rows, int32_t start, int32_t end) {
  prompt.tokens.push_back(start);
  prompt.images.push_back(std::ssize(prompt.tokens));
  prompt.tokens.resize(prompt.tokens.size() + rows);
  prompt.tokens.push_back(end);
}

}  // namespace

PromptTokenizer::PromptTokenizer(const std::filesystem::path& folder) : qwen_(folder / "tokenizer.json") {
  for (const char* marker : {kImageStart, kImageEnd}) {
    if (!qwen_.added_token(marker)) throw Error("{} has no token {}; use H3's own tokenizer", folder.string(), marker);
  }
  // The published tokenizer.json is Qwen's, so transformers numbers H3's tokens as it loads. A saved one holds them.
  auto next = static_cast<int32_t>(qwen_.size());
  while (!qwen_.bytes_of(next).empty()) ++next;
  for (const std::string& text : listed_tokens(folder)) {
    if (qwen_.added_token(text) || markup_.find(text)) continue;
    const std::vector<int32_t> pieces = qwen_.encode(text, kAsText);
    markup_.add(text, pieces.size() == 1 ? pieces[0] : next++);
  }
  for (const char* text :
       {"<d>", "</d>", "<|cutoff|>", "<|lyrics_start|>", "<|lyrics_end|>", "<|caption_start|>", "<|caption_end|>"}) {
    if (const std::optional<int32_t> token = qwen_.added_token(text)) markup_.add(text, *token);
  }
}

void PromptTokenizer::append(std::string_view text, std::vector<int32_t>& tokens) const {
  for (const auto& [part, token] : markup_.split(text)) {
    std::ranges::copy(token ? std::vector{*token} : qwen_.encode(part, kAsText), std::back_inserter(tokens));
  }
}

Prompt PromptTokenizer::encode(std::string_view text, int64_t images, int64_t image_rows) const {
  check_prompt(text);
  if (io::trimmed(text).empty()) throw Error("the prompt is blank; say what is seen and heard");
  Prompt prompt;
  for (int64_t i = 0; i < images; ++i) {
    append(fmt::format("<Picture {}>: ", i + 1), prompt.tokens);
    append_image(prompt, image_rows, *qwen_.added_token(kImageStart), *qwen_.added_token(kImageEnd));
  }
  const int64_t before = std::ssize(prompt.tokens);
  append(text, prompt.tokens);
  if (const int64_t count = std::ssize(prompt.tokens) - before; count > kMostTextTokens) {
    throw Error("the prompt has {} tokens; expected at most {}. Shorten the prompt", count, kMostTextTokens);
  }
  return prompt;
}

Prompt made_up_prompt(int64_t tokens, int64_t images, int64_t image_rows, int64_t vocabulary) {
  Prompt prompt;
  for (int64_t i = 0; i < images; ++i) append_image(prompt, image_rows, 0, 0);
  for (int64_t i = 0; i < tokens; ++i) prompt.tokens.push_back(static_cast<int32_t>(i * 7919 % vocabulary));
  return prompt;
}

}  // namespace tachy::h3
