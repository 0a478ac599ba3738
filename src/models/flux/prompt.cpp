#include "models/flux/prompt.h"

#include <algorithm>
#include <span>
#include <variant>

#include "io/tokenizers/encoder_tokenizer.h"
#include "io/tokenizers/tokenizer.h"

namespace tachy::flux {
namespace {

namespace fs = std::filesystem;
using Tokens = std::vector<int32_t>;
using Frame = io::EncoderTokenizer::Frame;

// What Qwen3's template makes of one message, with thinking off.
constexpr auto kQwenChat = "<|im_start|>user\n{}<|im_end|>\n<|im_start|>assistant\n<think>\n\n</think>\n\n";

// The input of one encoder.
struct Room {
  std::string_view encoder;
  int64_t rows = 0;
  int64_t vocabulary = 0;
};

// The first words of what the tokens spell, as a JSON string.
std::string quote(std::span<const int32_t> tokens, const auto& tokenizer) {
  constexpr size_t kLongest = 60;
  std::string text;
  for (; !tokens.empty() && text.size() < kLongest; tokens = tokens.subspan(1)) text += tokenizer.bytes_of(tokens[0]);
  // Either end may be part of a character.
  text.erase(text.begin(), std::ranges::find_if(text, [](char byte) { return byte != ' ' && (byte & 0xC0) != 0x80; }));
  while (!io::is_utf8(text) || text.ends_with(' ')) text.pop_back();
  return io::json_string(tokens.empty() ? text : text + "...");
}

void cut(Tokens& tokens, int64_t most, const Room& room, const auto& tokenizer, std::vector<std::string>& warnings) {
  if (std::ssize(tokens) <= most) return;
  warnings.push_back(fmt::format("{} reads only {} of the prompt's {} tokens, and misses {}", room.encoder, most,
                                 tokens.size(), quote(std::span(tokens).subspan(most), tokenizer)));
  tokens.resize(most);
}

HostTensor padded(Tokens tokens, int32_t padding, const Room& room) {
  tokens.resize(room.rows, padding);
  if (const int32_t largest = std::ranges::max(tokens); largest >= room.vocabulary) {
    throw Error("{} has {} tokens, but its tokenizer gave token {}. Use the tokenizer that belongs to these weights",
                room.encoder, room.vocabulary, largest);
  }
  return HostTensor::from(DType::i32, {1, room.rows}, std::move(tokens));
}

HostTensor framed(std::string_view text, const io::EncoderTokenizer& tokenizer, const Room& room,
                  std::vector<std::string>& warnings) {
  const Frame& frame = tokenizer.frame();
  Tokens tokens = tokenizer.encode(text);
  cut(tokens, room.rows - (frame.start ? 2 : 1), room, tokenizer, warnings);
  if (frame.start) tokens.insert(tokens.begin(), *frame.start);
  tokens.push_back(frame.end);
  return padded(std::move(tokens), frame.padding, room);
}

HostTensor one(int64_t number, Shape shape) {
  return HostTensor::from(DType::i32, std::move(shape), Tokens{static_cast<int32_t>(number)});
}

class Flux1Tokenizer {
 public:
  explicit Flux1Tokenizer(const fs::path& folder)
      : clip_(io::EncoderTokenizer::clip(folder / "tokenizer")),
        t5_(io::EncoderTokenizer::t5(folder / "tokenizer_2")) {}

  [[nodiscard]] PromptInputs encode(std::string_view text, const TextConfig& config) const {
    PromptInputs inputs;
    const HostTensor clip = framed(text, clip_, {"CLIP", config.clip.rows, config.clip.vocabulary}, inputs.warnings);
    const std::span<const int32_t> tokens = clip.as<int32_t>();
    const auto end = std::ranges::find(tokens, config.clip.end_token.value_or(std::ranges::max(tokens)));
    inputs.tensors = {{kClipTokens, clip},
                      {kPooledRow, one(end == tokens.end() ? 0 : end - tokens.begin(), {1, 1})},
                      {kTokens, framed(text, t5_, {"T5", config.rows, config.t5.vocabulary}, inputs.warnings)}};
    return inputs;
  }

 private:
  io::EncoderTokenizer clip_;
  io::EncoderTokenizer t5_;
};

class KleinTokenizer {
 public:
  explicit KleinTokenizer(const fs::path& folder) : qwen_(folder / "tokenizer/tokenizer.json") {
    const fs::path files = folder / "tokenizer";
    const std::string source = io::read_template_source(files);
    if (source.find("<|im_start|>") == std::string::npos || source.find("enable_thinking") == std::string::npos) {
      throw Error("{} lacks Qwen3's chat template, in which prompts are written. Use klein's own tokenizer",
                  files.string());
    }
    const std::string padding = io::TokenizerConfig(files).special("pad_token", "<|endoftext|>").text;
    const std::optional<int32_t> token = qwen_.added_token(padding);
    if (!token) throw Error("{} has no token {:.100} to pad with. Use klein's own tokenizer", files.string(), padding);
    padding_ = *token;
  }

  // As in diffusers, a long prompt loses the template's end first.
  [[nodiscard]] PromptInputs encode(std::string_view text, const TextConfig& config) const {
    const Room room{"Qwen3", config.rows, config.qwen.vocabulary};
    PromptInputs inputs;
    Tokens tokens = qwen_.encode(fmt::format(kQwenChat, text), io::Tokenizer::Specials::as_tokens);
    cut(tokens, room.rows, room, qwen_, inputs.warnings);
    inputs.tensors = {{kTokenCount, one(std::ssize(tokens), {1})}, {kTokens, padded(tokens, padding_, room)}};
    return inputs;
  }

 private:
  io::Tokenizer qwen_;
  int32_t padding_ = 0;
};

}  // namespace

struct PromptTokenizer::Parts {
  TextConfig config;
  std::variant<Flux1Tokenizer, KleinTokenizer> tokenizer;
};

PromptTokenizer::PromptTokenizer(const fs::path& folder, const TextConfig& config)
    : parts_(std::make_unique<Parts>(config.family == Family::klein ? Parts{config, KleinTokenizer(folder)}
                                                                    : Parts{config, Flux1Tokenizer(folder)})) {}

PromptTokenizer::~PromptTokenizer() = default;

PromptInputs PromptTokenizer::encode(std::string_view text) const {
  return std::visit([&](const auto& tokenizer) { return tokenizer.encode(text, parts_->config); }, parts_->tokenizer);
}

PromptInputs made_up_prompt(const TextConfig& config) {
  const auto tokens = [](int64_t rows, int64_t vocabulary) {
    Tokens all(rows);
    for (int64_t row = 0; row < rows; ++row) all[row] = static_cast<int32_t>(row * 7919 % vocabulary);
    return HostTensor::from(DType::i32, {1, rows}, std::move(all));
  };
  if (config.family == Family::klein) {
    return {{{kTokens, tokens(config.rows, config.qwen.vocabulary)}, {kTokenCount, one(config.rows, {1})}}};
  }
  return {{{kTokens, tokens(config.rows, config.t5.vocabulary)},
           {kClipTokens, tokens(config.clip.rows, config.clip.vocabulary)},
           {kPooledRow, one(config.clip.rows - 1, {1, 1})}}};
}

}  // namespace tachy::flux
