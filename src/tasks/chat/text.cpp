#include "tasks/chat/text.h"

#include <algorithm>
#include <cstdint>

namespace tachy {
namespace {

struct Character {
  size_t size = 1;   // As its first byte promises.
  size_t valid = 0;  // How many of its bytes are there and right.
};

// By the Unicode standard's table of well-formed sequences.
Character first_character(std::string_view bytes) {
  const auto first = static_cast<uint8_t>(bytes.front());
  if (first < 0xC2 || first > 0xF4) return {.valid = first < 0x80 ? 1U : 0U};
  Character character{.size = first < 0xE0 ? 2U : first < 0xF0 ? 3U : 4U, .valid = 1};
  uint8_t lowest = first == 0xE0 ? 0xA0 : first == 0xF0 ? 0x90 : 0x80;
  uint8_t highest = first == 0xED ? 0x9F : first == 0xF4 ? 0x8F : 0xBF;
  for (const uint8_t byte : bytes.substr(1, character.size - 1)) {
    if (byte < lowest || byte > highest) break;
    ++character.valid;
    lowest = 0x80;
    highest = 0xBF;
  }
  return character;
}

}  // namespace

void GrowingText::append(std::string_view bytes) {
  if (has_stopped_) return;
  bytes_ += bytes;
  if (bytes_.size() < label_.size() && label_.starts_with(bytes_)) return;
  if (bytes_.starts_with(label_)) bytes_.erase(0, label_.size());
  label_ = {};
  decode();
}

void GrowingText::skip(std::string_view label) {
  label_ = label;
  skips_line_breaks_ = true;
}

void GrowingText::finish(bool drops_line_breaks) {
  is_finished_ = true;
  if (!has_stopped_) decode();
  if (drops_line_breaks) text_.resize(std::max(taken_, text_.find_last_not_of('\n') + 1));
}

void GrowingText::decode() {
  std::string_view rest = bytes_;
  while (!rest.empty()) {
    const auto [size, valid] = first_character(rest);
    if (valid < size && valid == rest.size() && !is_finished_) break;
    if (!(skips_line_breaks_ && text_.empty() && rest.front() == '\n'))
      text_ += valid == size ? rest.substr(0, size) : "\uFFFD";
    rest.remove_prefix(std::max<size_t>(valid, 1));
  }
  bytes_.erase(0, bytes_.size() - rest.size());
  cut_at_stop();
}

// `take` keeps back whatever may start one.
void GrowingText::cut_at_stop() {
  size_t end = std::string::npos;
  for (const std::string& stop : stops_) end = std::min(end, text_.find(stop, taken_));
  has_stopped_ = end != std::string::npos;
  if (has_stopped_) text_.resize(end);
}

std::string_view GrowingText::take() {
  const std::string_view fresh = std::string_view(text_).substr(taken_);
  size_t size = fresh.size();
  if (!is_finished_) {
    const auto may_stop = [&](size_t at) {
      return std::ranges::any_of(stops_, [&](const std::string& stop) { return stop.starts_with(fresh.substr(at)); });
    };
    for (size = 0; size < fresh.size() && !may_stop(size);) ++size;
    if (holds_line_breaks_) size = fresh.substr(0, size).find_last_not_of('\n') + 1;
  }
  taken_ += size;
  return fresh.substr(0, size);
}

}  // namespace tachy
