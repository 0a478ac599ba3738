#include "tasks/chat/language_model.h"

#include "io/tokenizers/tokenizer.h"
#include "tasks/chat/reply_settings.h"

namespace tachy {
namespace {

constexpr std::array<std::string_view, 4> kBits{"2", "3", "3.5", "4"};
constexpr auto kKvBits = Option::choice("kv_bits", "Quantise the key/value cache", kBits);
constexpr auto kContext =
    Option::integer("context", "Tokens of prompt and reply (default: the model's, up to 8192)", 2);

constexpr auto kUse = Option::Use::request;
constexpr auto kSystem = Option::text("system", "The system message").in(kUse);
constexpr auto kThink = Option::flag("think", "Let the model reason first, on stderr").in(kUse);
constexpr auto kRaw =
    Option::flag("raw", "Continue the text, without the chat template").in(kUse).excluding("system,think");
constexpr auto kMaxTokens =
    Option::integer("max_tokens", "Longest reply (default: the model's, or as much as fits)").in(kUse);
constexpr auto kTemperature = Option::number("temperature", "0 is greedy (default: the model's)", 0, 1000).in(kUse);
constexpr auto kTopK = Option::integer("top_k", "Top-k sampling; 0 turns it off (default: the model's)", 0).in(kUse);
constexpr auto kTopP = Option::number("top_p", "Nucleus sampling's mass (default: the model's)", 0, 1).in(kUse);
constexpr auto kDrawSeed =
    Option::integer("seed", "Sampling seed (default: a new one for each reply)", 0, 0x1p64).in(kUse);
constexpr auto kGreedy =
    Option::flag("greedy", "Always take the likeliest token").in(kUse).excluding("temperature,top_k,top_p,min_p");
constexpr auto kMinP =
    Option::number("min_p", "Least probability, as a share of the largest (default: the model's)", 0, 1).in(kUse);
constexpr auto kRepetitionPenalty = Option::number("repetition_penalty", "1 turns it off (default: the model's)",
                                                   kLeastRepetitionPenalty, kLargestRepetitionPenalty)
                                        .in(kUse);
constexpr auto kPresencePenalty =
    Option::number("presence_penalty", "Lowers the logits of the reply's tokens", -kLargestPenalty, kLargestPenalty)
        .in(kUse);
constexpr auto kFrequencyPenalty = Option::number("frequency_penalty", "The same, for each time that a token occurs",
                                                  -kLargestPenalty, kLargestPenalty)
                                       .in(kUse);
constexpr auto kLogitBias =
    Option::text("logit_bias", R"(Added to tokens' logits, such as {"42": -100})", "JSON").in(kUse);
constexpr auto kSchema = Option::text("schema", "A JSON Schema that the reply must follow", "JSON").in(kUse);

}  // namespace

const Task chat::kTask{.name = "chat",
                       .noun = "a language model",
                       .command = "chat",
                       .summary = "Talk with a language model",
                       .options = OptionTable{kContext, kKvBits, kPrompt, kSystem, kThink, kRaw, kMaxTokens,
                                              kTemperature, kTopK, kTopP, kMinP, kDrawSeed, kGreedy, kRepetitionPenalty,
                                              kPresencePenalty, kFrequencyPenalty, kLogitBias, kSchema} +
                                  workload_options()};

ChatRequest chat::request_of(const Options& request) {
  ChatRequest chat{.thinking = request.flag(kThink),
                   .temperature = request.flag(kGreedy) ? 0 : request.number(kTemperature),
                   .top_k = request.integer(kTopK),
                   .top_p = request.number(kTopP),
                   .seed = request.integer(kDrawSeed),
                   .max_tokens = request.integer(kMaxTokens),
                   .min_p = request.number(kMinP),
                   .repetition_penalty = request.number(kRepetitionPenalty),
                   .presence_penalty = static_cast<float>(request.number(kPresencePenalty).value_or(0)),
                   .frequency_penalty = static_cast<float>(request.number(kFrequencyPenalty).value_or(0)),
                   .schema = request.text(kSchema)};
  if (const auto bias = request.text(kLogitBias)) {
    read_reply_setting("logit_bias", io::Json::parse(*bias, "logit_bias"), chat);
  }
  if (const auto system = request.text(kSystem)) chat.messages.push_back({"system", *system});
  return chat;
}

void chat::add_turn(ChatRequest& chat, const Options& request, const std::string& text) {
  if (request.flag(kRaw)) {
    chat.raw_prompt = text;
  } else {
    chat.messages.push_back({"user", text});
  }
}

ChatRequest chat::request_of(Fields request) {
  const Options given(options_to(kUse, kTask.options), request, kTask.noun);
  if (!given.has(kPrompt)) throw Error("the request has no 'prompt'");
  ChatRequest chat = request_of(given);
  add_turn(chat, given, *given.text(kPrompt));
  return chat;
}

Result chat::result_of(const Reply& reply) {
  return {{text_field("content", reply.content), text_field("reasoning", reply.reasoning),
           text_field("finish_reason", reply.end == Reply::End::length ? "length" : "stop")}};
}

Result LanguageModel::run(Fields request, Runner& runner) {
  const ChatRequest asked = chat::request_of(request);
  int64_t pieces = 0;
  return chat::result_of(chat(runner).answer(asked, [&](const ReplyPiece& /*piece*/) {
    runner.reporter.progress("Replying", pieces++, INT32_MAX);
    return true;
  }));
}

Chat& LanguageModel::chat(Runner& runner) {
  using Kept = std::shared_ptr<Chat>;
  if (const Kept& kept = runner.state<Kept>()) return *kept;
  const Kept made = std::make_shared<Chat>(folder_, [&] { return load(runner); });
  runner.reporter.log_all("warning", made->warnings());
  return *(runner.state<Kept>() = made);
}

DecoderOptions LanguageModel::decoder_options() const {
  return {options_.integer(kContext), std::stof(options_.text(kKvBits).value_or("0"))};
}

Samples LanguageModel::samples(const std::filesystem::path& data, const Reporter& /*reporter*/) {
  constexpr size_t kUsualLines = 32;
  constexpr int64_t kLongestSample = 512;
  // A token's logits take up to a megabyte, so only those of a sample's last tokens are compared.
  constexpr int64_t kScored = 8;
  DecoderOptions options = decoder_options();
  options.longest_run = 64;
  options.scores = true;
  const DecoderGraph scoring = graph(options);
  const io::Tokenizer tokenizer(folder_ / "tokenizer.json");
  const float bits = std::exchange(options.kv_bits, 0);
  const DecoderGraph exact = graph(options);
  Samples samples{scoring.blueprint};
  if (bits > 0)
    std::tie(samples.exact, samples.shortcut) = std::pair(exact.blueprint, fmt::format(" with a {}-bit cache", bits));
  for (const auto& [name, line] : choose_lines(data, sample_count(kUsualLines))) {
    std::vector<int32_t> tokens = tokenizer.first_tokens();
    std::ranges::copy(tokenizer.encode(line, io::Tokenizer::Specials::as_text), std::back_inserter(tokens));
    tokens.resize(std::min({std::ssize(tokens), kLongestSample, scoring.context}));
    const auto score = [scoring, exact, tokens](Runner& runner, const Variation& variation) {
      TokenStream stream(variation.exact ? exact : scoring, runner);
      return Output{stream.score(tokens, std::max<int64_t>(std::ssize(tokens) - kScored, 0))};
    };
    samples.cases.push_back({name, score, line});
  }
  return samples;
}

}  // namespace tachy
