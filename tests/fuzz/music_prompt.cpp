// The description and the lyrics of a song for MiniMax Music 3. Cleaning either leaves UTF-8.
#include "fuzz/fuzz.h"
#include "io/json.h"
#include "models/music3/prompt.h"

void tachy::fuzz::read(std::string_view input) {
  if (!io::is_utf8(input)) return;
  const std::string description = music3::clean_description(input);
  require(io::is_utf8(description) && description.find("\n\n") == std::string::npos);
  require(io::is_utf8(music3::clean_lyrics(input)));
}
