#include "models/cosmos3/caption.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <map>
#include <nlohmann/json.hpp>

#include "core/error.h"
#include "io/json.h"
#include "io/text/pattern.h"
#include "io/tokenizers/tokenizer_config.h"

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

constexpr auto kBefore = "\n<|im_start|>system\n<|im_end|>\n<|im_start|>user\n";
// The template's end, and the two tokens that the pipeline adds.
constexpr auto kAfter = "<|im_end|>\n<|im_start|>assistant\n<think>\n<|im_end|><|vision_start|>";
constexpr std::array<std::string_view, 4> kControls{"<|im_start|>", "<|im_end|>", "<|vision_start|>", "<think>"};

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
    : tokenizer_(folder / "text_tokenizer/tokenizer.json", kControls) {
  const fs::path index = folder / "model_index.json";
  // diffusers takes its absence for true.
  if (const auto asks = io::Json::read(index).find("default_use_system_prompt"); !asks || asks->boolean()) {
    throw Error("{} asks for a system prompt; expected \"default_use_system_prompt\": false, as Cosmos3-Edge has",
                index.string());
  }
  const fs::path files = folder / "text_tokenizer";
  for (const std::string_view control : std::span(kControls).first(3)) {
    if (!tokenizer_.added_token(control)) throw Error("{} has no token {}, as Edge's has", files.string(), control);
  }
  const io::Json config = io::Json::read(files / "tokenizer_config.json");
  if (const auto eos = config.find("eos_token")) {
    const io::Json text = eos->is_object() ? (*eos)["content"] : *eos;
    if (text.string() != "<|im_end|>") throw text.unexpected("<|im_end|>");
  }

  const std::string source = io::read_template_source(files);
  const auto lacks = [&](std::string_view part) { return source.find(part) == std::string::npos; };
  if (lacks("<|im_start|>system") || lacks("<think>")) {
    warnings_.push_back(
        fmt::format("the chat template in {} is not Cosmos3-Edge's, in which the caption is written", files.string()));
  }
}

std::vector<int32_t> CaptionTokenizer::encode(const std::string& caption) const {
  using enum io::Tokenizer::Specials;
  std::vector<int32_t> tokens = tokenizer_.encode(
      std::array<io::Tokenizer::Passage, 3>{{{kBefore, as_tokens}, {caption, as_text}, {kAfter, as_tokens}}});
  if (std::ssize(tokens) > kMostCaptionTokens) {
    throw Error("the caption is {} tokens; expected at most {}. Shorten the prompt", tokens.size(), kMostCaptionTokens);
  }
  return tokens;
}

}  // namespace tachy::cosmos3
