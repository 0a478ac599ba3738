// From an image's prompt to the inputs of its text encoders.
#pragma once

#include <filesystem>
#include <map>
#include <memory>
#include <string>
#include <string_view>
#include <vector>

#include "models/flux/text.h"

namespace tachy::flux {

struct PromptInputs {
  std::map<std::string, HostTensor> tensors;  // One for each input of `encode_prompt`, all i32.
  std::vector<std::string> warnings;          // Of what CLIP does not read.
};

class PromptTokenizer {
 public:
  // Reads the tokenizers of a folder that diffusers saved.
  PromptTokenizer(const std::filesystem::path& folder, const TextConfig& config);
  ~PromptTokenizer();

  // Text that spells a control token stays text in FLUX.2's chat template. FLUX.1 has no turns to forge, so there it
  // becomes that token, as in diffusers. Throws unless the text is UTF-8 and fits, and the encoders have its tokens.
  // Any thread may call it at any time.
  [[nodiscard]] PromptInputs encode(std::string_view text) const;

 private:
  struct Parts;
  std::unique_ptr<const Parts> parts_;
};

// For benchmarks, which have no tokenizer.
PromptInputs made_up_prompt(const TextConfig& config);

}  // namespace tachy::flux
