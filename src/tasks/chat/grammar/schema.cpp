#include "tasks/chat/grammar/schema.h"

#include <algorithm>
#include <array>
#include <boost/algorithm/string/replace.hpp>
#include <charconv>
#include <ranges>

namespace tachy::grammar {
namespace {

using io::Json;

constexpr size_t kMostSchemas = 20'000;

constexpr auto kUnenforced =
    std::to_array<std::string_view>({"$dynamicRef", "$recursiveRef", "contains", "dependencies", "dependentRequired",
                                     "dependentSchemas", "if", "maxProperties", "minProperties", "not",
                                     "patternProperties", "unevaluatedItems", "unevaluatedProperties", "uniqueItems"});

uint8_t read_types(const Json& value) {
  constexpr std::array<uint8_t, 7> kTypes{kNull, kBoolean, kInteger, kInteger | kFraction, kString, kArray, kObject};
  uint8_t types = 0;
  for (const Json& name : value.is_list() ? value.items() : std::vector{value}) {
    types |= kTypes.at(name.choice({"null", "boolean", "integer", "number", "string", "array", "object"}));
  }
  return types;
}

uint8_t types_of(const Json& constant) {
  if (constant.is_string()) return kString;
  if (constant.is_list() || constant.is_object()) return constant.is_list() ? kArray : kObject;
  if (constant.is_null()) return kNull;
  return constant.text() == "true" || constant.text() == "false" ? kBoolean : kInteger | kFraction;
}

// No reply is long enough to reach a larger one.
uint32_t read_count(const Json& value) { return std::min<int64_t>(value.integer(0, INT64_MAX), INT32_MAX); }

bool asks_nothing(const std::string& key, const Json& value) {
  return (key == "uniqueItems" && !value.boolean()) || (key == "minProperties" && read_count(value) == 0);
}

// Recursion must pass through a property or an item, or it means nothing. This peels off the schemas that no other
// includes, and what is left lies on a loop or behind one.
void refuse_loops(const std::deque<Schema>& schemas) {
  std::map<const Schema*, int> includers;
  const auto for_parts = [](const Schema& schema, const auto& visit) {
    std::ranges::for_each(schema.all_of, visit);
    std::ranges::for_each(schema.choices, visit);
  };
  for (const Schema& schema : schemas) for_parts(schema, [&](const Schema* part) { ++includers[part]; });
  std::vector<const Schema*> free;
  for (const Schema& schema : schemas) {
    if (includers[&schema] == 0) free.push_back(&schema);
  }
  while (!free.empty()) {
    const Schema& schema = *free.back();
    free.pop_back();
    for_parts(schema, [&](const Schema* part) {
      if (--includers[part] == 0) free.push_back(part);
    });
  }
  for (const Schema& schema : schemas) {
    if (includers[&schema] > 0)
      throw schema.source.unexpected("a $ref that leads back only through a property or an item");
  }
}

class SchemaReader {
 public:
  explicit SchemaReader(const Json& root) : root_(root) {}

  // From a queue, since a chain of references may be longer than the stack is deep.
  std::deque<Schema> read() && {
    referred_["#"] = queue(root_);
    for (; !unread_.empty(); unread_.pop_front()) fill(*unread_.front());
    refuse_loops(schemas_);
    return std::move(schemas_);
  }

 private:
  void count(size_t parts) {
    parts_ += parts;
    if (parts_ > kMostSchemas) throw root_.unexpected(fmt::format("at most {} subschemas", kMostSchemas));
  }

  Schema& add(Schema schema) {
    count(1);
    return schemas_.emplace_back(std::move(schema));
  }

  const Schema* queue(const Json& source) { return unread_.emplace_back(&add({source})); }

  std::vector<const Schema*> queue_each(const Json& list) {
    std::vector<const Schema*> schemas;
    for (const Json& item : list.items()) schemas.push_back(queue(item));
    return schemas;
  }

  std::optional<Json> step_into(const Json& place, std::string key) {
    boost::replace_all(key, "~1", "/");
    boost::replace_all(key, "~0", "~");
    if (!place.is_list()) return place.is_object() ? place.find(key) : std::nullopt;
    const std::vector<Json> items = place.items();
    count(items.size());
    size_t index = items.size();
    const bool is_number = std::from_chars(key.data(), key.data() + key.size(), index).ptr == key.data() + key.size();
    return is_number && index < items.size() ? std::optional(items[index]) : std::nullopt;
  }

