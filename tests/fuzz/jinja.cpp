// Any text as a chat template. It is refused, or gives UTF-8 within its limits, in which a user's text is never markup.
#include <algorithm>

#include "fuzz/fuzz.h"
#include "io/jinja/template.h"
#include "io/json.h"

namespace tachy::fuzz {
namespace {

namespace jinja = io::jinja;

// The robot stands for the user's text.
constexpr auto kVariables = R"({
  "messages": [{"role": "user", "content": " a🤖\nß,b "},
               {"role": "assistant", "content": "", "tool_calls": [{"function": {"name": "🤖", "arguments": {"🤖": 1.5}}}]}],
  "tools": [{"function": {"name": "f", "parameters": {"items": [null, true, -3, 18446744073709551615]}}}]})";

}  // namespace

void read(std::string_view input) {
  static const jinja::Variables variables = [] {
    jinja::Variables all;
    for (const auto& [name, value] : io::Json::parse(kVariables, "").members())
      all[name] = jinja::Value::from_json(value);
    return all;
  }();
  const jinja::Template source(input, "the input");
  const jinja::Text text = source.render(variables, {.steps = 100'000, .bytes = 1 << 20});
  require(text.size() * sizeof(char32_t) <= 1 << 20 && io::is_utf8(jinja::to_utf8(text)));
  const auto has_robot = [](const std::string& literal) { return literal.find("🤖") != std::string::npos; };
  require(std::ranges::any_of(source.literals(), has_robot) || text.find(U'🤖' | jinja::kMarkup) == jinja::kNowhere);
}

}  // namespace tachy::fuzz
