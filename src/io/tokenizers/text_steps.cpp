#include "io/tokenizers/text_steps.h"

#include <utf8proc.h>

#include <algorithm>
#include <array>
#include <charconv>
#include <cstdlib>

#include "io/text/pattern.h"

namespace tachy::io {
namespace {

using Words = std::vector<std::string>;
using Rewrite = std::function<std::string(const std::string&)>;

constexpr auto kGpt2Words = R"('s|'t|'re|'ve|'m|'ll|'d| ?\p{L}+| ?\p{N}+| ?[^\s\p{L}\p{N}]+|\s+(?!\S)|\s+)";

Pattern read_pattern(const Json& step) {
  const auto text = step["pattern"].find("String");
  return text ? Pattern::literal(text->string()) : Pattern::regex(step["pattern"]["Regex"].string());
}

Rewrite replacing(const Json& step) {
  return [pattern = read_pattern(step), with = step["content"].string()](const std::string& text) {
    std::string result;
    const char* rest = text.data();
    for (const std::string_view match : pattern.matches(text)) {
      result.append(rest, match.data() - rest).append(with);
      rest = match.data() + match.size();
    }
    return result.append(rest, text.data() + text.size());
  };
}

std::string utf8_of(int32_t letter) {
  std::array<uint8_t, 4> bytes{};
  return {bytes.begin(), bytes.begin() + utf8proc_encode_char(letter, bytes.data())};
}

std::string composed(const std::string& text) {
  uint8_t* bytes = nullptr;
  const auto size = utf8proc_map(reinterpret_cast<const uint8_t*>(text.data()), std::ssize(text), &bytes,
                                 static_cast<utf8proc_option_t>(UTF8PROC_STABLE | UTF8PROC_COMPOSE));
  const std::unique_ptr<uint8_t, void (*)(void*)> owner(bytes, std::free);
  if (size < 0) throw Error("the text cannot be normalised: {}", utf8proc_errmsg(size));
  return {bytes, bytes + size};
}

// One character at a time, so a final sigma is like any other.
std::string lowercased(const std::string& text) {
  constexpr int32_t kDottedI = 0x130;  // The only capital that becomes two characters.
  std::string lower;
  for (size_t at = 0; at < text.size();) {
    int32_t letter = 0;
    at += utf8proc_iterate(reinterpret_cast<const uint8_t*>(&text[at]), -1, &letter);
    lower += letter == kDottedI ? "i\u0307" : utf8_of(utf8proc_tolower(letter));
  }
  return lower;
}

TextStep rewriting(Rewrite rewrite) {
  return [rewrite = std::move(rewrite)](const std::string& word, Words& words) { words.push_back(rewrite(word)); };
}

// Each match is a word of its own or, if it `joins`, the end of the text before it.
TextStep splitting(Pattern pattern, bool joins = false) {
  return [pattern = std::move(pattern), joins](const std::string& text, Words& words) {
    const char* rest = text.data();
    const auto cut_at = [&](const char* end) {
      if (end > rest) words.emplace_back(std::exchange(rest, end), end);
    };
    for (const std::string_view match : pattern.matches(text)) {
      if (!joins) cut_at(match.data());
      cut_at(match.data() + match.size());
    }
    cut_at(text.data() + text.size());
  };
}

// The matches are the words.
TextStep keeping(Pattern pattern) {
  return [pattern = std::move(pattern)](const std::string& text, Words& words) {
    for (const std::string_view match : pattern.matches(text)) words.emplace_back(match);
  };
}

// GPT-2's printable character for each byte: its own in Latin-1 if that is visible, and else the next from U+0100 on.
const std::array<std::string, 256>& byte_letters() {
  static const auto letters = [] {
    std::array<std::string, 256> table;
    for (int byte = 0, spare = 0x100; byte < 256; ++byte) {
      const bool is_visible = (byte > ' ' && byte <= '~') || (byte > 0xA0 && byte != 0xAD);
      table.at(byte) = utf8_of(is_visible ? byte : spare++);
    }
    return table;
  }();
  return letters;
}

std::string to_letters(const std::string& bytes) {
  std::string letters;
  for (const char byte : bytes) letters += byte_letters().at(static_cast<uint8_t>(byte));
  return letters;
}

// A piece with any other character stands for itself.
std::string from_letters(const std::string& piece) {
  std::string bytes;
  for (std::string_view rest = piece; !rest.empty();) {
    const auto* letter = std::ranges::find_if(byte_letters(), [&](const auto& each) { return rest.starts_with(each); });
    if (letter == byte_letters().end()) return piece;
    bytes += static_cast<char>(letter - byte_letters().begin());
    rest.remove_prefix(letter->size());
  }
  return bytes;
}

std::string from_hexadecimal(const std::string& piece) {
  uint8_t byte = 0;
  const bool is_byte = piece.size() == 6 && piece.starts_with("<0x") && piece.ends_with('>') &&
                       std::from_chars(&piece[3], &piece[5], byte, 16).ptr == &piece[5];
  return is_byte ? std::string(1, static_cast<char>(byte)) : piece;
}

void add_pre_tokenizer(const Json& step, std::vector<TextStep>& steps) {
  const std::string type = step["type"].string();
  if (type == "Split" && step["invert"].boolean()) {
    if (step["behavior"].string() != "Removed") throw step["behavior"].unexpected("Removed, as it is inverted");
    steps.push_back(keeping(read_pattern(step)));
  } else if (type == "Split") {
    const std::string behavior = step["behavior"].string();
    if (behavior != "Isolated" && behavior != "MergedWithPrevious")
      throw step["behavior"].unexpected("Isolated or MergedWithPrevious");
    steps.push_back(splitting(read_pattern(step), behavior != "Isolated"));
  } else if (type == "Digits") {
    steps.push_back(splitting(Pattern::regex(step["individual_digits"].boolean() ? "\\p{N}" : "\\p{N}+")));
  } else if (type == "ByteLevel") {
    if (step["add_prefix_space"].boolean()) throw step["add_prefix_space"].unexpected("false");
    if (const auto splits = step.find("use_regex"); !splits || splits->boolean())
      steps.push_back(splitting(Pattern::regex(kGpt2Words)));
    steps.push_back(rewriting(to_letters));
  } else {
    throw step["type"].unexpected("Split, Digits or ByteLevel");
  }
}

}  // namespace

std::vector<Json> steps_of(const std::optional<Json>& step, const char* key) {
  if (!step) return {};
  return (*step)["type"].string() == "Sequence" ? (*step)[key].items() : std::vector{*step};
}

std::vector<std::string> words_of(std::string_view text, const std::vector<TextStep>& steps) {
  Words words{std::string(text)};
  for (const TextStep& step : steps) {
    for (const std::string& word : std::exchange(words, {})) step(word, words);
  }
  return words;
}

std::vector<TextStep> read_normalizer(const Json& file) {
  std::vector<TextStep> steps;
  for (const Json& step : steps_of(file.find("normalizer"), "normalizers")) {
    const std::string type = step["type"].string();
    if (type != "NFC" && type != "Lowercase" && type != "Replace")
      throw step["type"].unexpected("NFC, Lowercase or Replace");
    steps.push_back(rewriting(type == "NFC" ? composed : type == "Lowercase" ? lowercased : replacing(step)));
  }
  return steps;
}

std::vector<TextStep> read_pre_tokenizer(const Json& file) {
  std::vector<TextStep> steps;
  for (const Json& step : steps_of(file.find("pre_tokenizer"), "pretokenizers")) add_pre_tokenizer(step, steps);
  return steps;
}

std::pair<std::vector<int32_t>, std::vector<int32_t>> read_post_processor(const Json& file) {
  const auto id_in_pair = [](const Json& pair) {
    if (pair.items().size() != 2) throw pair.unexpected("a token and its id");
    return static_cast<int32_t>(pair.items()[1].integer(0, INT32_MAX));
  };
  std::vector<int32_t> before;
  std::vector<int32_t> after;
  for (const Json& step : steps_of(file.find("post_processor"), "processors")) {
    if (step["type"].string() == "ByteLevel") continue;  // It only moves offsets.
    if (step["type"].string() == "RobertaProcessing") {
      before.push_back(id_in_pair(step["cls"]));
      after.push_back(id_in_pair(step["sep"]));
      continue;
    }
    if (step["type"].string() != "TemplateProcessing") {
      throw step["type"].unexpected("ByteLevel, RobertaProcessing or TemplateProcessing");
    }
    std::vector<int32_t>* tokens = &before;
    for (const Json& part : step["single"].items()) {
      const auto special = part.find("SpecialToken");
      if (!special) {
        tokens = &after;
        continue;
      }
      for (const Json& token : step["special_tokens"][(*special)["id"].string()]["ids"].items()) {
        tokens->push_back(static_cast<int32_t>(token.integer(0, INT32_MAX)));
      }
    }
  }
  return {before, after};
}

Rewrite read_decoder(const Json& file) {
  std::vector<Rewrite> steps;
  bool gives_bytes = false;  // Which need not be UTF-8, as patterns require.
  for (const Json& step : steps_of(file["decoder"], "decoders")) {
    const std::string type = step["type"].string();
    if (type == "Replace" && !gives_bytes) {
      steps.push_back(replacing(step));
    } else if (type == "ByteLevel" || type == "ByteFallback") {
      steps.emplace_back(type == "ByteLevel" ? from_letters : from_hexadecimal);
      gives_bytes = true;
    } else if (type != "Fuse") {
      throw step["type"].unexpected("Replace, then ByteLevel, ByteFallback or Fuse");
    }
  }
  return [steps](const std::string& piece) {
    std::string bytes = piece;
    for (const Rewrite& step : steps) bytes = step(bytes);
    return bytes;
  };
}

}  // namespace tachy::io
