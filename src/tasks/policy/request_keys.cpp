#include "tasks/policy/request_keys.h"

#include <fmt/format.h>

#include <algorithm>

#include "engine/request/frames.h"

namespace tachy::keys {

bool same(std::string_view a, std::string_view b) {
  const auto dotted = [](char c) { return c == '/' ? '.' : c; };
  return std::ranges::equal(a, b, {}, dotted, dotted);
}

bool ends(std::string_view last_parts, std::string_view key) {
  if (last_parts.size() >= key.size()) return false;
  const size_t start = key.size() - last_parts.size();
  return same(key.substr(start - 1, 1), ".") && same(key.substr(start), last_parts);
}

std::string_view last_part(std::string_view key) { return key.substr(key.find_last_of("./") + 1); }

const Field* find(Fields fields, std::string_view key) {
  const Field* found = nullptr;
  for (const Field& field : fields) {
    if (!same(field.key, key)) continue;
    if (found != nullptr) throw Error("the request has '{}' twice; expected it once, either flat or nested", key);
    found = &field;
  }
  return found;
}

std::string list(Fields fields) {
  constexpr size_t kMaxListed = 32;
  std::vector<std::string_view> listed;
  for (const Field& field : fields.first(std::min(fields.size(), kMaxListed))) listed.push_back(field.key);
  return fmt::format("[{}{}]", fmt::join(listed, ", "), listed.size() < fields.size() ? ", ..." : "");
}

bool looks_like_image(const Field& field) {
  if (const auto bytes = bytes_of(field)) return io::starts_as_image(*bytes);
  return has_frame_shape(std::get<ArrayView>(field.value));
}

}  // namespace tachy::keys
