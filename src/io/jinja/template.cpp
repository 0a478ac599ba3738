#include "io/jinja/template.h"

#include <algorithm>
#include <list>

#include "io/jinja/print.h"
#include "io/jinja/syntax.h"

namespace tachy::io::jinja {
namespace {

constexpr size_t kLongestSource = 1 << 20;
constexpr int kDeepestRecursion = 1000;  // Of nodes, through all macros.

// As in Jinja, a loop's condition meets an item only once the body gets there, or looks ahead to it.
struct Loop {
  const Node& node;
  Elements candidates;
  size_t tested = 0;
  Items items;  // Those that passed.
  size_t index = 0;
};

// A macro's call, a captured block and each turn of a loop have their own. What they assign does not outlive them.
struct Scope {
  Scope* outer = nullptr;
  Loop* loop = nullptr;
  std::vector<std::pair<std::string_view, Value>, Metered<std::pair<std::string_view, Value>>> variables;

  Value* find(std::string_view name) {
    Budget::scan(variables.size() * (4 + name.size()) / 8);
    const auto found = std::ranges::find_if(variables, [&](const auto& variable) { return variable.first == name; });
    return found == variables.end() ? nullptr : &found->second;
  }

  void set(std::string_view name, Value value) {
    if (Value* variable = find(name)) {
      *variable = std::move(value);
    } else {
      variables.emplace_back(name, std::move(value));
    }
  }
};

class Interpreter {
 public:
  explicit Interpreter(const Variables& globals) : globals_(globals) {}

  Text render(const Node& root) try {
    Text out;
    execute(root, top_, out);
    return out;
  } catch (const Error& error) {
    throw Error("line {}: {}", line_, error.what());
  }

 private:
  using Kind = Node::Kind;
  enum class Flow : uint8_t { onward, leave, resume };

  // Counts a node while it runs. After an error, the line stays the innermost node's.
  auto visit(const Node& node, const auto& run) {
    const int outer_line = std::exchange(line_, node.line);
    Budget::spend(1);
    if (++depth_ > kDeepestRecursion) throw Error("macros recurse more than {} nodes deep", kDeepestRecursion);
    auto result = run();
    --depth_;
    line_ = outer_line;
    return result;
  }

  Flow execute(const Node& node, Scope& scope, Text& out) {
    return visit(node, [&] { return run_statement(node, scope, out); });
  }
  Value evaluate(const Node& node, Scope& scope) {
    return visit(node, [&] { return run_expression(node, scope); });
  }

  Flow run_statement(const Node& node, Scope& scope, Text& out) {
    const std::vector<Node>& children = node.children;
    switch (node.kind) {
      case Kind::block:
        for (const Node& child : children) {
          if (const Flow flow = execute(child, scope, out); flow != Flow::onward) return flow;
        }
        break;
      case Kind::branch:
        for (size_t at = 0; at < children.size(); at += 2) {
          if (evaluate(children[at], scope).is_true()) return run_statement(children[at + 1], scope, out);
        }
        break;
      case Kind::loop: run_loop(node, scope, out); break;
      case Kind::assign: assign(children[0], evaluate(children[1], scope), scope); break;
      case Kind::macro: scope.set(node.name, Function{.macro = &node}); break;
      case Kind::leave: return Flow::leave;
      case Kind::resume: return Flow::resume;
      default: print(out, run_expression(node, scope));
    }
    return Flow::onward;
  }

  void assign(const Node& target, const Value& value, Scope& scope) {
    if (target.kind == Kind::variable) return scope.set(target.name, value);
    if (target.kind == Kind::attribute) {
      const Value space = evaluate(target.children[0], scope);
      if (!space.is<Namespace>()) throw space.unexpected("a namespace to assign to");
      return set_member(*space.as<Namespace>()->members, target.value, value);
    }
    const Elements parts = value.elements();
    if (parts.items().size() != target.children.size()) {
      throw Error("expected {} values to unpack, but found {}", target.children.size(), parts.items().size());
    }
    for (size_t at = 0; at < target.children.size(); ++at) assign(target.children[at], parts.items()[at], scope);
  }

