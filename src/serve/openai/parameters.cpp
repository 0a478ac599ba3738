#include "serve/openai/parameters.h"

#include <fmt/format.h>

namespace tachy::serve {
namespace {

using io::Json;

// A value of two bytes takes hundreds once it has been read, so the body's size alone is a poor bound.
constexpr int64_t kMaxValues = 32'768;

}  // namespace

// A value follows each comma and each opening bracket.
void count_values(std::string_view text, int64_t& count) {
  bool quoted = false;
  for (size_t i = 0; i < text.size(); ++i) {
    if (text[i] == '\\') {
      ++i;
    } else if (text[i] == '"') {
      quoted = !quoted;
    } else if (!quoted && (text[i] == ',' || text[i] == '[' || text[i] == '{')) {
      ++count;
    }
  }
  if (count > kMaxValues) throw Error("{} has more than {} JSON values", kSubject, kMaxValues);
}

void read_parameters(std::string_view body, const char* required, int64_t& values,
                     const std::function<bool(const std::string& key, const Json& value)>& read) {
  std::string param;
  try {
    count_values(body, values);
    const Json top = Json::parse(body, kSubject);
    for (const auto& [key, value] : top.members()) {
      param = key;
      if (!value.is_null() && !read(key, value)) throw value.unexpected("none, as it is not supported");
    }
    param = required;
    if (!top.find(param)) throw Error("{}: {} is missing", kSubject, param);
  } catch (const ApiError&) {
    throw;
  } catch (const Error& error) {
    throw ApiError(400, error.what(), param);
  }
}

void require_off(const Json& value, std::string_view off) {
  const std::string text = value.text();
  if (text != off && text != fmt::format("{}.0", off)) {
    throw value.unexpected(fmt::format("{} or null; nothing else is supported", off));
  }
}

void require_served(std::string_view model, const std::string& served) {
  if (model == served) return;
  throw ApiError(404, fmt::format("there is no model '{:.200}' here; expected '{}'", model, served), "model",
                 "model_not_found");
}

}  // namespace tachy::serve
