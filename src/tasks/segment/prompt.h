// What to look for in an image.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "engine/options.h"

namespace tachy::segment {

inline constexpr auto kPrompt =
    Option::text("prompt", "What to find, such as \"yellow bus\". Each prompt is answered on its own")
        .in(Option::Use::request)
        .repeated();
inline constexpr auto kBox = Option::text("box", "An example of what to find, by its corners in pixels", "X0,Y0,X1,Y1")
                                 .in(Option::Use::request)
                                 .repeated();
inline constexpr auto kNegativeBox =
    Option::text("negative_box", "An example of what to leave out", "X0,Y0,X1,Y1").in(Option::Use::request).repeated();

inline constexpr int64_t kMostPrompts = 64;
inline constexpr int64_t kMostExamples = 32;

// A box around an object, in fractions of the image's sides.
struct Example {
  float left = 0;
  float top = 0;
  float right = 0;
  float bottom = 0;
  bool is_positive = true;
};

// It has a text, examples, or both.
struct Prompt {
  std::optional<std::string> text;
  std::vector<Example> examples;
};

// Those of a request for an image of this size. There is at least one.
std::vector<Prompt> read_prompts(const Options& request, int64_t width, int64_t height);

}  // namespace tachy::segment
