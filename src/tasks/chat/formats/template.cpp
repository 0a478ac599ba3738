#include "tasks/chat/formats/template.h"

#include <xxhash.h>

#include <algorithm>
#include <array>

#include "io/text/spaces.h"
#include "io/tokenizers/tokenizer_config.h"

namespace tachy {
namespace {

namespace fs = std::filesystem;

// tools/oracle/chat.py prints them.
constexpr auto kTested = std::to_array<uint64_t>({
    0xee1d2baa49816bb7,  // gemma_large
    0x6b025fb2ff9052d9,  // gemma_small
    0xa8323b0f6e6a24a5,  // gemma_large_april
    0x4877e3d855886569,  // gemma_large_april
    0x357398fa3aa9e46e,  // gemma_small_april
    0xb67097de3f402358,  // gemma_small_april
    0xc9e0155c80737cf2,  // qwen3
    0x0283f874ff58d644,  // qwen3
    0x8fb5d937b1e8f5d0,  // qwen3_instruct
    0x0851ab9cd45ab48a,  // qwen3_instruct_july
    0xbdee364f122d2352,  // qwen3_thinking
    0x99ab995e9629dacd,  // smollm2
    0x9799ad6e2dea0594,  // llama3
    0xb97891b7adc1beb8,  // llama3
    0x6ca7779b7730196a,  // llama3_1
    0xc3d57e38f5ff0756,  // llama3_2
});

std::optional<ChatFormat> format_like(std::string_view written) {
  std::string source;  // Jinja's strings may spell a line break either way.
  for (size_t at = 0; at < written.size();) {
    const bool is_break = written.substr(at, 2) == "\\n";
    source += is_break ? '\n' : written[at];
    at += is_break ? 2 : 1;
  }
  if (contains(source, "<|turn>")) return gemma_format(source);
  if (contains(source, "<|start_header_id|>")) return llama_format(source);
  if (contains(source, "<|im_start|>"))
    return contains(source, "<tool_call>") ? qwen_format(source) : chatml_format(source);
  return std::nullopt;
}

ChatFormat refusing(const std::string& reason) {
  return {.write = [reason](const Conversation& /*conversation*/) -> ChatPrompt { throw Error("{}", reason); }};
}

}  // namespace

bool is_tested_template(uint64_t hash) { return std::ranges::count(kTested, hash) > 0; }

ChatTemplate read_chat_template(const fs::path& folder) {
  const std::string source(io::trimmed(io::read_template_source(folder)));
  if (source.empty()) return {refusing("the model has no chat template, so it only takes a raw prompt")};
  const std::optional<ChatFormat> format = format_like(source);
  if (!format) {
    const std::string reason =
        "the model's chat template is not like Gemma 4's, Qwen3's, Llama 3's or ChatML, so it only takes a raw prompt";
    return {refusing(reason), reason};
  }
  if (is_tested_template(XXH3_64bits(source.data(), source.size()))) return {*format};
  return {*format, fmt::format("the model's chat template is not one that tachy knows; prompts are written as for {}, "
                               "and may differ from the template's",
                               format->name)};
}

}  // namespace tachy
