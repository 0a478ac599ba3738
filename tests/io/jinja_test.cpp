// tools/oracle/jinja_cases.py remakes the texts that Jinja2 gives.
#include <fmt/chrono.h>

#include <map>

#include "io/jinja/template.h"
#include "io/json.h"
#include "support/files.h"

namespace tachy::io::jinja {
namespace {

using test::FailsWith;

std::string rendered(const std::string& source, const Variables& variables = {}, const Limits& limits = {}) {
  return to_utf8(Template(source, "t").render(variables, limits));
}

std::string repeat(std::string_view text, int count) {
  std::string all;
  while (count-- > 0) all += text;
  return all;
}

TEST(Jinja, GivesJinja2sTextOrFailsWhereItDoes) {
  const Json file = Json::read(test::repository() / "tests/fixtures/chat/jinja.json");
  Variables variables;
  for (const auto& [name, value] : file["variables"].members()) variables[name] = Value::from_json(value);
  ASSERT_GT(file["texts"].members().size(), 80);
  for (const auto& [source, text] : file["texts"].members()) {
    if (text.is_null()) {
      EXPECT_THROW(rendered(source, variables), Error) << source;
    } else {
      EXPECT_NO_THROW(EXPECT_EQ(rendered(source, variables), text.string())) << source;
    }
  }
}

TEST(Jinja, KnowsTheDate) {
  const auto today = [] { return fmt::format("{:%d %b %Y}", fmt::localtime(std::time(nullptr))); };
  const std::string before = today();
  const std::string written = rendered("{{ strftime_now('%d %b %Y') }}");
  EXPECT_THAT(written, testing::AnyOf(before, today()));
}

TEST(Jinja, NamesWhatIsNotSupportedBeforeItRuns) {
  for (const auto& [source, name] :
       std::map<std::string, std::string>{{"{% include 'a' %}", "the tag `include`"},
                                          {"{% call m() %}{% endcall %}", "the tag `call`"},
                                          {"{{ 1 | round }}", "the filter `round`"},
                                          {"{{ [] | map('urlize') }}", "the filter `urlize`"},
                                          {"{{ [] | selectattr('a', 'escaped') }}", "the test `escaped`"},
                                          {"{{ a is lower }}", "the test `lower`"},
                                          {"{{ a.append(1) }}", "the method `append`"},
                                          {"{{ cycler(1) }}", "the function `cycler`"},
                                          {"{{ 1 | int(base=2) }}", "the argument `base` of `int`"},
                                          {"{{ a.startswith('a', 1) }}", "`startswith` has 2 arguments"},
                                          {"{{ '%s' % a }}", "formatting a string with %"},
                                          {"{{ range(*a) }}", "unpacking arguments"},
                                          {"{% for a in b recursive %}{% endfor %}", "a `recursive` loop"},
                                          {"{% for a in b %}{{ loop.cycle(1) }}{% endfor %}", "`loop.cycle`"},
                                          {"{% macro m() %}{{ kwargs }}{% endmacro %}", "`kwargs` in a macro"}}) {
    EXPECT_THAT([&] { Template("\n{% if false %}\n" + source + "\n{% endif %}", "t"); },
                FailsWith("t, line 3: " + name));
  }
}

TEST(Jinja, FailsRatherThanDiffer) {
  EXPECT_THAT([] { rendered("{{ '<' + 'a' | safe }}"); }, FailsWith("escapes HTML"));
  EXPECT_THAT([] { rendered("{% set a = [1] | select %}{{ a | first }}{{ a | list }}"); }, FailsWith("iterator twice"));
  EXPECT_THAT([] { rendered("{{ ('a' | safe).strip() }}"); }, FailsWith("methods of a `safe` string"));
  EXPECT_THAT([] { rendered("{{ range(3) }}"); }, FailsWith("but found a range"));
  EXPECT_THAT([] { rendered("{{ 10 ** 40 }}"); }, FailsWith("more than 100 bits"));
  EXPECT_THAT([] { rendered("a\n{{ 1 +\n who.name }}"); }, FailsWith("t, line 3: who is undefined"));
}

TEST(Jinja, BoundsTimeAndMemory) {
  const auto running = [](const std::string& source) {
    return [source] { rendered(source, {}, {.steps = 1'000'000, .bytes = 8 << 20}); };
  };
  const auto growing = [](const std::string& first, const std::string& next) {
    return "{% set n = namespace(a=" + first + ") %}{% for i in range(100) %}{% set n.a = " + next + " %}{% endfor %}";
  };
  const std::string doubled = growing("[]", "[n.a, n.a]");  // It is small, since its halves are one list.
  for (const std::string& source :
       {repeat("{% for a in range(1000) %}", 4) + repeat("{% endfor %}", 4), doubled + "{{ n.a == n.a }}",
        std::string("{{ 'a' * 9999 + 'b' in 'a' * 99999 }}"), std::string("{{ 1 ** (10 ** 20) }}"),
        std::string("{% macro m(n) %}{{ m(n - 1) ~ m(n - 1) if n }}{% endmacro %}{{ m(50) }}")}) {
    EXPECT_THAT(running(source), FailsWith("more than 1000000 steps")) << source;
  }
  for (const std::string& source :
       {growing("'a'", "n.a ~ n.a"), growing("[1]", "n.a + n.a"), doubled + "{{ n.a | tojson(indent=9) }}",
        std::string("{{ 'a' * 1000 * 10 ** 20 }}")}) {
    EXPECT_THAT(running(source), FailsWith("more than 8 MiB")) << source;
  }
}

TEST(Jinja, BoundsNesting) {
  EXPECT_THAT([] { rendered("{% macro m() %}{{ m() }}{% endmacro %}{{ m() }}"); }, FailsWith("macros recurse"));
  EXPECT_THAT([] { rendered("{% set n = namespace() %}{% for i in range(999) %}{% set n.a = [n.a] %}{% endfor %}"); },
              FailsWith("nest more than 128 levels"));
  for (const char* part : {"(", "[", "-", "not ", "a.", "a[", "d | ", "a if a else ", "a }}{% if a %}{{ "}) {
    EXPECT_THAT([&] { rendered("{{ " + repeat(part, 10'000) + "a }}"); }, FailsWith("nest more than 100 levels"))
        << part;
  }
  EXPECT_EQ(rendered("{{ " + repeat("1 + ", 10'000) + "1 }}"), "10001");
  EXPECT_THAT([] { rendered("{{ " + repeat("a", 201)); }, FailsWith("a name has more than 200"));
  EXPECT_THAT([] { rendered(std::string(2 << 20, 'a')); }, FailsWith("expected at most 1048576"));
}

}  // namespace
}  // namespace tachy::io::jinja
