#include "io/json.h"

#include <fmt/ranges.h>

#include <algorithm>
#include <cmath>

#include "io/file.h"
#include "io/json_document.h"

namespace tachy::io {

using nlohmann::ordered_json;

bool is_utf8(std::string_view text) {
  const ordered_json value = text;
  using enum ordered_json::error_handler_t;
  return value.dump(-1, ' ', false, ignore) == value.dump(-1, ' ', false, replace);
}

std::string json_string(std::string_view text) { return ordered_json(text).dump(); }

// Every value holds a copy of its place, so a long one is cut.
Json::Json(std::shared_ptr<const JsonDocument> document, const ordered_json& value, std::string place)
    : document_(std::move(document)),
      value_(&value),
      place_(place.size() > 400 ? fmt::format("{:.300}...", place) : std::move(place)) {}

Json Json::read(const std::filesystem::path& path) { return parse(map_file(path).bytes(), path.string()); }

Json Json::parse(std::string_view text, const std::string& file) {
  const auto document = std::make_shared<const JsonDocument>(text, file, kMaxDepth);
  return {document, document->root(), ""};
}

std::optional<Json> Json::find(const std::string& key) const {
  if (!value_->is_object()) throw unexpected("an object");
  const ordered_json* member = document_->find(*value_, key);
  if (member == nullptr || member->is_null()) return std::nullopt;
  return Json(document_, *member, place_of(key));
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
  throw Error("{}: {} is missing", document_->file(), place_of(key));
}

std::vector<std::pair<std::string, Json>> Json::members() const {
  if (!value_->is_object()) throw unexpected("an object");
  std::vector<std::pair<std::string, Json>> members;
  for (const auto& [key, value] : value_->get_ref<const ordered_json::object_t&>()) {
    members.emplace_back(key, Json(document_, value, place_of(key)));
  }
  return members;
}

std::vector<Json> Json::items() const {
  if (!value_->is_array()) throw unexpected("a list");
  std::vector<Json> items;
  for (const ordered_json& item : *value_) {
    items.push_back(Json(document_, item, fmt::format("{}[{}]", place_, items.size())));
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
  return Error("{}: {} is {:.100}; expected {}", document_->file(), place_.empty() ? "the top level" : place_,
               value_->dump(), expected);
}

std::string Json::place_of(const std::string& key) const {
  return fmt::format("{}{}{:.200}", place_, place_.empty() ? "" : ".", key);
}

}  // namespace tachy::io
