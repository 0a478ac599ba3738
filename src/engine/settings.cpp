#include "engine/settings.h"

#include <fmt/format.h>

#include <algorithm>

namespace tachy {

void require(const io::Json& file, std::string_view model, std::initializer_list<Fixed> settings) {
  for (const auto& [key, value, is_default] : settings) {
    if (is_default && !file.find(key)) continue;
    if (file[key].text() != value) throw file[key].unexpected(fmt::format("{}, as in {}", value, model));
  }
}

std::string name_among(const io::Json& value, std::initializer_list<std::string_view> names) {
  if (std::ranges::count(names, value.string()) == 0) throw value.unexpected(fmt::to_string(fmt::join(names, " or ")));
  return value.string();
}

int64_t size_or(const io::Json& file, const std::string& key, int64_t usual, int64_t highest) {
  return file.find(key) ? file[key].integer(1, highest) : usual;
}

float number_or(const io::Json& file, const std::string& key, float usual) {
  return file.find(key) ? static_cast<float>(file[key].number(1e-12, 1e12)) : usual;
}

bool flag_or(const io::Json& file, const std::string& key, bool usual) {
  return file.find(key) ? file[key].boolean() : usual;
}

}  // namespace tachy
