// Recursive descent over Jinja's grammar. It also looks up every builtin, so that a missing one is found at once.
#include <algorithm>
#include <charconv>
#include <map>

#include "io/jinja/lexer.h"
#include "io/jinja/syntax.h"

namespace tachy::io::jinja {
namespace {

using Words = std::initializer_list<std::string_view>;

constexpr int kDeepestSyntax = 100;

bool is_one_of(std::string_view word, Words words) { return std::ranges::count(words, word) > 0; }

template <class Number>
Number read_number(const std::string& digits) {
  Number number = 0;
  if (std::from_chars(digits.data(), digits.data() + digits.size(), number).ec != std::errc()) {
    throw Error("the number {:.100} is out of range", digits);
  }
  return number;
}

// Checks the arguments' number and names, and any filter or test that one of them names.
void check_call(const Builtin& builtin, std::span<const Node> arguments) {
  Arguments given;
  for (const Node& argument : arguments) {
    if (argument.kind == Node::Kind::keyword) {
      given.keywords.emplace_back(argument.value, Value());
    } else {
      given.positional.push_back(argument.kind == Node::Kind::constant ? argument.value : Value());
    }
  }
  given = builtin.bind(std::move(given));
  const size_t at = builtin.parameters.size();
  if (at >= given.positional.size() || !given[at].is<String>()) return;
  if (builtin.name == "map") filter_named(to_utf8(given[at].text()));
  if (builtin.name.starts_with("select") || builtin.name.starts_with("reject")) test_named(to_utf8(given[at].text()));
}

class Parser {
 public:
  explicit Parser(std::string_view source) : lexer_(source) {}

  Syntax parse() && try {
    advance();
    advance();
    syntax_.root = block({});
    for (const auto& [name, line] : calls_) {
      line_ = line;
      if (!macros_.contains(name))
        throw Error("the function `{:.100}` is not supported, and no macro has that name", name);
    }
    return std::move(syntax_);
  } catch (const Error& error) {
    throw Error("line {}: {}", line_, error.what());
  }

 private:
  using Kind = Node::Kind;

  // Where a statement stands.
  struct Place {
    bool is_top_level = true;
    bool has_loop = false;  // Whether `loop` is a for's.
    bool may_break = false;
    bool is_in_macro = false;
  };

  // Counts a level of recursion.
  class Nested {
   public:
    explicit Nested(int& depth) : depth_(depth) { check(++depth); }
    ~Nested() { --depth_; }

    static void check(int depth) {
      if (depth > kDeepestSyntax) throw Error("tags and expressions nest more than {} levels deep", kDeepestSyntax);
    }

   private:
    int& depth_;
  };

  // Tokens.

  std::string advance() {
    const int line = lexer_.line();
    std::string text = std::exchange(token_, std::move(ahead_)).text;
    try {
      ahead_ = lexer_.next();
    } catch (const Error&) {
      line_ = lexer_.line();
      throw;
    }
    line_ = line;
    return text;
  }

  static bool is(const Token& token, Words words) {
    return (token.kind == Token::Kind::name || token.kind == Token::Kind::symbol) && is_one_of(token.text, words);
  }
  [[nodiscard]] bool at(Words words) const { return is(token_, words); }

  bool skip(std::string_view word) {
    if (!at({word})) return false;
    advance();
    return true;
  }

  [[nodiscard]] Error unexpected(std::string_view expected) const {
    if (token_.kind == Token::Kind::end) return Error("expected {}, but the template ends", expected);
    return Error("expected {}, but found `{:.100}`", expected, token_.text);
  }

  void expect(std::string_view word) {
    if (!skip(word)) throw unexpected(fmt::format("`{}`", word));
  }

  std::string name() {
    if (token_.kind != Token::Kind::name) throw unexpected("a name");
    return advance();
  }

  // Reads what stands between commas, and the bracket that ends it.
  void separated(std::string_view end, const auto& read_one) {
    while (!skip(end)) {
      read_one();
      if (!skip(",")) return expect(end);
    }
  }

  // Nodes.

  static void add(Node& parent, Node child) {
    parent.depth = std::max(parent.depth, child.depth + 1);
    Nested::check(parent.depth);
    parent.children.push_back(std::move(child));
  }

