#include "tasks/chat/generation.h"

#include <algorithm>
#include <random>

namespace tachy {
namespace {

int64_t room_for(const ChatRequest& request, const Generation::Model& model, int64_t prompt) {
  std::optional<int64_t> most = request.max_tokens ? request.max_tokens : model.config.max_new_tokens;
  if (const std::optional<int64_t> total = model.config.max_length; !most && total) {
    if (prompt >= *total) {
      throw Error(
          "the prompt's {} tokens leave no room in the model's max_length of {}; set max_tokens, or remove "
          "max_length from generation_config.json",
          prompt, *total);
    }
    most = *total - prompt;
  }
  return std::min(model.source.context() - prompt, most.value_or(INT64_MAX));
}

Sampling sampling_for(const ChatRequest& request, const GenerationConfig& config) {
  const bool samples = config.samples || request.top_k || request.top_p || request.seed || request.min_p > 0;
  return {.temperature = request.temperature.value_or(samples ? config.sampling.temperature : 0),
          .top_k = request.top_k.value_or(config.sampling.top_k),
          .top_p = request.top_p.value_or(config.sampling.top_p),
          .seed = request.seed ? *request.seed : std::random_device()()};
}

LogitRules rules_for(const ChatRequest& request, const Generation::Model& model) {
  LogitRules rules = model.config.rules;
  rules.repetition_penalty = request.repetition_penalty.value_or(rules.repetition_penalty);
  rules.presence_penalty = request.presence_penalty;
  rules.frequency_penalty = request.frequency_penalty;
  for (const auto& [token, bias] : request.logit_bias) {
    if (token < 0 || token >= model.source.vocabulary()) {
      throw Error("logit_bias has the token {}; expected 0 to {}", token, model.source.vocabulary() - 1);
    }
    rules.biases[{token}] += bias;
  }
  return rules;
}

Steering steering_for(const ChatRequest& request, const Generation::Model& model, bool opens_thought) {
  Steering steering{.sampling = sampling_for(request, model.config),
                    .min_p = request.min_p.value_or(model.config.min_p),
                    .rules = rules_for(request, model),
                    .ends = model.config.end_tokens};
  for (const std::string_view end : model.format.turn_ends) {
    if (const std::optional<int32_t> token = model.tokenizer.added_token(end)) steering.ends.push_back(*token);
  }
  if (auto allowed = grammar::reply_grammar(request, model.format, opens_thought)) {
    if (!model.vocabulary)
      model.vocabulary.emplace(model.tokenizer, model.source.vocabulary(), model.format, steering.ends);
    steering.constraint.emplace(*std::move(allowed), *model.vocabulary);
  }
  return steering;
}

}  // namespace

Generation::Generation(const Model& model, const ChatRequest& request, std::vector<int32_t> prompt, bool opens_thought)
    : model_(model),
      sequence_{.prompt_size = std::ssize(prompt)},
      room_(room_for(request, model, sequence_.prompt_size)),
      steering_(steering_for(request, model, opens_thought)),
      stops_(request.stop),
      reader_(model.tokenizer, model.format,
              {.stops = stops_,
               .has_tools = !request.tools.empty(),
               .is_in_thought = opens_thought,
               .starts_of_calls = grammar::starts_of_calls(request, model.format)}),
      reply_{.prompt_tokens = sequence_.prompt_size} {
  sequence_.tokens = std::move(prompt);
}

std::optional<Reply> Generation::resume(const Chat::Listener& listener) {
  TokenSource& source = model_.source;
  const auto start = source.start(sequence_.tokens, steering_.sampling, [&] { return listener({}); });
  if (!start) return std::nullopt;
  if (reply_.reply_tokens == 0) reply_.reused_tokens = start->reused;
  for (int32_t drawn = start->token;; drawn = source.next()) {
    if (const std::optional<Reply::End> end = append(steering_.steer(drawn, sequence_, source))) {
      Reply reply = finish(*end);
      listener(reader_.take());
      return reply;
    }
    if (!listener(reader_.take())) return std::nullopt;
  }
}

std::optional<Reply::End> Generation::append(int32_t token) {
  using enum Reply::End;
  sequence_.tokens.push_back(token);
  ++reply_.reply_tokens;
  if (std::ranges::count(steering_.ends, token) > 0) return stop;
  reader_.read(token);
  if (reader_.is_in_thought()) ++reply_.reasoning_tokens;
  auto& constraint = steering_.constraint;
  if (reader_.has_stopped() || (constraint && constraint->must_end())) return stop;
  // The model's own stop strings must not cut short what the request demands.
  if (has_completed_stop_string() && (!constraint || constraint->may_end())) return stop;
  return reply_.reply_tokens == room_ ? std::optional(length) : std::nullopt;
}

// As in transformers, such a string may start in the prompt or be a special token, and the reply keeps its last token.
bool Generation::has_completed_stop_string() const {
  return std::ranges::any_of(model_.config.stop_strings, [&](const std::string& stop) {
    auto token = sequence_.tokens.rbegin();
    const std::string last = model_.tokenizer.bytes_of(*token++);
    std::string before;
    while (before.size() < stop.size() && token != sequence_.tokens.rend()) {
      before.insert(0, model_.tokenizer.bytes_of(*token++));
    }
    return (before + last).find(stop, before.size() - std::min(before.size(), stop.size() - 1)) != std::string::npos;
  });
}

Reply Generation::finish(Reply::End end) {
  Reply reply = reply_;
  reader_.finish(reply);
  reply.end = end == Reply::End::stop && !reply.tool_calls.empty() ? Reply::End::tool_calls : end;
  return reply;
}

}  // namespace tachy
