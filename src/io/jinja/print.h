// Values as text, spelt as Python spells them.
#pragma once

#include <optional>

#include "io/jinja/value.h"

namespace tachy::io::jinja {

// As `str`. Throws for what Python would print with its address or its class, such as an iterator.
void print(Text& out, const Value& value);
Text printed(const Value& value);

struct JsonStyle {
  bool is_ascii = false;
  bool sorts_keys = false;
  std::optional<Text> indent;
  Text comma = U", ";
  Text colon = U": ";
};

// As `json.dumps`.
Text to_json(const Value& value, const JsonStyle& style);

}  // namespace tachy::io::jinja
