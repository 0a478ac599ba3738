// Text that arrives as bytes, and is given out once nothing that follows can change it.
#pragma once

#include <span>
#include <string>
#include <string_view>

namespace tachy {

class GrowingText {
 public:
  // The text ends before the first of `stops`, which must outlive it.
  explicit GrowingText(std::span<const std::string> stops = {}) : stops_(stops) {}

  // What is not UTF-8 becomes U+FFFD.
  void append(std::string_view bytes);
  // Drops `label` if that is what comes next, and line breaks until there is any text.
  void skip(std::string_view label = "");
  // Line breaks at the end wait for more text, so that `finish` may drop them.
  void hold_line_breaks() { holds_line_breaks_ = true; }
  void finish(bool drops_line_breaks);

  // What has become certain since the last call. It is valid until the text changes.
  std::string_view take();
  [[nodiscard]] const std::string& text() const { return text_; }
  [[nodiscard]] bool has_stopped() const { return has_stopped_; }

 private:
  void decode();
  void cut_at_stop();

  std::span<const std::string> stops_;
  std::string_view label_;
  std::string bytes_;  // The start of a character, or of the label.
  std::string text_;
  size_t taken_ = 0;
  bool skips_line_breaks_ = false;
  bool holds_line_breaks_ = false;
  bool has_stopped_ = false;
  bool is_finished_ = false;
};

}  // namespace tachy