  [[nodiscard]] Node make(Kind kind, auto... children) const {
    Node node{.kind = kind, .line = line_};
    (add(node, std::move(children)), ...);
    return node;
  }

  [[nodiscard]] Node named(Kind kind, const std::string& name, auto... children) const {
    Node node = make(kind, std::move(children)...);
    node.name = name;
    node.value = markup(name);
    return node;
  }

  [[nodiscard]] Node constant(Value value) const { return {.line = line_, .value = std::move(value)}; }

  Node literal(const std::string& text) {
    syntax_.literals.push_back(text);
    return constant(markup(text));
  }

  [[nodiscard]] Node operation(std::string_view symbol, Node operand) const {
    Node node = make(Kind::operation, std::move(operand));
    node.operation = operator_for(symbol);
    return node;
  }

  // Statements.

  // Stops at the name of a tag in `ends`, or without any at the template's end.
  Node block(Words ends) {
    const Nested nested(depth_);
    Node node = make(Kind::block);
    while (token_.kind != Token::Kind::end) {
      if (token_.kind == Token::Kind::data) {
        if (const std::string text = advance(); !text.empty()) add(node, literal(text));
      } else if (skip("{{")) {
        add(node, expressions());
        expect("}}");
      } else {
        expect("{%");
        if (at(ends)) return node;
        add(node, statement());
        expect("%}");
      }
    }
    if (ends.size() > 0) throw unexpected(fmt::format("`{}`", *std::rbegin(ends)));
    return node;
  }

  Node body(Words ends, const Place& place) {
    skip(":");
    expect("%}");
    const Place outer = std::exchange(place_, place);
    Node node = block(ends);
    place_ = outer;
    return node;
  }

  Node capture(std::string_view end) {
    Node node = make(Kind::capture, body({end}, {false, place_.has_loop, false, place_.is_in_macro}));
    advance();
    return node;
  }

  Node statement() {
    const std::string tag = name();
    if (tag == "if") return branch();
    if (tag == "for") return loop();
    if (tag == "set") return assignment();
    if (tag == "macro") return macro();
    if (tag == "generation") return capture("endgeneration");  // It marks the text that training learns from.
    if (tag == "break" || tag == "continue") {
      if (!place_.may_break) throw Error("`{}` is only supported directly in a loop", tag);
      return make(tag == "break" ? Kind::leave : Kind::resume);
    }
    if (tag.starts_with("end") || tag == "else" || tag == "elif") throw Error("`{:.100}` matches no open tag", tag);
    throw Error("the tag `{:.100}` is not supported", tag);
  }

  Node branch() {
    Node node = make(Kind::branch);
    do {
      add(node, expressions(&Parser::disjunction));
      add(node, body({"elif", "else", "endif"}, place_));
    } while (skip("elif"));
    if (skip("else")) {
      add(node, constant(true));
      add(node, body({"endif"}, place_));
    }
    advance();
    return node;
  }

  Node loop() {
    Node node = make(Kind::loop, expressions(&Parser::target));
    expect("in");
    add(node, expressions(&Parser::disjunction));
    add(node, skip("if") ? expression() : constant(true));
    if (at({"recursive"})) throw Error("a `recursive` loop is not supported");
    add(node, body({"else", "endfor"}, {false, true, true, place_.is_in_macro}));
    add(node, skip("else") ? body({"endfor"}, {false, place_.has_loop, false, place_.is_in_macro}) : make(Kind::block));
    advance();
    return node;
  }

  Node target() {
    const Nested nested(depth_);
    if (skip("(")) {
      Node inner = expressions(&Parser::target);
      expect(")");
      return inner;
    }
    Node variable = named(Kind::variable, name());
    if (!skip(".")) return variable;
    return named(Kind::attribute, name(), std::move(variable));
  }

  Node assignment() {
    Node node = make(Kind::assign, expressions(&Parser::target));
    if (at({"|"})) throw Error("a filter on a `set` block is not supported");
    add(node, skip("=") ? expressions() : capture("endset"));
    return node;
  }

