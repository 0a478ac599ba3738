// A JSON Schema. If it is accepted, random walks through its grammar meet no dead end, and spell JSON.
#include <nlohmann/json.hpp>
#include <random>

#include "fuzz/fuzz.h"
#include "tasks/chat/grammar/values.h"

namespace tachy::fuzz {
namespace {

using namespace grammar;

void walk(const io::Json& schema, Notation::Kind kind, std::mt19937& random) {
  constexpr size_t kLongest = 100;
  Terms terms;
  Notation notation(terms, kind);
  std::string text;
  for (Term term = values_of(schema, kAnyType, notation); text.size() < kLongest;) {
    if (terms.matches_empty(term)) return require(kind != Notation::Kind::json || nlohmann::json::accept(text));
    std::vector<Symbol> allowed;
    for (size_t symbol = 0; symbol < kSymbols; ++symbol) {
      if (terms.after(term, symbol) != kNothing) allowed.push_back(symbol);
    }
    require(!allowed.empty());
    const Symbol close = kind == Notation::Kind::json ? u'"' : kQuote;
    const bool closes = random() % 4 == 0 && terms.after(term, close) != kNothing;
    const Symbol symbol = closes ? close : allowed[random() % allowed.size()];
    text += static_cast<char>(symbol);
    term = terms.after(term, symbol);
  }
}

}  // namespace

void read(std::string_view input) {
  const io::Json schema = io::Json::parse(input, "the schema");
  std::mt19937 random(input.size());
  for (const auto kind : {Notation::Kind::json, Notation::Kind::gemma}) walk(schema, kind, random);
}

}  // namespace tachy::fuzz
