// Reading a model's config.json.
#pragma once

#include <initializer_list>

#include "io/json.h"

namespace tachy {

inline constexpr int64_t kWidest = 1 << 16;

// A setting of which one value is supported, as compact JSON. It may be left out only if the library's default is that.
struct Fixed {
  const char* key;
  std::string_view value;
  bool is_default = true;
};

// Throws unless the file has these, "as in `model`".
void require(const io::Json& file, std::string_view model, std::initializer_list<Fixed> settings);

// The string, which must be one of the `names`.
std::string name_among(const io::Json& value, std::initializer_list<std::string_view> names);

// Each gives `usual` where the key is absent. Sizes and numbers must be above 0.
int64_t size_or(const io::Json& file, const std::string& key, int64_t usual, int64_t highest = kWidest);
float number_or(const io::Json& file, const std::string& key, float usual);
bool flag_or(const io::Json& file, const std::string& key, bool usual);

}  // namespace tachy
