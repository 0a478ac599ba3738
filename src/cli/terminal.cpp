#include "cli/terminal.h"

#include <fmt/format.h>
#include <unistd.h>

#include <cstdio>
#include <string>

#include "io/text/printable.h"

namespace tachy::cli {
namespace {

constexpr auto kEraseLine = "\r\033[K";

bool on_terminal() { return isatty(STDERR_FILENO) == 1; }

std::string progress_text(std::string_view task, int64_t done, int64_t total) {
  if (!on_terminal()) return fmt::format("{}...\n", task);
  if (done >= total) return kEraseLine;
  constexpr int64_t kBar = 20;
  return fmt::format("{}{} [{:<{}}] {}%", kEraseLine, task, std::string(kBar * done / total, '#'), kBar,
                     100 * done / total);
}

}  // namespace

void show_progress(std::string_view task, int64_t done, int64_t total) {
  static std::string shown;
  const std::string text = progress_text(task, done, total);
  if (text != shown) std::fputs(text.c_str(), stderr);
  shown = text;
}

void notify(std::string_view kind, std::string_view message) {
  std::fputs(fmt::format("{}{}: {}\n", on_terminal() ? kEraseLine : "", kind, io::printable(message)).c_str(), stderr);
}

}  // namespace tachy::cli
