// The two texts that ACE-Step was trained on, as tokens.
#pragma once

#include <filesystem>
#include <vector>

#include "io/tokenizers/tokenizer.h"
#include "tasks/sound/sound_model.h"

namespace tachy::ace_step {

inline constexpr auto kBpm = Option::integer("bpm", "Beats per minute", 1, 1000).in(Option::Use::request);
inline constexpr auto kKey = Option::text("key", "The musical key, such as 'C major'").in(Option::Use::request);
inline constexpr auto kTimeSignature =
    Option::text("time_signature", "Beats in a bar, such as 4 for 4/4").in(Option::Use::request);
inline constexpr auto kLanguage =
    Option::text("language", "The lyrics' language (default: en)", "CODE").in(Option::Use::request);

struct Prompt {
  std::vector<int32_t> text;
  std::vector<int32_t> lyrics;
};

// Throws if either is longer than the model reads.
Prompt tokenize(const SoundRequest& request, const io::Tokenizer& tokenizer);
// As long as a usual song's.
Prompt made_up_prompt(int64_t vocabulary);

}  // namespace tachy::ace_step
