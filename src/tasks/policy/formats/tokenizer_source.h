// Which tokenizer a policy uses: the checkpoint's own, the user's, or a downloaded one.
#pragma once

#include <filesystem>
#include <optional>

#include "tasks/policy/policy_spec.h"

namespace tachy {

// Settles `spec.tokenizer` and `spec.own_tokenizer`, without reading a tokenizer. `given` is a file or its folder.
void choose_tokenizer(PolicySpec& spec, const std::optional<std::filesystem::path>& given);

// Throws if it is missing, or if `given` is another one that gives other ids.
PolicyTokenizer open_tokenizer(const PolicySpec& spec, const std::optional<std::filesystem::path>& given);

}  // namespace tachy
