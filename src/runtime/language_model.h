// A decoder from a Hugging Face folder, with its cache: tokens in, tokens out.
#pragma once

#include <filesystem>
#include <memory>

#include "engine/engine.h"
#include "tasks/chat/token_source.h"

namespace tachy {

struct LanguageOptions {
  std::optional<int64_t> context;  // By default the model's, up to 8,192.
  float kv_bits = 0;               // 2, 3, 3.5 or 4 quantise the cache; 0 does not.
};

std::unique_ptr<TokenSource> load_language_model(const std::filesystem::path& folder, const LanguageOptions& language,
                                                 const EngineOptions& options, const Progress& progress);

}  // namespace tachy
