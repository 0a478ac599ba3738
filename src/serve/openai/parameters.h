// What the bodies of all requests to OpenAI's API have in common.
#pragma once

#include <functional>
#include <string>
#include <string_view>

#include "io/json.h"
#include "serve/transport/common.h"

namespace tachy::serve {

inline constexpr auto kSubject = "the request";

// Adds the values of JSON that has not been parsed yet to `count`, and throws if they are now too many.
void count_values(std::string_view text, int64_t& count);

// Gives `read` each parameter that is not null, and blames that one for an error. `read` says whether it knew the key.
void read_parameters(std::string_view body, const char* required, int64_t& values,
                     const std::function<bool(const std::string& key, const io::Json& value)>& read);

// Throws unless the value is `off`, which is compact JSON.
void require_off(const io::Json& value, std::string_view off);

// Throws an ApiError unless they are the same.
void require_served(std::string_view model, const std::string& served);

}  // namespace tachy::serve
