#include "models/ace_step/prompt.h"

#include "io/text/spaces.h"
#include "models/ace_step/config.h"

namespace tachy::ace_step {
namespace {

using Passage = io::Tokenizer::Passage;

// A text, the token that ends it, and what follows that. The tokenizer's file may add tokens at both ends.
std::vector<int32_t> tokens_of(const std::string& text, const std::string& after, const io::Tokenizer& tokenizer) {
  const std::vector<Passage> passages{{text}, {"<|endoftext|>" + after, io::Tokenizer::Specials::as_tokens}};
  std::vector<int32_t> tokens = tokenizer.encode(passages);
  tokens.insert(tokens.begin(), tokenizer.first_tokens().begin(), tokenizer.first_tokens().end());
  tokens.insert(tokens.end(), tokenizer.last_tokens().begin(), tokenizer.last_tokens().end());
  return tokens;
}

}  // namespace

Prompt tokenize(const SoundRequest& request, const io::Tokenizer& tokenizer) {
  const auto given = [&](const Option& option, const char* usual) {
    const std::string text = request.fields.text(option).value_or("");
    return io::trimmed(text).empty() ? usual : std::string(io::trimmed(text));
  };
  const std::optional<int64_t> bpm = request.fields.integer(kBpm);
  const std::string text = fmt::format(
      "# Instruction\nFill the audio semantic mask based on the given conditions:\n\n# Caption\n{}\n\n# Metas\n"
      "- bpm: {}\n- timesignature: {}\n- keyscale: {}\n- duration: {} seconds\n",
      request.prompt, bpm ? std::to_string(*bpm) : "N/A", given(kTimeSignature, "N/A"), given(kKey, "N/A"),
      static_cast<int64_t>(request.seconds));
  const std::string lyrics = fmt::format("# Languages\n{}\n\n# Lyric\n{}", given(kLanguage, "en"), request.lyrics);
  Prompt prompt{tokens_of(text, "\n", tokenizer), tokens_of(lyrics, "", tokenizer)};
  if (std::ssize(prompt.text) > kTextTokens) {
    throw Error("the prompt is too long: with its template it has {} tokens, and ACE-Step reads {}. Shorten it",
                prompt.text.size(), kTextTokens);
  }
  if (std::ssize(prompt.lyrics) > kLyricTokens) {
    throw Error("the lyrics are too long: with their template they have {} tokens, and ACE-Step reads {}. Shorten them",
                prompt.lyrics.size(), kLyricTokens);
  }
  return prompt;
}

Prompt made_up_prompt(int64_t vocabulary) {
  const auto tokens = [&](int64_t count) {
    std::vector<int32_t> all(count);
    for (int64_t i = 0; i < count; ++i) all[i] = static_cast<int32_t>(i * 7919 % vocabulary);
    return all;
  };
  return {tokens(kTextTokens / 2), tokens(kLyricTokens / 4)};
}

}  // namespace tachy::ace_step
