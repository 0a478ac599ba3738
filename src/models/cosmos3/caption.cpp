#include "models/cosmos3/caption.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <map>
#include <nlohmann/json.hpp>

#include "core/error.h"
#include "io/json.h"
#include "io/text/pattern.h"

namespace tachy::cosmos3 {
namespace {

namespace fs = std::filesystem;

const std::map<std::string_view, std::string_view> kFramings{
    {"ego_view", "This video is captured from a first-person perspective looking at the scene."},
    {"third_person_view",
     "This video is captured from a third-person perspective looking towards the agent from the front."},
    {"wrist_view", "This video is captured from a wrist-mounted camera."},
    {"concat_view", "This video contains concatenated views from multiple camera perspectives."},
};
constexpr std::array<std::pair<int, int>, 5> kAspects{{{1, 1}, {4, 3}, {3, 4}, {16, 9}, {9, 16}}};

// The pipeline adds them after the template's text.
constexpr std::array<std::string_view, 2> kLastTokens{"<|im_end|>", "<|vision_start|>"};

std::string sentence_of(std::string_view prompt) {
  if (!io::is_utf8(prompt)) throw Error("the prompt is not UTF-8");
  // What lies between Python's white space.
  static const io::Pattern kWord = io::Pattern::regex(R"([^\p{Z}\t-\r\x1c-\x1f\x85]+)");
  const std::vector<std::string_view> words = kWord.matches(prompt);
  if (words.empty()) return "";
  const std::string text(words.front().begin(), words.back().end());
  return text.ends_with('.') || text.ends_with('!') || text.ends_with('?') ? text : text + '.';
}

}  // namespace

std::string write_caption(std::string_view prompt, std::string_view viewpoint, const WindowShape& shape, double fps) {
  if (!kFramings.contains(viewpoint)) {
    throw Error("the viewpoint is '{:.40}'; expected ego_view, third_person_view, wrist_view or concat_view",
                viewpoint);
  }
  const double seconds = static_cast<double>(shape.frames) / fps;
  const int64_t end = std::llrint(seconds);  // Halves go to even, as in Python.
  const double aspect = static_cast<double>(shape.width) / static_cast<double>(shape.height);
  const auto [across, down] = std::ranges::min(
      kAspects, {}, [&](auto each) { return std::abs(static_cast<double>(each.first) / each.second - aspect); });
  return fmt::format(R"({{"cinematography": {{"framing": "{}"}}, )"
                     R"("actions": [{{"time": "0:00-{}:{:02}", "description": {}}}], "duration": "{}s", )"
                     R"("fps": {}{}, "resolution": {{"H": {}, "W": {}}}, "aspect_ratio": "{},{}"}})",
                     kFramings.at(viewpoint), end / 60, end % 60,
                     nlohmann::json(sentence_of(prompt)).dump(-1, ' ', /*ensure_ascii=*/true),
                     static_cast<int64_t>(seconds), fps, fps == std::floor(fps) ? ".0" : "", shape.height, shape.width,
                     across, down);
}

CaptionTokenizer::CaptionTokenizer(const fs::path& folder)
    : template_(io::ChatTemplate::read(folder / "text_tokenizer")),
      tokenizer_(folder / "text_tokenizer/tokenizer.json", template_.literals()) {
  const fs::path index = folder / "model_index.json";
  // diffusers takes its absence for true.
  if (const auto asks = io::Json::read(index).find("default_use_system_prompt"); !asks || asks->boolean()) {
    throw Error("{} asks for a system prompt; expected \"default_use_system_prompt\": false, as Cosmos3-Edge has",
                index.string());
  }
  const fs::path files = folder / "text_tokenizer";
  for (const std::string_view control : kLastTokens) {
    if (!tokenizer_.added_token(control)) throw Error("{} has no token {}, as Edge's has", files.string(), control);
  }
  const io::Json config = io::Json::read(files / "tokenizer_config.json");
  if (const auto eos = config.find("eos_token")) {
    const io::Json text = eos->is_object() ? (*eos)["content"] : *eos;
    if (text.string() != "<|im_end|>") throw text.unexpected("<|im_end|>");
  }
}

std::vector<int32_t> CaptionTokenizer::encode(const std::string& caption) const {
  const auto message = io::jinja::Value::dict(io::chat_message("user", caption));
  std::vector<int32_t> tokens = tokenizer_.encode(template_.apply({message}, {{"add_vision_id", false}}));
  for (const std::string_view last : kLastTokens) tokens.push_back(tokenizer_.added_token(last).value());
  if (std::ssize(tokens) > kMostCaptionTokens) {
    throw Error("the caption is {} tokens; expected at most {}. Shorten the prompt", tokens.size(), kMostCaptionTokens);
  }
  return tokens;
}

}  // namespace tachy::cosmos3
