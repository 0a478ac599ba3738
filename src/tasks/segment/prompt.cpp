#include "tasks/segment/prompt.h"

#include <fmt/ranges.h>

#include <algorithm>
#include <charconv>
#include <ranges>

#include "io/text/spaces.h"

namespace tachy::segment {
namespace {

constexpr auto kCorners = "four numbers for each box: left, top, right and bottom, in pixels";

// Perhaps in the brackets that Python prints.
std::vector<float> parse_corners(const std::string& key, const std::string& text) {
  std::string_view inside = io::trimmed(text);
  if ((inside.starts_with('[') && inside.ends_with(']')) || (inside.starts_with('(') && inside.ends_with(')'))) {
    inside = inside.substr(1, inside.size() - 2);
  }
  std::vector<float> corners;
  bool is_readable = true;
  for (const auto part : std::views::split(inside, ',')) {
    const std::string_view number = io::trimmed({part.begin(), part.end()});
    const auto [end, failure] = std::from_chars(number.begin(), number.end(), corners.emplace_back());
    is_readable &= failure == std::errc() && end == number.end();
  }
  if (is_readable && corners.size() == 4) return corners;
  throw Error("'{}' is '{:.100}'; expected {}, such as 40,25,300,180", key, text, kCorners);
}

std::vector<float> corners_of(const Field& field) {
  const auto* array = std::get_if<ArrayView>(&field.value);
  if (array == nullptr || array->type.is_text()) return parse_corners(field.key, text_of(field));
  const std::string expected = fmt::format("{}, such as [[40, 25, 300, 180]]", kCorners);
  const ArrayView numbers = numbers_of(field, 2, expected);
  if (numbers.shape.empty() || numbers.shape.back() != 4) throw unexpected(field, expected);
  return read_floats(numbers);
}

// Each item of a list is a field of its own, so a list of four numbers is four fields.
std::vector<float> all_corners(const std::vector<Field>& fields) {
  const auto is_number = [](const Field& field) {
    const auto* array = std::get_if<ArrayView>(&field.value);
    return array != nullptr && !array->type.is_text() && array->shape.empty();
  };
  const bool is_one_box = fields.size() == 4 && std::ranges::all_of(fields, is_number);
  std::vector<float> corners;
  for (const Field& field : fields) {
    std::ranges::copy(is_one_box ? std::vector{static_cast<float>(number_of(field))} : corners_of(field),
                      std::back_inserter(corners));
  }
  return corners;
}

// A box may hang over the edge, as those of a result do.
Example example_of(std::string_view key, std::span<const float> corners, float width, float height) {
  const auto fits = [](float from, float to, float side) {
    return to - from >= 1 && to - from <= 2 * side && from + to >= 0 && from + to <= 2 * side;
  };
  if (!fits(corners[0], corners[2], width) || !fits(corners[1], corners[3], height)) {
    throw Error("'{}' is {}; expected the left, top, right and bottom, in pixels, of a box in the {}x{} image", key,
                fmt::join(corners, ","), width, height);
  }
  return {corners[0] / width, corners[1] / height, corners[2] / width, corners[3] / height, key == kBox.name};
}

}  // namespace

std::vector<Prompt> read_prompts(const Options& request, int64_t width, int64_t height) {
  std::vector<Example> examples;
  for (const Option& option : {kBox, kNegativeBox}) {
    const std::vector<float> corners = all_corners(request.fields({option}));
    for (size_t at = 0; at < corners.size(); at += 4) {
      if (std::ssize(examples) == kMostExamples)
        throw Error("the request has over {} boxes; give fewer", kMostExamples);
      examples.push_back(example_of(option.name, std::span(corners).subspan(at, 4), static_cast<float>(width),
                                    static_cast<float>(height)));
    }
  }
  const std::vector<std::string> texts = request.texts(kPrompt);
  if (texts.empty() && examples.empty())
    throw Error("the request says nothing of what to find; give a prompt or a box");
  if (texts.empty()) return {{.examples = examples}};
  if (std::ssize(texts) > kMostPrompts) {
    throw Error("the request has {} prompts; expected at most {}", texts.size(), kMostPrompts);
  }
  if (texts.size() > 1 && !examples.empty()) {
    throw Error("boxes are examples for one prompt, and the request has {}; make a request for each", texts.size());
  }
  std::vector<Prompt> prompts;
  for (const std::string& text : texts) {
    check_prompt(text);
    if (io::trimmed(text).empty()) throw Error("a prompt is empty; name what to find, or give only boxes");
    prompts.push_back({text, examples});
  }
  return prompts;
}

}  // namespace tachy::segment
