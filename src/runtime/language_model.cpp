#include "runtime/language_model.h"

#include "models/decoder/checkpoint.h"
#include "runtime/decoder_model.h"

namespace tachy {

// transformers writes that key, and the trainers of policies do not.
bool is_language_model(const std::filesystem::path& folder) {
  return std::filesystem::is_regular_file(folder / "config.json") &&
         io::Json::read(folder / "config.json").find("model_type").has_value();
}

std::unique_ptr<TokenSource> load_language_model(const std::filesystem::path& folder, const LanguageOptions& language,
                                                 const EngineOptions& options, const Progress& progress) {
  if (options.calibration) throw Error("calibrations are for policies, and {} is a language model", folder.string());
  decoder::Checkpoint checkpoint(folder);
  return std::make_unique<DecoderModel>(checkpoint, checkpoint.config(), language, options, progress);
}

}  // namespace tachy
