#include "models/flux/prompt.h"

#include <algorithm>
#include <boost/algorithm/string/erase.hpp>
#include <span>
#include <variant>

#include "engine/settings.h"
#include "io/tokenizers/chat_template.h"
#include "io/tokenizers/encoder_tokenizer.h"
#include "io/tokenizers/tokenizer.h"

namespace tachy::flux {
namespace {

namespace fs = std::filesystem;
using Tokens = std::vector<int32_t>;
using Frame = io::EncoderTokenizer::Frame;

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

// Says what does not fit in `most` tokens, if anything.
std::optional<std::string> excess(std::span<const int32_t> tokens, int64_t most, const Room& room,
                                  const auto& tokenizer) {
  if (std::ssize(tokens) <= most) return std::nullopt;
  return fmt::format("{} reads only {} of the prompt's {} tokens, and misses {}", room.encoder, most, tokens.size(),
                     quote(tokens.subspan(most), tokenizer));
}

void refuse_excess(std::span<const int32_t> tokens, int64_t most, const Room& room, const auto& tokenizer) {
  constexpr int64_t kMostRows = 512;
  if (const std::optional<std::string> missed = excess(tokens, most, room, tokenizer)) {
    throw Error("the prompt is too long: {}. Shorten it{}", *missed,
                room.rows < kMostRows ? ", or raise --tokens" : "");
  }
}

HostTensor padded(Tokens tokens, int32_t padding, const Room& room) {
  tokens.resize(room.rows, padding);
  if (const int32_t largest = std::ranges::max(tokens); largest >= room.vocabulary) {
    throw Error("{} has {} tokens, but its tokenizer gave token {}. Use the tokenizer that belongs to these weights",
                room.encoder, room.vocabulary, largest);
  }
  return HostTensor::from(DType::i32, {1, room.rows}, std::move(tokens));
}

int64_t space_in(const Frame& frame, const Room& room) { return room.rows - (frame.start ? 2 : 1); }

// Cuts what does not fit.
HostTensor framed(Tokens tokens, const Frame& frame, const Room& room) {
  tokens.resize(std::min(std::ssize(tokens), space_in(frame, room)));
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
    const Room t5_room{"T5", config.rows, config.t5.vocabulary};
    const Tokens t5_tokens = t5_.encode(text);
    refuse_excess(t5_tokens, space_in(t5_.frame(), t5_room), t5_room, t5_);

    // CLIP only sums the prompt up, and FLUX.1 was trained with it cut. T5 still carries every word.
    PromptInputs inputs;
    const Room clip_room{"CLIP", config.clip.rows, config.clip.vocabulary};
    const Tokens clip_tokens = clip_.encode(text);
    if (const auto missed = excess(clip_tokens, space_in(clip_.frame(), clip_room), clip_room, clip_)) {
      inputs.warnings.push_back(*missed);
    }
    const HostTensor clip = framed(clip_tokens, clip_.frame(), clip_room);
    const std::span<const int32_t> tokens = clip.as<int32_t>();
    const auto end = std::ranges::find(tokens, config.clip.end_token.value_or(std::ranges::max(tokens)));
    inputs.tensors = {{kClipTokens, clip},
                      {kPooledRow, one(end == tokens.end() ? 0 : end - tokens.begin(), {1, 1})},
                      {kTokens, framed(t5_tokens, t5_.frame(), t5_room)}};
    return inputs;
  }

 private:
  io::EncoderTokenizer clip_;
  io::EncoderTokenizer t5_;
};

class KleinTokenizer {
 public:
  // Of the tokenizer's own folder.
  explicit KleinTokenizer(const fs::path& files)
      : template_(io::ChatTemplate::read(files)), qwen_(files / "tokenizer.json", template_.literals()) {
    const std::string padding = io::TokenizerConfig(files).special("pad_token", "<|endoftext|>").text;
    const std::optional<int32_t> token = qwen_.added_token(padding);
    if (!token) throw Error("{} has no token {:.100} to pad with. Use klein's own tokenizer", files.string(), padding);
    padding_ = *token;
  }

  [[nodiscard]] PromptInputs encode(std::string_view text, const TextConfig& config) const {
    const Room room{"Qwen3", config.rows, config.language.vocabulary};
    const auto message = io::jinja::Value::dict(io::chat_message("user", text));
    const Tokens tokens = qwen_.encode(template_.apply({message}, {{"enable_thinking", false}}));
    refuse_excess(tokens, room.rows, room, qwen_);
    return {{{kTokenCount, one(std::ssize(tokens), {1})}, {kTokens, padded(tokens, padding_, room)}}};
  }

