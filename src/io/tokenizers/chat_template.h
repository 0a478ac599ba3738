// A tokenizer's chat template, applied as transformers' `apply_chat_template` does.
#pragma once

#include <filesystem>
#include <optional>
#include <string_view>
#include <vector>

#include "io/jinja/template.h"
#include "io/tokenizers/tokenizer.h"

namespace tachy::io {

// {"role": ..., "content": ...}. The role is markup, since templates build control tokens from it.
jinja::Members chat_message(std::string_view role, std::string_view content);

class ChatTemplate {
 public:
  // Both read the tokenizer's folder, and throw for a template that is not supported. `read` throws without one too.
  static std::optional<ChatTemplate> find(const std::filesystem::path& folder);
  static ChatTemplate read(const std::filesystem::path& folder);

  // Ends with the generation prompt. Only what the template itself wrote may become a control token.
  [[nodiscard]] std::vector<Tokenizer::Passage> apply(jinja::Items messages, jinja::Variables variables = {}) const;

  // The texts that the template can write. They tell the tokenizer which added tokens are control tokens.
  [[nodiscard]] const std::vector<std::string>& literals() const { return literals_; }

 private:
  ChatTemplate(jinja::Template usual, std::optional<jinja::Template> with_tools)
      : usual_(std::move(usual)), with_tools_(std::move(with_tools)) {}

  void read_special_tokens(const std::filesystem::path& folder, const Json& config);
  void check_it_writes_messages() const;

  jinja::Template usual_;
  std::optional<jinja::Template> with_tools_;  // The one that transformers names "tool_use".
  jinja::Variables defaults_;
  std::vector<std::string> literals_;
};

std::string joined(std::span<const Tokenizer::Passage> passages);

}  // namespace tachy::io
