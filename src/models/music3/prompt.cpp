#include "models/music3/prompt.h"

#include <array>
#include <functional>

#include "io/jinja/text.h"
#include "io/text/pattern.h"
#include "io/text/spaces.h"
#include "models/music3/config.h"

namespace tachy::music3 {
namespace {

const std::array<std::string, 7> kControls{"<|im_start|>",   "<|caption_start|>", "<|caption_end|>", "<|lyrics_start|>",
                                           "<|lyrics_end|>", "<|im_end|>",        "<|audio_start|>"};

using Rewrite = std::function<std::string(std::string_view match)>;

std::string rewritten(std::string_view text, std::string_view pattern, const Rewrite& rewrite) {
  std::string result;
  size_t next = 0;
  for (const std::string_view match : io::Pattern::regex(pattern).matches(text)) {
    const size_t start = match.data() - text.data();
    result.append(text.substr(next, start - next)).append(rewrite(match));
    next = start + match.size();
  }
  return result.append(text.substr(next));
}

std::string replaced(std::string_view text, std::string_view pattern, const std::string& with) {
  return rewritten(text, pattern, [&](std::string_view) { return with; });
}

// Drops so many characters at both ends of a match.
Rewrite unwrap(size_t marks) {
  return [marks](std::string_view match) { return std::string(match.substr(marks, match.size() - 2 * marks)); };
}

// "<|key C major|>" becomes "key is C major".
std::string spell_out_tag(std::string_view tag) {
  return replaced(io::trimmed(unwrap(2)(tag)), R"(^\S+\K\s+)", " is ");
}

std::string without_markdown(std::string_view original) {
  std::string line(original);
  for (const char* marker : {R"(^\s{0,3}#{1,6}\s+)", R"(^\s*[*+-]\s+)", R"(^\s*\*\s+)"})
    line = replaced(line, marker, "");
  constexpr size_t kDeepest = 32;  // Each level takes a pass over the line.
  for (size_t before = 0, depth = 0; before != line.size(); ++depth) {
    if (depth > kDeepest) throw Error("the prompt nests ** over {} deep; leave the asterisks out", kDeepest);
    before = line.size();
    line = rewritten(line, R"(\*\*[^*]+\*\*)", unwrap(2));
  }
  return replaced(rewritten(line, R"((?<!\*)\*[^*]+\*(?!\*))", unwrap(1)), R"((?<!\s)\s+\z)", "");
}

}  // namespace

std::string clean_description(std::string_view description) {
  std::string text = rewritten(description, R"(<\|[^|]*\|>)", spell_out_tag);
  text = replaced(replaced(text, R"(\R|[\x1c-\x1e])", "\n"), R"(\n\z)", "");
  text = replaced(rewritten(text, R"([^\n]+)", without_markdown), R"(\n{2,})", "\n");
  text = replaced(text, R"((?m)^\s*[-*_]{3,}\s*$)", "");
  return replaced(replaced(replaced(text, "• ", ""), " {4}", ""), R"(\n{2,})", "\n");
}

// The reference drops all that follows the tags at the start of a line. That is right for a colon or for mere symbols,
// but words would go unsung, so they move to the next line.
std::string clean_lyrics(std::string_view lyrics) {
  const std::string tags = R"((?m)^[ \t]*(?:\[[^\]\n]+\][ \t]*)++)";
  std::string text = replaced(lyrics, tags + R"(\K(?:[^\p{L}\p{N}\n]++$|[:：]))", "");
  text = rewritten(text, tags + R"(\n?)", [](std::string_view line) { return std::string(io::trimmed(line)) + "\n"; });
  if (!lyrics.ends_with('\n') && text.ends_with('\n')) text.pop_back();
  text = replaced(replaced(replaced(text, R"(\] )", "]\n"), R"( \[)", "\n["), R"( \^ )", "\n");
  return "[start]\n" + rewritten(text, R"(\[[^\]]+\])", [](std::string_view tag) {
           return io::jinja::to_utf8(io::jinja::lower_case(io::jinja::plain(tag)));
         });
}

PromptTokenizer::PromptTokenizer(const std::filesystem::path& folder)
    : tokenizer_(folder / "tokenizer/tokenizer.json", kControls) {
  for (const std::string& control : kControls) {
    if (tokenizer_.added_token(control)) continue;
    throw Error("{} has no token {}; use MiniMax Music 3's own tokenizer", (folder / "tokenizer").string(), control);
  }
}

std::vector<int32_t> PromptTokenizer::encode(std::string_view description, std::string_view lyrics) const {
  constexpr size_t kMostBytes = 8 * kMostTokens;  // So that cleaning is quick.
  if (const size_t bytes = description.size() + lyrics.size(); bytes > kMostBytes) {
    throw Error("the prompt and the lyrics have {} bytes; expected at most {}", bytes, kMostBytes);
  }
  if (io::trimmed(description).empty()) throw Error("the prompt is empty; describe the music");
  if (lyrics.empty()) lyrics = "[instrumental]";
  constexpr auto kMarkup = io::Tokenizer::Specials::as_tokens;
  const std::array<io::Tokenizer::Passage, 5> passages{{{"<|im_start|><|caption_start|>", kMarkup},
                                                        {clean_description(description)},
                                                        {"<|caption_end|><|lyrics_start|>", kMarkup},
                                                        {clean_lyrics(lyrics)},
                                                        {"<|lyrics_end|><|im_end|><|audio_start|>", kMarkup}}};
  std::vector<int32_t> tokens = tokenizer_.first_tokens();
  std::ranges::copy(tokenizer_.encode(passages), std::back_inserter(tokens));
  std::ranges::copy(tokenizer_.last_tokens(), std::back_inserter(tokens));
  if (std::ssize(tokens) > kMostTokens) {
    throw Error("the prompt and the lyrics have {} tokens; expected at most {}", tokens.size(), kMostTokens);
  }
  return tokens;
}

}  // namespace tachy::music3