  const Schema* resolve(const Json& reference) {
    const std::string pointer = reference.string();
    const Schema*& schema = referred_[pointer];
    if (schema != nullptr) return schema;
    std::optional<Json> place = pointer.starts_with("#/") ? std::optional(root_) : std::nullopt;
    for (const auto key : std::views::split(pointer, '/') | std::views::drop(1)) {
      if (place) place = step_into(*place, {key.begin(), key.end()});
    }
    if (!place) throw reference.unexpected("a place in the same schema, such as #/$defs/Name");
    return schema = queue(*place);
  }

  void fill(Schema& schema) {
    if (!schema.source.is_object()) {
      if (types_of(schema.source) != kBoolean) throw schema.source.unexpected("a schema: an object, true or false");
      schema.types = schema.source.boolean() ? kAnyType : 0;
      return;
    }
    for (const auto& [key, value] : schema.source.members()) {
      if (value.is_null() && key != "const") continue;
      // A subschema's $id would change what its references mean.
      if ((std::ranges::count(kUnenforced, key) > 0 && !asks_nothing(key, value)) ||
          (key == "$id" && &schema != &schemas_.front() && !value.string().starts_with('#'))) {
        throw value.unexpected(fmt::format("a schema without {}, which cannot be enforced", key));
      }
      read_general(schema, key, value);
      read_of_scalars(schema, key, value);
      read_of_arrays(schema, key, value);
      read_of_objects(schema, key, value);
    }
    // OpenAPI's.
    if (const auto nullable = schema.source.find("nullable"); nullable && nullable->boolean()) {
      schema = {.source = schema.source, .choices = {&add(schema), &add({*nullable, kNull})}};
    }
  }

  void read_general(Schema& schema, const std::string& key, const Json& value) {
    if (key == "type") schema.types = read_types(value);
    if (key == "$ref") schema.all_of.push_back(resolve(value));
    if (key == "allOf") std::ranges::copy(queue_each(value), std::back_inserter(schema.all_of));
    if (key == "anyOf" || key == "oneOf") {
      if (value.items().empty()) throw value.unexpected("at least one schema");
      schema.all_of.push_back(&add({.source = value, .choices = queue_each(value), .is_one_of = key == "oneOf"}));
    }
    if (key == "enum" || key == "const") {
      Schema& only =
          add({.source = value, .types = 0, .constants = key == "enum" ? value.items() : std::vector{value}});
      count(only.constants.size());
      for (const Json& constant : only.constants) only.types |= types_of(constant);
      schema.all_of.push_back(&only);
    }
  }

  static void read_of_scalars(Schema& schema, const std::string& key, const Json& value) {
    if (key == "minimum" || key == "maximum" || key == "exclusiveMinimum" || key == "exclusiveMaximum") {
      schema.number.bounds.emplace_back(value, key.ends_with("aximum"), key.starts_with("exclusive"));
    }
    if (key == "multipleOf") schema.number.divisors.push_back(value.integer(1, 10'000));
    if (key == "minLength") schema.length.least = read_count(value);
    if (key == "maxLength") schema.length.most = read_count(value);
    if (key == "pattern") schema.pattern = value;
    if (key == "format") schema.format = value;
  }

  void read_of_arrays(Schema& schema, const std::string& key, const Json& value) {
    if (key == "minItems") schema.size.least = read_count(value);
    if (key == "maxItems") schema.size.most = read_count(value);
    if (key == "prefixItems") schema.first_items = queue_each(value);
    if (key == "items" && !value.is_list()) schema.other_items = queue(value);
    if (key == "items" && value.is_list()) {  // A tuple, as draft 7 writes it.
      schema.first_items = queue_each(value);
      if (const auto others = schema.source.find("additionalItems")) schema.other_items = queue(*others);
    }
  }

  void read_of_objects(Schema& schema, const std::string& key, const Json& value) {
    if (key == "properties") {
      schema.listed.emplace();
      for (const auto& [name, property] : value.members()) {
        schema.listed->push_back(name);
        schema.properties[name] = queue(property);
      }
    }
    if (key == "required") {
      for (const Json& name : value.items()) schema.required.push_back(name.string());
      count(schema.required.size());
    }
    // pydantic needs a union's tag, even if the tag has a default and so is not listed as required.
    if (key == "discriminator" && value.is_object()) schema.required.push_back(value["propertyName"].string());
    if (key == "additionalProperties") schema.other_properties = queue(value);
    if (key == "propertyNames") schema.names = queue(value);
  }

  const Json& root_;
  std::deque<Schema> schemas_;
  std::deque<Schema*> unread_;
  std::map<std::string, const Schema*> referred_;
  size_t parts_ = 0;
};

}  // namespace

std::deque<Schema> read_schema(const Json& root) { return SchemaReader(root).read(); }

}  // namespace tachy::grammar
