#include "io/json.h"

#include <fmt/ranges.h>

#include <algorithm>
#include <cmath>
#include <nlohmann/json.hpp>
#include <set>

#include "io/file.h"

namespace tachy::io {

using nlohmann::ordered_json;

bool is_utf8(std::string_view text) {
  const ordered_json value = text;
  using enum ordered_json::error_handler_t;
  return value.dump(-1, ' ', false, ignore) == value.dump(-1, ' ', false, replace);
}

std::string json_string(std::string_view text) { return ordered_json(text).dump(); }

Json Json::read(const std::filesystem::path& path, const Tables& tables) {
  return parse(map_file(path).bytes(), path.string(), tables);
}

Json Json::parse(std::string_view text, const std::string& file, const Tables& tables) {
  std::vector<std::set<std::string>> keys;  // Of each object that is open.
  std::string outer_key;
  std::string entry_key;
  auto table = tables.end();
  const auto check = [&](int depth, ordered_json::parse_event_t event, ordered_json& value) {
    using Event = ordered_json::parse_event_t;
    if (depth > kMaxDepth) throw Error("{} nests JSON more than {} levels deep", file, kMaxDepth);
    if (event == Event::object_start) keys.emplace_back();
    if (event == Event::object_end) keys.pop_back();
    if (event == Event::key && depth <= 2) {
      if (depth == 1) value.get_to(outer_key);
      table = depth == 1 ? tables.end() : tables.find(outer_key + "." + value.get<std::string>());
    }
    if (table != tables.end() && depth == 3 && event != Event::object_start && event != Event::array_start) {
      if (event == Event::key) {
        value.get_to(entry_key);
      } else {
        table->second(entry_key, value);
      }
      return false;
    }
    if (event == Event::key && !keys.back().insert(value.get<std::string>()).second) {
      throw Error("{} has the key {:.100} twice in one object; remove one", file, value.dump());
    }
    return true;
  };
  try {
    return {std::make_shared<ordered_json>(ordered_json::parse(text, check)), file, ""};
  } catch (const ordered_json::exception& error) {
    const std::string_view reason = error.what();  // Starts with the library's own code, in brackets.
    throw Error("{} is not valid JSON in UTF-8: {:.200}", file, reason.substr(reason.find(' ') + 1));
  }
}

std::optional<Json> Json::find(const std::string& key) const {
  if (!value_->is_object()) throw unexpected("an object");
  const auto member = value_->find(key);
  if (member == value_->end() || member->is_null()) return std::nullopt;
  return Json({value_, &*member}, file_, place_of(key));
}

std::optional<Json> Json::find_set(const std::string& key) const {
  std::optional<Json> member = find(key);
  const auto is_false = [](const ordered_json& value) {
    if (value.is_string()) return value.get_ref<const std::string&>().empty();
    return value.empty() || value == false || value == 0;
  };
  return member && is_false(*member->value_) ? std::nullopt : member;
}

Json Json::operator[](const std::string& key) const {
  if (auto member = find(key)) return *member;
  throw Error("{}: {} is missing", file_, place_of(key));
}

std::vector<std::pair<std::string, Json>> Json::members() const {
  if (!value_->is_object()) throw unexpected("an object");
  std::vector<std::pair<std::string, Json>> members;
  for (const auto& [key, value] : value_->get_ref<const ordered_json::object_t&>()) {
    members.emplace_back(key, Json({value_, &value}, file_, place_of(key)));
  }
  return members;
}

std::vector<Json> Json::items() const {
  if (!value_->is_array()) throw unexpected("a list");
  std::vector<Json> items;
  for (const ordered_json& item : *value_) {
    items.push_back(Json({value_, &item}, file_, fmt::format("{}[{}]", place_, items.size())));
  }
  return items;
}

void Json::allow_only(const std::vector<std::string_view>& keys) const {
  for (const auto& [key, value] : members()) {
    if (std::ranges::count(keys, key) == 0) {
      throw value.unexpected(fmt::format("it under one of the keys {}", fmt::join(keys, ", ")));
    }
  }
}

void Json::refuse_if_set(std::initializer_list<const char*> keys, std::string_view advice) const {
  for (const char* key : keys) {
    if (const auto value = find_set(key)) {
      throw value->unexpected(fmt::format("none, as it is not supported{}{}", advice.empty() ? "" : "; ", advice));
    }
  }
}

bool Json::is_null() const { return value_->is_null(); }
bool Json::is_float() const { return value_->is_number_float(); }
bool Json::is_string() const { return value_->is_string(); }
bool Json::is_list() const { return value_->is_array(); }
bool Json::is_object() const { return value_->is_object(); }

bool Json::boolean() const {
  if (!value_->is_boolean()) throw unexpected("true or false");
  return value_->get<bool>();
}

int64_t Json::integer(int64_t lowest, int64_t highest) const {
  // Some writers save every number as a float.
  const double real = value_->is_number_float() ? value_->get<double>() : NAN;
  const bool whole = value_->is_number_integer() || (real == std::floor(real) && std::abs(real) < 0x1p53);
  if (!whole || value_->get<int64_t>() < lowest || value_->get<int64_t>() > highest) {
    throw unexpected(fmt::format("a whole number from {} to {}", lowest, highest));
  }
  return value_->get<int64_t>();
}

double Json::number() const {
  if (!value_->is_number()) throw unexpected("a number");
  return value_->get<double>();
}

double Json::number(double lowest, double highest) const {
  if (number() < lowest || number() > highest) throw unexpected(fmt::format("{} to {}", lowest, highest));
  return number();
}

std::string Json::string() const {
  if (!value_->is_string()) throw unexpected("a string");
  return value_->get<std::string>();
}

size_t Json::choice(const std::vector<std::string_view>& names) const {
  const auto found = std::ranges::find(names, string());
  if (found == names.end()) throw unexpected(fmt::format("one of {}", fmt::join(names, ", ")));
  return found - names.begin();
}

std::string Json::text() const { return value_->dump(); }

Error Json::unexpected(std::string_view expected) const {
  return Error("{}: {} is {:.100}; expected {}", file_, place_.empty() ? "the top level" : place_, value_->dump(),
               expected);
}

// Every value below a key holds a copy of it, so a long one is cut.
std::string Json::place_of(const std::string& key) const {
  return fmt::format("{}{}{:.200}", place_, place_.empty() ? "" : ".", key);
}

}  // namespace tachy::io
