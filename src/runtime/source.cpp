#include "runtime/source.h"

#include "runtime/lerobot.h"

namespace tachy {

Processor open_policy(const std::string& model, const SourceOptions& options) {
  return {read_lerobot_folder(model), options.tokenizer};
}

}  // namespace tachy
