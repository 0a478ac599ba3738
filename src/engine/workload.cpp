#include "engine/workload.h"

#include <algorithm>
#include <ranges>

#include "io/file.h"
#include "io/json.h"
#include "io/text/spaces.h"

namespace tachy {

Output output_of(const io::Image& image) {
  Output output{std::vector<float>(image.rgb.size())};
  std::ranges::transform(image.rgb, output.normalized.begin(), [](float level) { return level / 127.5F - 1; });
  return output;
}

std::vector<size_t> spread(size_t count, size_t total) {
  std::vector<size_t> chosen(std::min(count, total));
  for (size_t i = 0; i < chosen.size(); ++i) {
    const size_t first = i * total / chosen.size();
    chosen[i] = first + (i * 2654435761 >> 16) % ((i + 1) * total / chosen.size() - first);
  }
  return chosen;
}

std::vector<std::pair<std::string, std::string>> choose_lines(const std::filesystem::path& file, size_t count) {
  const io::MappedFile mapped = io::map_file(file);
  std::string_view text = mapped.bytes();
  if (text.starts_with("\xEF\xBB\xBF")) text.remove_prefix(3);
  if (!io::is_utf8(text) || text.find('\0') != std::string_view::npos) {
    throw Error("{} is not UTF-8 text; expected one sample on each line", file.string());
  }
  std::vector<std::pair<size_t, std::string_view>> lines;
  for (size_t number = 1; const auto part : std::views::split(text, '\n')) {
    if (const auto line = io::trimmed({part.begin(), part.end()}); !line.empty()) lines.emplace_back(number, line);
    ++number;
  }
  if (lines.empty()) throw Error("{} is blank; expected one sample on each line", file.string());
  std::vector<std::pair<std::string, std::string>> chosen;
  for (const size_t i : spread(count, lines.size())) {
    chosen.emplace_back(fmt::format("line {}", lines[i].first), lines[i].second);
  }
  return chosen;
}

}  // namespace tachy
