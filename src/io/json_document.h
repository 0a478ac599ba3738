// Parsed JSON whose objects keep their order. nlohmann's own parser and lookup take quadratic time for those.
#pragma once

#include <nlohmann/json.hpp>
#include <string>
#include <string_view>
#include <unordered_map>
#include <vector>

namespace tachy::io {

class JsonDocument {
 public:
  using Value = nlohmann::ordered_json;

  // Throws for invalid JSON, for a key that an object has twice, and past `max_depth` levels.
  JsonDocument(std::string_view text, std::string file, size_t max_depth);
  JsonDocument(const JsonDocument&) = delete;
  JsonDocument& operator=(const JsonDocument&) = delete;
  ~JsonDocument() = default;

  [[nodiscard]] const std::string& file() const { return file_; }
  [[nodiscard]] const Value& root() const { return root_; }
  // A member of one of the document's objects, or null.
  [[nodiscard]] const Value* find(const Value& object, std::string_view key) const;

 private:
  class Builder;
  using Member = Value::object_t::value_type;

  std::string file_;
  Value root_;
  std::unordered_map<const Value::object_t*, std::vector<const Member*>> sorted_;  // Each object's members, by key.
};

}  // namespace tachy::io
