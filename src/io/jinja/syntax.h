// A template's syntax tree.
#pragma once

#include <set>
#include <string>
#include <string_view>
#include <vector>

#include "io/jinja/builtins.h"
#include "io/jinja/operators.h"

namespace tachy::io::jinja {

struct Node {
  // Each comment lists the children.
  enum class Kind : uint8_t {
    // Expressions.
    constant,
    variable,
    list,         // Items.
    tuple,        // Items.
    dict,         // Keys and values in turn.
    attribute,    // Subject.
    subscript,    // Subject, key.
    slice,        // Subject, start, stop, step.
    loop_field,   // None. It is `loop.NAME`.
    negation,     // Operand.
    all,          // The operands of `and`.
    any,          // The operands of `or`.
    arithmetic,   // A first operand, and operations.
    comparison,   // Likewise.
    operation,    // The right operand.
    conditional,  // Condition, value, other value.
    call,         // Arguments.
    builtin,      // Subject, arguments. Only a method has a name.
    keyword,      // Value. It is an argument with a name, or a macro's parameter.
    capture,      // A block, whose output is the value.
    // Statements. An expression in their place is printed.
    block,   // Statements.
    branch,  // Conditions and blocks in turn.
    loop,    // Target, items, condition, body, the block for no items.
    assign,  // Target, value. A target is a variable, an attribute or a tuple of targets.
    macro,   // Parameters, body.
    leave,   // None. It is `break`.
    resume,  // None. It is `continue`.
  };

  Kind kind = Kind::constant;
  int line = 0;
  int depth = 1;
  std::string name;
  Value value;  // A constant's. Attributes and keywords have their name as a value too.
  Operator operation = nullptr;
  const Builtin* builtin = nullptr;
  std::vector<Node> children;
};

struct Syntax {
  Node root;
  std::vector<std::string> literals;  // The data and the strings.
  std::set<std::string, std::less<>> variables;
};

// Throws "line N: ..." for what is malformed, or not supported.
Syntax parse(std::string_view source);

}  // namespace tachy::io::jinja