 private:
  io::ChatTemplate template_;
  io::Tokenizer qwen_;
  int32_t padding_ = 0;
};

// As transformers decides it: by the config, or else by the padding that tokenizer.json was saved with.
bool pads_left(const fs::path& files, const io::Json& config) {
  io::Bpe::Vocabulary vocabulary;
  io::Bpe::Merges merges;
  const io::Json file = io::read_bpe_file(files / "tokenizer.json", vocabulary, merges);
  // For any other, transformers would take the steps and the side of Llama 2's tokenizer.
  name_among(file["decoder"]["type"], {"ByteLevel"});
  if (const std::optional<io::Json> side = config.find("padding_side")) return side->choice({"left", "right"}) == 0;
  return file.find("padding") && file["padding"]["direction"].choice({"Left", "Right"}) == 0;
}

class MistralTokenizer {
 public:
  explicit MistralTokenizer(const fs::path& files)
      : template_(io::ChatTemplate::read(files)), tekken_(files / "tokenizer.json", template_.literals()) {
    if (const fs::path older = files / "chat_template.json"; exists(older)) {
      throw Error("{} is not supported; save its template as chat_template.jinja, and remove it", older.string());
    }
    const io::Json config = io::read_tokenizer_config(files);
    config.refuse_if_set({"split_special_tokens"});
    auto named = io::named_special_tokens(files, config);
    const std::optional<int32_t> token = named["pad_token"] ? tekken_.added_token(*named["pad_token"]) : std::nullopt;
    if (!token) throw Error("{} has no pad_token to pad with. Use FLUX.2 dev's own tokenizer", files.string());
    padding_ = *token;
    start_ = named["bos_token"];
    pads_left_ = pads_left(files, config);
  }

  [[nodiscard]] PromptInputs encode(std::string_view text, const TextConfig& config) const {
    // The model was trained with exactly this, line break included.
    constexpr auto kSystem =
        "You are an AI that reasons about image descriptions. You give structured responses focusing on object "
        "relationships, object\nattribution and actions without speculation.";
    const Room room{"Mistral", config.rows, config.language.vocabulary};
    const std::string prompt = boost::erase_all_copy(std::string(text), "[IMG]");  // As in diffusers.
    const auto passages =
        template_.apply({message("system", kSystem), message("user", prompt)}, {{"add_generation_prompt", false}});
    Tokens tokens = tekken_.encode(passages);
    if (!start_ || !io::joined(passages).starts_with(*start_)) {
      tokens.insert(tokens.begin(), tekken_.first_tokens().begin(), tekken_.first_tokens().end());
      tokens.insert(tokens.end(), tekken_.last_tokens().begin(), tekken_.last_tokens().end());
    }
    refuse_excess(tokens, room.rows, room, tekken_);
    if (tokens.empty()) throw Error("the chat template wrote nothing. Use FLUX.2 dev's own tokenizer");
    const int64_t left = pads_left_ ? room.rows - std::ssize(tokens) : 0;
    tokens.insert(tokens.begin(), left, padding_);
    return {{{kLeftPadding, one(left, {1})},
             {kTokenCount, one(std::ssize(tokens), {1})},
             {kTokens, padded(tokens, padding_, room)}}};
  }

 private:
  // A processor's template gets the content as a list of parts.
  static io::jinja::Value message(std::string_view role, std::string_view text) {
    using io::jinja::plain, io::jinja::Value;
    const Value part = Value::dict({{plain("type"), plain("text")}, {plain("text"), plain(text)}});
    return Value::dict({{plain("role"), io::jinja::markup(role)}, {plain("content"), Value::list({part})}});
  }

  io::ChatTemplate template_;
  io::Tokenizer tekken_;
  int32_t padding_ = 0;
  std::optional<std::string> start_;
  bool pads_left_ = false;
};

}  // namespace

struct PromptTokenizer::Parts {
  TextConfig config;
  std::variant<Flux1Tokenizer, KleinTokenizer, MistralTokenizer> tokenizer;
};

PromptTokenizer::PromptTokenizer(const fs::path& folder, const TextConfig& config)
    : parts_(std::make_unique<Parts>(config.family == Family::flux1 ? Parts{config, Flux1Tokenizer(folder)}
                                     : config.family == Family::klein
                                         ? Parts{config, KleinTokenizer(folder / "tokenizer")}
                                         : Parts{config, MistralTokenizer(folder / "tokenizer")})) {}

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
  if (config.family != Family::flux1) {
    PromptInputs inputs{
        {{kTokens, tokens(config.rows, config.language.vocabulary)}, {kTokenCount, one(config.rows, {1})}}};
    if (config.family == Family::flux2_dev) inputs.tensors.emplace(kLeftPadding, one(0, {1}));
    return inputs;
  }
  return {{{kTokens, tokens(config.rows, config.t5.vocabulary)},
           {kClipTokens, tokens(config.clip.rows, config.clip.vocabulary)},
           {kPooledRow, one(config.clip.rows - 1, {1, 1})}}};
}

}  // namespace tachy::flux