  // Whether the loop has an item at `index`. `scope` is the one around the loop.
  bool reaches(Loop& loop, size_t index, Scope& scope) {
    const Node& condition = loop.node.children[2];
    while (loop.items.size() <= index && loop.tested < loop.candidates.items().size()) {
      const Value& item = loop.candidates.items()[loop.tested++];
      Scope inner{&scope};
      if (condition.kind != Kind::constant) assign(loop.node.children[0], item, inner);
      if (evaluate(condition, inner).is_true()) loop.items.push_back(item);
    }
    return index < loop.items.size();
  }

  void run_loop(const Node& node, Scope& scope, Text& out) {
    Loop loop{node, evaluate(node.children[1], scope).elements()};
    bool has_finished_a_turn = false;  // Jinja runs the `else` unless a turn has reached its end.
    for (Scope turn{&scope, &loop}; reaches(loop, loop.index, scope); ++loop.index) {
      turn.variables.clear();
      assign(node.children[0], loop.items[loop.index], turn);
      const Flow flow = execute(node.children[3], turn, out);
      if (flow == Flow::leave) break;
      has_finished_a_turn |= flow == Flow::onward;
    }
    if (Scope inner{&scope}; !has_finished_a_turn) execute(node.children[4], inner, out);
  }

  Value loop_field(std::string_view name, Scope& scope) {
    Scope* turn = &scope;
    while (turn->loop == nullptr) turn = turn->outer;
    Loop& loop = *turn->loop;
    const size_t index = loop.index;
    if (name == "index0") return Integer{index};
    if (name == "index") return Integer{index + 1};
    if (name == "first") return index == 0;
    if (name == "previtem") return index > 0 ? loop.items[index - 1] : Undefined{"loop.previtem"};
    const bool has_next = reaches(loop, index + 1, *turn->outer);
    if (name == "last") return !has_next;
    if (name == "nextitem") return has_next ? loop.items[index + 1] : Undefined{"loop.nextitem"};
    reaches(loop, SIZE_MAX, *turn->outer);
    return Integer{loop.items.size() - (name == "length" ? 0 : name == "revindex" ? index : index + 1)};
  }

  Value run_expression(const Node& node, Scope& scope) {
    const auto child = [&](size_t at) { return evaluate(node.children[at], scope); };
    switch (node.kind) {
      case Kind::constant: return node.value;
      case Kind::variable: return look_up(node.name, scope);
      case Kind::attribute: return attribute(child(0), node.value, node.name);
      case Kind::loop_field: return loop_field(node.name, scope);
      case Kind::negation: return !child(0).is_true();
      case Kind::conditional: return child(child(0).is_true() ? 1 : 2);
      case Kind::all:
      case Kind::any: return logical(node, scope);
      case Kind::arithmetic:
      case Kind::comparison: return chain(node, scope);
      case Kind::capture: return capture(node.children[0], Scope{&scope});
      case Kind::subscript: {
        const Value subject = child(0);
        return subscript(subject, child(1), node.name);
      }
      case Kind::builtin: {
        const Value subject = child(0);
        if (!node.name.empty() && subject.is<String>() && subject.as<String>()->is_safe) {
          throw Error("the methods of a `safe` string are not supported");
        }
        return (*node.builtin)(subject, arguments(std::span(node.children).subspan(1), scope));
      }
      default: return combine(node, arguments(node.children, scope), scope);
    }
  }

  // The expressions that need all their children.
  Value combine(const Node& node, Arguments parts, Scope& scope) {
    if (node.kind == Kind::call) return call(look_up(node.name, scope), std::move(parts));
    if (node.kind == Kind::slice) return slice(parts[0], parts[1], parts[2], parts[3]);
    if (node.kind == Kind::list) return Value::list(std::move(parts.positional));
    if (node.kind == Kind::tuple) return Value::list(std::move(parts.positional), Sequence::Kind::tuple);
    Members members;
    for (size_t at = 0; at < parts.positional.size(); at += 2) set_member(members, parts[at], parts[at + 1]);
    return Value::dict(std::move(members));
  }

