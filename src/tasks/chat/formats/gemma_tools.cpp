#include "tasks/chat/formats/gemma_tools.h"

#include <fmt/format.h>
#include <utf8proc.h>

#include <algorithm>
#include <array>
#include "io/text/spaces.h"

namespace tachy::gemma {
namespace {

using io::Json;

constexpr std::string_view kQuote = R"(<|"|>)";

// Gives nothing at first, and then a comma.
class Comma {
 public:
  std::string_view operator()() { return std::exchange(next_, ","); }

 private:
  std::string_view next_;
};

std::u32string lower_case(std::string_view utf8) {
  std::u32string letters;
  for (int32_t letter = 0; !utf8.empty();) {
    utf8.remove_prefix(utf8proc_iterate(reinterpret_cast<const uint8_t*>(utf8.data()), std::ssize(utf8), &letter));
    letters += static_cast<char32_t>(utf8proc_tolower(letter));
    if (letter == U'İ') letters += U'\u0307';  // Python keeps its dot.
  }
  return letters;
}

// As Jinja's `dictsort`.
std::vector<std::pair<std::string, Json>> sorted_members(const Json& object) {
  auto members = object.members();
  std::ranges::stable_sort(members, {}, [](const auto& member) { return lower_case(member.first); });
  return members;
}

// A schema may be just true or false.
std::optional<Json> keyword(const Json& schema, const std::string& key) {
  return schema.is_object() ? schema.find_set(key) : std::nullopt;
}

std::string upper_case(const Json& type) {
  std::string name = type.string();
  std::ranges::transform(name, name.begin(), [](char c) { return c >= 'a' && c <= 'z' ? c - 'a' + 'A' : c; });
  return name;
}

// A choice of types is spelt as Python prints a list.
std::string type_of(const Json& schema) {
  const std::optional<Json> type = keyword(schema, "type");
  if (!type || !type->is_list()) return type ? upper_case(*type) : "";
  std::vector<std::string> names;
  std::ranges::transform(type->items(), std::back_inserter(names), upper_case);
  return fmt::format("['{}']", fmt::join(names, "', '"));
}

// Quotes the keys, and turns the strings into JSON's. What is malformed stays so.
std::string as_json(std::string_view text) {
  std::string json;
  while (!text.empty()) {
    size_t size = 0;
    if (text.starts_with(kQuote)) {
      const size_t end = text.find(kQuote, kQuote.size());
      if (end == std::string_view::npos) return "";
      json += io::json_string(text.substr(kQuote.size(), end - kQuote.size()));
      size = end + kQuote.size();
    } else {
      const auto ends_word = [&](size_t at) {
        return contains("{}[],:", text.substr(at, 1)) || text.substr(at).starts_with(kQuote);
      };
      while (size < text.size() && !ends_word(size)) ++size;
      const std::string_view word = io::trimmed(text.substr(0, size));
      const bool is_key = !word.empty() && !word.starts_with('"') && text.substr(size).starts_with(':');
      size = std::max<size_t>(size, 1);
      json += is_key ? io::json_string(word) : text.substr(0, size);
    }
    text.remove_prefix(size);
  }
  return json;
}

}  // namespace

void ToolWriter::string(std::string_view text) { prompt_.markup(kQuote).text(text).markup(kQuote); }

void ToolWriter::value(const Json& value, bool quotes_keys) {
  Comma comma;
  if (value.is_string()) {
    string(value.string());
  } else if (value.is_list()) {
    prompt_.text("[");
    for (const Json& item : value.items()) {
      prompt_.text(comma());
      this->value(item, quotes_keys);
    }
    prompt_.text("]");
  } else if (value.is_object()) {
    const std::string_view quote = quotes_keys ? kQuote : "";
    prompt_.text("{");
    for (const auto& [key, member] : sorted_members(value)) {
      prompt_.text(comma()).markup(quote).text(key).markup(quote).text(":");
      this->value(member, quotes_keys);
    }
    prompt_.text("}");
  } else {
    prompt_.text(value.is_null() ? std::string(null_) : dumps(value));
  }
}

