#include "chat/open_chat.h"

#include "core/error.h"
#include "io/hub.h"
#include "runtime/model_kind.h"

namespace tachy {

std::unique_ptr<Chat> open_chat(const std::string& model, const LanguageOptions& language, const EngineOptions& options,
                                const Progress& progress) try {
  const std::filesystem::path folder = io::require_model(model);
  refuse_other_kinds(folder, ModelKind::language);
  if (kind_of(folder) != ModelKind::language) {
    throw Error("{} is not a language model; expected a Hugging Face folder whose config.json names one", model);
  }
  return std::make_unique<Chat>(folder, [&] { return load_language_model(folder, language, options, progress); });
} catch (const std::filesystem::filesystem_error& error) {
  throw Error("cannot read {:.300}: {}", error.path1().string(), error.code().message());
}

}  // namespace tachy