  Value look_up(std::string_view name, Scope& scope) {
    for (Scope* each = &scope; each != nullptr; each = each->outer) {
      if (const Value* value = each->find(name)) return *value;
    }
    if (const auto global = globals_.find(name); global != globals_.end()) return global->second;
    if (const Builtin* function = find_function(name)) return Function{.builtin = function};
    return Undefined{name};
  }

  Value logical(const Node& node, Scope& scope) {
    Value value;
    for (const Node& operand : node.children) {
      value = evaluate(operand, scope);
      if (value.is_true() == (node.kind == Kind::any)) break;
    }
    return value;
  }

  Value chain(const Node& node, Scope& scope) {
    Value left = evaluate(node.children[0], scope);
    for (const Node& step : std::span(node.children).subspan(1)) {
      Value right = evaluate(step.children[0], scope);
      Value result = step.operation(left, right);
      if (node.kind == Kind::comparison && !result.is_true()) return false;
      left = std::move(node.kind == Kind::comparison ? right : result);
    }
    return node.kind == Kind::comparison ? Value(true) : left;
  }

  Arguments arguments(std::span<const Node> nodes, Scope& scope) {
    Arguments given;
    for (const Node& node : nodes) {
      if (node.kind == Kind::keyword) {
        set_member(given.keywords, node.value, evaluate(node.children[0], scope));
      } else {
        given.positional.push_back(evaluate(node, scope));
      }
    }
    return given;
  }

  Value call(const Value& callee, Arguments given) {
    const auto* function = callee.as<Function>();
    if (function != nullptr && function->macro != nullptr) return call_macro(*function->macro, given);
    if (function == nullptr || function->builtin == nullptr) throw callee.unexpected("a macro");
    Value result = (*function->builtin)(Value(), std::move(given));
    if (function->builtin->name != "namespace") return result;
    return Namespace{&namespaces_.emplace_back(result.members())};
  }

  Value call_macro(const Node& macro, const Arguments& given) {
    const std::span parameters = std::span(macro.children).first(macro.children.size() - 1);
    Scope scope{&top_};
    size_t used = 0;
    for (size_t at = 0; at < parameters.size(); ++at) {
      const Value* value =
          at < given.positional.size() ? &given[at] : find_member(given.keywords, parameters[at].value);
      used += value != nullptr ? 1 : 0;
      scope.set(parameters[at].name, value != nullptr ? *value : evaluate(parameters[at].children[0], scope));
    }
    if (used < given.positional.size() + given.keywords.size()) {
      throw Error("the macro `{:.100}` has no parameter for one of its arguments", macro.name);
    }
    return capture(macro.children.back(), std::move(scope));
  }

  Value capture(const Node& block, Scope scope) {
    Text text;
    execute(block, scope, text);
    return text;
  }

  const Variables& globals_;
  std::list<Members, Metered<Members>> namespaces_;
  Scope top_;
  int depth_ = 0;
  int line_ = 1;
};

}  // namespace

Template::Template(std::string_view source, std::string name) : name_(std::move(name)) {
  if (source.size() > kLongestSource) {
    throw Error("{} has {} bytes; expected at most {}", name_, source.size(), kLongestSource);
  }
  try {
    syntax_ = std::make_shared<Syntax>(parse(source));
  } catch (const Error& error) {
    throw Error("{}, {}", name_, error.what());
  }
}

Text Template::render(const Variables& variables, const Limits& limits) const try {
  const Budget budget(limits);
  return Interpreter(variables).render(syntax_->root);
} catch (const Error& error) {
  throw Error("{}, {}", name_, error.what());
}

const std::vector<std::string>& Template::literals() const { return syntax_->literals; }

bool Template::mentions(std::string_view variable) const { return syntax_->variables.contains(variable); }

}  // namespace tachy::io::jinja
