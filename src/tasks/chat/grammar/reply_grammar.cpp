#include "tasks/chat/grammar/reply_grammar.h"

#include <algorithm>

#include "tasks/chat/grammar/values.h"

namespace tachy::grammar {
namespace {

using io::Json;

bool is_strict(const Json& function) { return function.find("strict") && function["strict"].boolean(); }

// The tools that the reply may call.
std::vector<Json> callable_functions(const ChatRequest& request) {
  std::vector<Json> functions;
  for (size_t i = 0; i < request.tools.size(); ++i) {
    const Json function = Json::parse(request.tools[i], fmt::format("tools[{}]", i))["function"];
    if (!request.required_tool || function["name"].string() == *request.required_tool) functions.push_back(function);
  }
  if (functions.empty() && request.required_tool) {
    throw Error("tool_choice names '{:.100}', which is not among the tools", *request.required_tool);
  }
  if (functions.empty() && request.requires_call) throw Error("tool_choice requires a call, and there are no tools");
  return functions;
}

std::string start_of_call(const ChatFormat& format, const std::string& name) {
  return fmt::format("{}{}{}", format.spelling.before_name, name, format.spelling.before_arguments);
}

class ReplyWriter {
 public:
  ReplyWriter(const ChatRequest& request, const ChatFormat& format, Terms& terms)
      : request_(request),
        format_(format),
        terms_(terms),
        must_call_(request.requires_call || request.required_tool),
        line_breaks_(terms.repeat(terms.symbol('\n'), {0, 2})),
        plain_(terms.either({terms.range(0, 255), terms.range(kCloseCall, kOtherControl)})) {}

  Term reply(const std::vector<Json>& functions, bool opens_thought) {
    const Term in_thought = terms_.either({plain_, terms_.symbol(kOpenThought), terms_.symbol(kOpenCall)});
    const Term rest_of_thought =
        terms_.sequence({terms_.repeat(in_thought), terms_.symbol(kCloseThought), line_breaks_});
    const Term thought = terms_.sequence({terms_.symbol(kOpenThought), rest_of_thought});
    const Term call = any_call(functions);
    const bool has_no_text = must_call_ || request_.schema;
    const Term body = has_no_text ? calls_or_json(call) : calls_or_text(call, thought);
    // A model that wants to talk must not escape from the mask into a thought that nobody has asked for.
    const Term reasoning = has_no_text && !request_.thinking ? kEmpty : terms_.optional(thought);
    return terms_.sequence({opens_thought ? rest_of_thought : reasoning, body, terms_.symbol(kEnd)});
  }

 private:
  [[nodiscard]] bool has_brackets() const { return !format_.call.open.empty(); }
  [[nodiscard]] bool may_call_again() const {
    return has_brackets() && request_.parallel_tool_calls && !request_.required_tool;
  }

  Term calls_or_json(Term call) {
    const Term more = may_call_again() ? terms_.repeat(terms_.sequence({line_breaks_, call})) : kEmpty;
    Notation json(terms_, Notation::Kind::json);
    Term content = request_.schema ? values_of(Json::parse(*request_.schema, "the schema"), kAnyType, json) : kNothing;
    std::vector<Term> taken;
    for (const std::string& start : starts_of_calls(request_, format_)) taken.push_back(terms_.literal(start));
    content = terms_.without(content, terms_.sequence({terms_.either(taken), terms_.repeat(plain_)}));
    return terms_.either({terms_.sequence({call, more}), must_call_ ? kNothing : content});
  }

  Term calls_or_text(Term call, Term thought) {
    const Term text = terms_.repeat(terms_.either({plain_, thought, terms_.symbol(kCloseThought)}));
    if (!has_brackets()) {  // A reply that starts with a brace is read as a call.
      const Term blank = terms_.either({terms_.range(0, ' '), terms_.symbol(kOtherControl)});
      return terms_.either(
          {call, terms_.without(text, terms_.sequence({terms_.repeat(blank), terms_.symbol('{'), text}))});
    }
    return terms_.sequence(
        {text, may_call_again() ? terms_.repeat(terms_.sequence({call, text})) : terms_.optional(call)});
  }

  Term any_call(const std::vector<Json>& functions) {
    if (functions.empty()) return kNothing;
    Notation notation(terms_, format_.spelling.notation);
    const Term any_object = values_of(Json::parse("true", ""), kObject, notation);
    std::vector<Term> calls;
    calls.reserve(functions.size());
    for (const Json& function : functions) {
      calls.push_back(call(function["name"].string(), arguments(function, notation).value_or(any_object)));
    }
    return terms_.either(calls);
  }

  // A call that the model is made to write follows its schema too, if that can be enforced.
  std::optional<Term> arguments(const Json& function, Notation& notation) {
    if (!is_strict(function) && (!must_call_ || has_given_up_)) return std::nullopt;
    const std::optional<Json> schema = function.find_set("parameters");
    try {
      return schema ? values_of(*schema, kObject, notation) : notation.enclose('{', kEmpty, '}');
    } catch (const Error&) {
      if (is_strict(function)) throw;
      if (terms_.is_spent()) {  // Only once, so that the work stays bounded.
        has_given_up_ = true;
        terms_.renew();
      }
      return std::nullopt;
    }
  }

  Term call(const std::string& name, Term arguments) {
    // Llama may open a call with <|python_tag|>.
    return terms_.sequence({has_brackets() ? terms_.symbol(kOpenCall) : terms_.optional(terms_.symbol(kOtherControl)),
                            terms_.literal(start_of_call(format_, name)), arguments,
                            terms_.literal(format_.spelling.after_arguments),
                            has_brackets() ? terms_.symbol(kCloseCall) : kEmpty});
  }

  const ChatRequest& request_;
  const ChatFormat& format_;
  Terms& terms_;
  bool must_call_;
  bool has_given_up_ = false;  // On the schemas of tools that are not strict.
  Term line_breaks_;
  Term plain_;  // A symbol that opens nothing and ends nothing.
};

}  // namespace

std::vector<std::string> starts_of_calls(const ChatRequest& request, const ChatFormat& format) {
  std::vector<std::string> starts;
  if (!request.schema || !format.call.open.empty()) return starts;
  for (const Json& function : callable_functions(request)) {
    starts.push_back(start_of_call(format, function["name"].string()));
  }
  return starts;
}

std::optional<ReplyGrammar> reply_grammar(const ChatRequest& request, const ChatFormat& format, bool opens_thought) {
  const std::vector<Json> functions = callable_functions(request);
  const bool limits_calls = request.requires_call || request.required_tool ||
                            (!request.parallel_tool_calls && !functions.empty() && !format.call.open.empty());
  if (!request.schema && !limits_calls && std::ranges::none_of(functions, is_strict)) return std::nullopt;
  ReplyGrammar grammar;
  grammar.start = ReplyWriter(request, format, grammar.terms).reply(functions, opens_thought);
  return grammar;
}

}  // namespace tachy::grammar
