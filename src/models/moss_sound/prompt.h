#pragma once

#include <string>
#include <string_view>

namespace tachy::moss_sound {

// As the model's captions were cleaned, by ftfy and Wan's prompter: with straight quotes; without ligatures, full-width
// forms, control characters or the usual HTML entities; composed; and with single spaces between words. The text must
// be UTF-8.
std::string clean_prompt(std::string_view text);

}  // namespace tachy::moss_sound
