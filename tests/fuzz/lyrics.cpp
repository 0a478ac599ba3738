// A file of lyrics. What is not refused becomes UTF-8 in trimmed lines.
#include "tasks/sound/lyrics.h"

#include "fuzz/fuzz.h"
#include "io/json.h"

void tachy::fuzz::read(std::string_view input) {
  const std::string clean = sound::clean_lyrics(input, "the file");
  require(io::is_utf8(clean));
  for (const char* stray : {"\r", "\t", "  ", " \n", "\n ", "\n\n\n"}) require(clean.find(stray) == std::string::npos);
}
