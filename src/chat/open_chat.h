// From what a user calls a language model to a chat with it.
#pragma once

#include <memory>
#include <string>

#include "runtime/language_model.h"
#include "tasks/chat/chat.h"

namespace tachy {

// `model` is a folder, or else the id of a model in the hub's cache.
std::unique_ptr<Chat> open_chat(const std::string& model, const LanguageOptions& language, const EngineOptions& options,
                                const Progress& progress);

}  // namespace tachy