  Node macro() {
    if (!place_.is_top_level) throw Error("a macro inside a loop, a block or another macro is not supported");
    Node node = named(Kind::macro, name());
    macros_.insert(node.name);
    expect("(");
    separated(")", [&] {
      const std::string parameter = name();
      add(node, named(Kind::keyword, parameter, skip("=") ? expression() : constant(Undefined{"an argument"})));
    });
    add(node, body({"endmacro"}, {.is_top_level = false, .is_in_macro = true}));
    advance();
    return node;
  }

  // Expressions, from the loosest to the tightest.

  // One, or a tuple without brackets.
  Node expressions(Node (Parser::*read_one)() = &Parser::expression) {
    Node first = (this->*read_one)();
    if (!at({","})) return first;
    Node tuple = make(Kind::tuple, std::move(first));
    while (skip(",") && !at({")", "}}", "%}"})) add(tuple, (this->*read_one)());
    return tuple;
  }

  Node expression() {
    const Nested nested(depth_);
    Node node = disjunction();
    while (skip("if")) {
      Node condition = disjunction();
      node = make(Kind::conditional, std::move(condition), std::move(node), skip("else") ? expression() : constant({}));
    }
    return node;
  }

  Node disjunction() { return logical(Kind::any, "or", &Parser::conjunction); }
  Node conjunction() { return logical(Kind::all, "and", &Parser::negation); }

  Node logical(Kind kind, std::string_view word, Node (Parser::*operand)()) {
    Node first = (this->*operand)();
    if (!at({word})) return first;
    Node node = make(kind, std::move(first));
    while (skip(word)) add(node, (this->*operand)());
    return node;
  }

  Node negation() {
    if (!skip("not")) return comparison();
    const Nested nested(depth_);
    return make(Kind::negation, negation());
  }

  Node comparison() { return chain(Kind::comparison, {"==", "!=", "<", "<=", ">", ">=", "in", "not"}, &Parser::sum); }
  Node sum() { return chain(Kind::arithmetic, {"+", "-"}, &Parser::concatenation); }
  Node concatenation() { return chain(Kind::arithmetic, {"~"}, &Parser::term); }
  Node term() { return chain(Kind::arithmetic, {"*", "/", "//", "%"}, &Parser::factor); }
  Node factor() { return chain(Kind::arithmetic, {"**"}, &Parser::filtered); }

  // A long sum is one node, so it does not count as deep.
  Node chain(Kind kind, Words symbols, Node (Parser::*operand)()) {
    Node first = (this->*operand)();
    if (!at(symbols)) return first;
    if (at({"%"}) && first.kind == Kind::constant && first.value.is<String>()) {
      throw Error("formatting a string with % is not supported; join its parts with ~");
    }
    Node node = make(kind, std::move(first));
    while (at(symbols)) {
      std::string symbol = advance();
      if (symbol == "not") {
        expect("in");
        symbol = "not in";
      }
      add(node, operation(symbol, (this->*operand)()));
    }
    return node;
  }

  Node filtered() {
    Node node = signed_operand();
    while (at({"|", "is"}))
      node = advance() == "|" ? apply(filter_named(name()), std::move(node)) : test(std::move(node));
    return node;
  }

  Node test(Node subject) {
    const bool is_negated = skip("not");
    const Builtin& builtin = test_named(name());
    // One argument needs no brackets.
    const bool has_bare_argument = token_.kind == Token::Kind::symbol ? at({"[", "{"}) : !at({"else", "or", "and"});
    std::optional<Node> argument;
    if (has_bare_argument) argument = postfix();
    Node node = apply(builtin, std::move(subject), std::move(argument));
    if (!is_negated) return node;
    return make(Kind::negation, std::move(node));
  }

  Node apply(const Builtin& builtin, Node subject, std::optional<Node> bare_argument = {}) {
    Node node = make(Kind::builtin, std::move(subject));
    node.builtin = &builtin;
    if (bare_argument) {
      add(node, std::move(*bare_argument));
    } else if (at({"("})) {
      add_arguments(node);
    }
    check_call(builtin, std::span(node.children).subspan(1));
    return node;
  }

  void add_arguments(Node& call) {
    expect("(");
    separated(")", [&] {
      if (at({"*", "**"})) throw Error("unpacking arguments with {} is not supported", token_.text);
      if (token_.kind != Token::Kind::name || !is(ahead_, {"="})) return add(call, expression());
      const std::string keyword = advance();
      advance();
      add(call, named(Kind::keyword, keyword, expression()));
    });
  }

