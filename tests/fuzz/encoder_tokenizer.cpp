// The files of CLIP's and T5's tokenizers, new and old.
#include "io/tokenizers/encoder_tokenizer.h"

#include "fuzz/fuzz.h"

void tachy::fuzz::read(std::string_view input) {
  static Replacer files(workspace() / "encoders");
  if (input.empty()) return;
  const std::filesystem::path folder = files.replace(input).parent_path();
  const bool is_clip = folder.filename().string().starts_with("clip");
  const auto tokenizer = is_clip ? io::EncoderTokenizer::clip(folder) : io::EncoderTokenizer::t5(folder);
  for (const int32_t token : tokenizer.encode("It's 12 Café</s>\r\n  πﬁ<|endoftext|>")) {
    std::ignore = tokenizer.bytes_of(token);
  }
}
