// Which format a folder's Jinja template stands for. The template is recognised, never run.
#pragma once

#include <cstdint>
#include <filesystem>
#include <optional>
#include <string>

#include "tasks/chat/formats/format.h"

namespace tachy {

struct ChatTemplate {
  ChatFormat format;  // Without a template of a known family, its `write` throws the reason.
  std::optional<std::string> warning;
};

// From chat_template.jinja, or else tokenizer_config.json.
ChatTemplate read_chat_template(const std::filesystem::path& folder);

// Whether the template with this XXH3 hash, once trimmed, is one that the formats are tested against.
bool is_tested_template(uint64_t hash);

}  // namespace tachy
