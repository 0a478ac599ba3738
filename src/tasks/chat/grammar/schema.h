// A JSON Schema, with its keywords checked and its references resolved.
#pragma once

#include <deque>
#include <map>
#include <optional>
#include <string>
#include <vector>

#include "io/json.h"
#include "tasks/chat/grammar/numbers.h"

namespace tachy::grammar {

// A set of them is their sum.
enum Type : uint8_t {
  kNull = 1,
  kBoolean = 2,
  kInteger = 4,
  kFraction = 8,
  kString = 16,
  kArray = 32,
  kObject = 64,
  kAnyType = 127
};

// A null pointer to one stands for any value.
struct Schema {
  io::Json source;
  uint8_t types = kAnyType;
  std::vector<const Schema*> all_of;
  // `anyOf`, `oneOf`, `enum` and `const` each become a member of `all_of` that has only one of these.
  std::vector<const Schema*> choices;
  bool is_one_of = false;
  std::vector<io::Json> constants;

  NumberRules number;

  Count length;
  std::optional<io::Json> pattern;
  std::optional<io::Json> format;

  Count size;
  std::vector<const Schema*> first_items;
  const Schema* other_items = nullptr;

  std::optional<std::vector<std::string>> listed;  // The names of `properties`, in their order.
  std::map<std::string, const Schema*> properties;
  std::vector<std::string> required;
  const Schema* other_properties = nullptr;
  const Schema* names = nullptr;
};

// The first is the root, and the others are what it refers to. Throws, naming it, for a keyword that cannot be
// enforced. As the standard says, an unknown keyword is only an annotation.
std::deque<Schema> read_schema(const io::Json& root);

}  // namespace tachy::grammar