void ToolWriter::properties(const Json& schemas, bool skips_keywords) {
  constexpr std::array<std::string_view, 5> kKeywords{"description", "type", "properties", "required", "nullable"};
  prompt_.text("{");
  for (Comma comma; const auto& [name, schema] : sorted_members(schemas)) {
    if (skips_keywords && std::ranges::count(kKeywords, name) > 0) continue;
    prompt_.text(comma()).text(name).text(":");
    property(schema);
  }
  prompt_.text("}");
}

void ToolWriter::property(const Json& schema) {
  const std::string type = type_of(schema);
  Comma comma;
  const auto key = [&](std::string_view name) { prompt_.text(comma()).text(name).text(":"); };
  prompt_.text("{");
  if (const auto description = keyword(schema, "description")) {
    key("description");
    string(description->string());
  }
  if (const auto choices = keyword(schema, "enum"); choices && type == "STRING") {
    key("enum");
    value(*choices, true);
  }
  if (const auto each = keyword(schema, "items"); each && each->is_object() && type == "ARRAY") {
    key("items");
    items(*each);
  }
  if (keyword(schema, "nullable")) prompt_.text(comma()).text("nullable:true");
  if (type == "OBJECT") {
    key("properties");
    const std::optional<Json> listed = schema.find("properties");
    properties(listed.value_or(schema), !listed);
    if (const auto required = keyword(schema, "required")) {
      key("required");
      value(*required, true);
    }
  }
  prompt_.text(comma());
  close_with_type(schema);
}

void ToolWriter::close_with_type(const Json& schema) {
  prompt_.text("type:");
  string(type_of(schema));
  prompt_.text("}");
}

void ToolWriter::items(const Json& schema) {
  prompt_.text("{");
  for (Comma comma; const auto& [key, member] : sorted_members(schema)) {
    if (member.is_null()) continue;
    prompt_.text(comma()).text(key).text(":");
    if (key == "properties") {
      properties(member, false);
    } else if (key == "type" && member.is_list()) {
      prompt_.text("[");
      for (Comma between; const Json& type : member.items()) {
        prompt_.text(between());
        string(upper_case(type));
      }
      prompt_.text("]");
    } else if (key == "type") {
      string(upper_case(member));
    } else {
      value(member, true);
    }
  }
  prompt_.text("}");
}

// Where it gives no type, the template leaves the brace open.
void ToolWriter::declaration(const Json& function) {
  prompt_.markup("<|tool>").text("declaration:" + function["name"].string() + "{description:");
  string(function.find("description") ? function["description"].string() : "");
  if (const auto parameters = function.find_set("parameters")) {
    prompt_.text(",parameters:{");
    if (const auto listed = parameters->find_set("properties")) {
      prompt_.text("properties:");
      properties(*listed, false);
      prompt_.text(",");
    }
    if (const auto required = parameters->find_set("required")) {
      prompt_.text("required:");
      value(*required, true);
      prompt_.text(",");
    }
    if (parameters->find_set("type")) close_with_type(*parameters);
  }
  if (const auto result = function.find("response")) {
    prompt_.text(",response:{");
    if (const auto description = result->find_set("description")) {
      prompt_.text("description:");
      string(description->string());
      prompt_.text(",");
    }
    if (type_of(*result) == "OBJECT") close_with_type(*result);
  }
  prompt_.text("}").markup("<tool|>");
}

void ToolWriter::call(const ToolCall& call) {
  prompt_.markup("<|tool_call>").text("call:" + call.name);
  value(arguments_of(call), false);
  prompt_.markup("<tool_call|>");
}

void ToolWriter::response(std::string_view name, std::string_view content) {
  prompt_.markup("<|tool_response>").text("response:").text(name).text("{value:");
  string(content);
  prompt_.text("}").markup("<tool_response|>");
}

std::optional<ToolCall> read_call(std::string_view text) {
  constexpr std::string_view kStart = "call:";
  const size_t brace = text.find('{');
  if (!text.starts_with(kStart) || brace == std::string_view::npos || brace == kStart.size()) return std::nullopt;
  return ToolCall{.name = std::string(text.substr(kStart.size(), brace - kStart.size())),
                  .arguments = Json::parse(as_json(text.substr(brace)), "the call").text()};
}

}  // namespace tachy::gemma