  // `-x` is `(x - 0) * -1`, in which the subtraction refuses anything but a number.
  Node signed_operand() {
    if (!at({"-", "+"})) return postfix();
    const Nested nested(depth_);
    const Integer sign = advance() == "-" ? -1 : 1;
    return make(Kind::arithmetic, signed_operand(), operation("-", constant(Integer{0})),
                operation("*", constant(sign)));
  }

  Node postfix() {
    Node node = primary();
    while (at({".", "["})) node = advance() == "." ? after_dot(std::move(node)) : in_brackets(std::move(node));
    if (at({"("})) throw Error("calling the result of an expression is not supported");
    return node;
  }

  Node after_dot(Node subject) {
    if (token_.kind == Token::Kind::integer) return named(Kind::subscript, "an item", std::move(subject), primary());
    const std::string member = name();
    if (!at({"("})) return named(Kind::attribute, member, std::move(subject));
    Node call = apply(method_named(member), std::move(subject));
    call.name = member;
    return call;
  }

  Node in_brackets(Node subject) {
    const auto bound = [&] { return at({":", "]"}) ? constant(None()) : expression(); };
    Node first = bound();
    if (skip("]")) {
      const bool is_named = first.kind == Kind::constant && first.value.is<String>();
      const std::string key = is_named ? to_utf8(first.value.text()) : "an item";
      return named(Kind::subscript, key, std::move(subject), std::move(first));
    }
    expect(":");
    Node node = make(Kind::slice, std::move(subject), std::move(first), bound());
    add(node, skip(":") ? bound() : constant(None()));
    expect("]");
    return node;
  }

  Node primary() {
    if (token_.kind == Token::Kind::name) return word(advance());
    if (token_.kind == Token::Kind::integer) return constant(Integer{read_number<uint64_t>(advance())});
    if (token_.kind == Token::Kind::real) return constant(Value::real(read_number<double>(advance())));
    if (token_.kind == Token::Kind::string) {
      std::string text;
      while (token_.kind == Token::Kind::string) text += advance();
      return literal(text);
    }
    if (skip("(")) {
      Node inner = at({")"}) ? make(Kind::tuple) : expressions();
      expect(")");
      return inner;
    }
    if (!at({"[", "{"})) throw unexpected("an expression");
    const bool is_list = advance() == "[";
    Node node = make(is_list ? Kind::list : Kind::dict);
    separated(is_list ? "]" : "}", [&] {
      add(node, expression());
      if (is_list) return;
      expect(":");
      add(node, expression());
    });
    return node;
  }

  Node word(const std::string& text) {
    if (is_one_of(text, {"true", "True", "false", "False"})) return constant(is_one_of(text, {"true", "True"}));
    if (is_one_of(text, {"none", "None"})) return constant(None());
    if (text == "loop" && place_.has_loop) return loop_field();
    if (place_.is_in_macro && is_one_of(text, {"caller", "kwargs", "varargs"})) {
      throw Error("`{}` in a macro is not supported", text);
    }
    syntax_.variables.insert(text);
    if (!at({"("})) return named(Kind::variable, text);
    Node call = named(Kind::call, text);
    if (find_function(text) == nullptr) calls_.emplace(text, line_);
    add_arguments(call);
    return call;
  }

  Node loop_field() {
    if (!skip(".")) throw Error("`loop` is only supported with one of its attributes, as in `loop.index`");
    const std::string field = name();
    if (!is_one_of(field,
                   {"first", "index", "index0", "last", "length", "nextitem", "previtem", "revindex", "revindex0"})) {
      throw Error("`loop.{:.100}` is not supported", field);
    }
    return named(Kind::loop_field, field);
  }

  Lexer lexer_;
  Token token_;
  Token ahead_;
  int line_ = 1;  // Of `token_`.
  int depth_ = 0;
  Place place_;
  Syntax syntax_;
  std::set<std::string> macros_;
  std::map<std::string, int> calls_;  // The names that only a macro could have, with their first line.
};

}  // namespace

Syntax parse(std::string_view source) { return Parser(source).parse(); }

}  // namespace tachy::io::jinja
