// JSON that users hand us.
#pragma once

#include <cstdint>
#include <filesystem>
#include <memory>
#include <nlohmann/json_fwd.hpp>
#include <optional>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "core/error.h"

namespace tachy::io {

bool is_utf8(std::string_view text);
// As a JSON string. The text must be UTF-8.
std::string json_string(std::string_view text);

class JsonDocument;

// A value that knows its file and its place there, so that every complaint about it can name both.
class Json {
 public:
  // Copying and printing a value recurse, so depth without a limit would overflow the stack.
  static constexpr int kMaxDepth = 64;

  static Json read(const std::filesystem::path& path);
  static Json parse(std::string_view text, const std::string& file);

  // As in Python's configs, a null member counts as absent.
  [[nodiscard]] std::optional<Json> find(const std::string& key) const;
  // So does one that Python takes for false: false, zero, and whatever is empty.
  [[nodiscard]] std::optional<Json> find_set(const std::string& key) const;
  Json operator[](const std::string& key) const;
  // In the file's order.
  [[nodiscard]] std::vector<std::pair<std::string, Json>> members() const;
  [[nodiscard]] std::vector<Json> items() const;

  // Throws on a member with any other key, which is likely a misspelt one.
  void allow_only(const std::vector<std::string_view>& keys) const;
  // Throws if one of these members is set, saying that it is not supported, and then the advice.
  void refuse_if_set(std::initializer_list<const char*> keys, std::string_view advice = "") const;

  [[nodiscard]] bool is_null() const;
  [[nodiscard]] bool is_float() const;
  [[nodiscard]] bool is_string() const;
  [[nodiscard]] bool is_list() const;
  [[nodiscard]] bool is_object() const;
  [[nodiscard]] bool boolean() const;
  [[nodiscard]] int64_t integer(int64_t lowest, int64_t highest) const;
  [[nodiscard]] double number() const;
  [[nodiscard]] double number(double lowest, double highest) const;
  [[nodiscard]] std::string string() const;
  // The place of a string among the names. Any other string is an error that lists them.
  size_t choice(const std::vector<std::string_view>& names) const;
  // Any value, as compact JSON.
  [[nodiscard]] std::string text() const;

  // "FILE: PLACE is VALUE; expected ...".
  [[nodiscard]] Error unexpected(std::string_view expected) const;

 private:
  Json(std::shared_ptr<const JsonDocument> document, const nlohmann::ordered_json& value, std::string place);

  [[nodiscard]] std::string place_of(const std::string& key) const;

  std::shared_ptr<const JsonDocument> document_;
  const nlohmann::ordered_json* value_;
  std::string place_;  // Such as "steps[3].config".
};

}  // namespace tachy::io
