#include "io/tokenizers/tokenizer.h"

#include "fuzz/fuzz.h"

void tachy::fuzz::read(std::string_view input) {
  const io::Tokenizer tokenizer(write(workspace() / "tokenizer.json", input));
  for (const int32_t token : tokenizer.encode("It's 12 café<bos>\r\n  π", io::Tokenizer::Specials::as_tokens)) {
    std::ignore = tokenizer.bytes_of(token);
  }
}
