#include "models/groot/prompt.h"

#include <utf8proc.h>

#include <algorithm>
#include <array>

#include "engine/model.h"
#include "io/file.h"
#include "io/jinja/template.h"
#include "io/text/spaces.h"
#include "io/tokenizers/tokenizer.h"

namespace tachy::groot {
namespace {

using enum io::Tokenizer::Specials;

constexpr auto kOpening = "<|im_start|>user\n";
constexpr auto kImageStart = "<|vision_start|>";
constexpr auto kImageEnd = "<|vision_end|>";
constexpr auto kClosing = "<|im_end|>\n";
constexpr auto kDefaultTask = "Perform the task.";

bool is_cased(int32_t letter) { return utf8proc_tolower(letter) != utf8proc_toupper(letter); }

// As Python lowers it, and with only what Python takes for letters, numbers, spaces and the underscore.
std::string formalized(std::string_view task) {
  std::vector<int32_t> letters;
  for (utf8proc_ssize_t size = 0; !task.empty(); task.remove_prefix(size)) {
    const auto* bytes = reinterpret_cast<const uint8_t*>(task.data());
    size = std::max<utf8proc_ssize_t>(utf8proc_iterate(bytes, std::ssize(task), &letters.emplace_back()), 1);
  }
  std::string text;
  for (size_t i = 0; i < letters.size(); ++i) {
    const bool ends_word = i > 0 && is_cased(letters[i - 1]) && (i + 1 == letters.size() || !is_cased(letters[i + 1]));
    const int32_t lower = letters[i] == U'Σ' && ends_word ? U'ς' : utf8proc_tolower(letters[i]);
    std::array<uint8_t, 4> bytes{};
    const std::string letter(bytes.begin(), bytes.begin() + utf8proc_encode_char(lower, bytes.data()));
    const char kind = *utf8proc_category_string(lower);
    if (kind == 'L' || kind == 'N' || lower == '_' || io::trimmed(letter).empty()) text += letter;
  }
  return text;
}

const io::Tokenizer& qwens(const PolicyTokenizer& tokenizer) {
  const io::Tokenizer* own = tokenizer.transformers();
  for (const char* control : {"<|im_start|>", "<|im_end|>", kImageStart, kImageEnd}) {
    if (own != nullptr && own->added_token(control)) continue;
    throw Error("the tokenizer has no token {}; expected the tokenizer.json of Cosmos-Reason2 or Qwen3-VL", control);
  }
  if (own->first_tokens().empty() && own->last_tokens().empty()) return *own;
  throw Error("the tokenizer's post_processor adds tokens to a text, which Qwen3-VL's does not; that is not supported");
}

}  // namespace

std::vector<int32_t> prompt_tokens(const PolicyTokenizer& tokenizer, std::string_view task, int64_t images,
                                   bool formalizes) {
  std::string before = kOpening;
  for (int64_t i = 0; i < images; ++i) before.append(kImageStart).append(kImageEnd);
  std::string text(task.empty() ? kDefaultTask : task);
  if (formalizes) text = formalized(text);
  const std::vector<io::Tokenizer::Passage> passages{
      {before, as_tokens}, {text.empty() ? kDefaultTask : text, as_text}, {kClosing, as_tokens}};
  return qwens(tokenizer).encode(passages);
}

int64_t opening_length(const PolicyTokenizer& tokenizer) {
  return std::ssize(qwens(tokenizer).encode(kOpening, as_tokens));
}

void check_chat_template(const std::filesystem::path& folder) {
  const std::filesystem::path own = folder / "chat_template.jinja";
  const std::filesystem::path file = exists(own) ? own : folder / "tokenizer_config.json";
  const std::string source = file == own ? std::string(io::map_file(own).bytes()) : setting_in(file, "chat_template");
  if (source.empty()) return;
  constexpr auto kTurn =
      R"([{"role": "user", "content": [{"type": "image", "image": ""}, {"type": "image", "image": ""},
                                                          {"type": "text", "text": "Go."}]}])";
  const io::jinja::Variables variables{{"messages", io::jinja::Value::from_json(io::Json::parse(kTurn, "a turn"))},
                                       {"add_generation_prompt", false}};
  const std::string written = io::jinja::to_utf8(io::jinja::Template(source, file.string()).render(variables));
  const std::string image = fmt::format("{}<|image_pad|>{}", kImageStart, kImageEnd);
  const std::string expected = fmt::format("{0}{1}{1}Go.{2}", kOpening, image, kClosing);
  if (written == expected) return;
  throw Error("{} writes the prompt {:.300}; expected Qwen3-VL's, {}", file.string(), io::json_string(written),
              io::json_string(expected));
}

}  // namespace tachy::groot
