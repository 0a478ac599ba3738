#include "runtime/language_model.h"

#include "models/decoder/checkpoint.h"
#include "models/decoder/model.h"

namespace tachy {

std::unique_ptr<TokenSource> load_language_model(const std::filesystem::path& folder, const LanguageOptions& language,
                                                 const EngineOptions& options, const Progress& progress) {
  if (options.calibration) throw Error("calibrations are for policies, and {} is a language model", folder.string());
  decoder::Checkpoint checkpoint(folder);
  return std::make_unique<DecoderModel>(checkpoint, checkpoint.config(), language, options, progress);
}

}  // namespace tachy
