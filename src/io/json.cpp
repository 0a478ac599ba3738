#include "io/json.h"

#include <nlohmann/json.hpp>

#include "io/file.h"

namespace tachy::io {

using nlohmann::ordered_json;

Json Json::read(const std::filesystem::path& path) { return parse(map_file(path).bytes(), path.string()); }

Json Json::parse(std::string_view text, const std::string& file) {
  // Copying and printing a value recurse, so depth without a limit would overflow the stack.
  constexpr int kMaxDepth = 64;
  const auto limit_depth = [&](int depth, ordered_json::parse_event_t /*event*/, ordered_json& /*value*/) {
    if (depth > kMaxDepth) throw Error("{} nests JSON more than {} levels deep", file, kMaxDepth);
    return true;
  };
  try {
    return {std::make_shared<ordered_json>(ordered_json::parse(text, limit_depth)), file, ""};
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

bool Json::boolean() const {
  if (!value_->is_boolean()) throw unexpected("true or false");
  return value_->get<bool>();
}

int64_t Json::integer(int64_t lowest, int64_t highest) const {
  if (!value_->is_number_integer() || value_->get<int64_t>() < lowest || value_->get<int64_t>() > highest) {
    throw unexpected(fmt::format("a whole number from {} to {}", lowest, highest));
  }
  return value_->get<int64_t>();
}

double Json::number() const {
  if (!value_->is_number()) throw unexpected("a number");
  return value_->get<double>();
}

std::string Json::string() const {
  if (!value_->is_string()) throw unexpected("a string");
  return value_->get<std::string>();
}

Error Json::unexpected(std::string_view expected) const {
  return Error("{}: {} is {:.100}; expected {}", file_, place_.empty() ? "the top level" : place_, value_->dump(),
               expected);
}

std::string Json::place_of(const std::string& key) const { return place_.empty() ? key : place_ + "." + key; }

}  // namespace tachy::io
