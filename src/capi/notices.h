#pragma once

#include <fmt/core.h>

#include <cstdio>
#include <set>
#include <string>
#include <string_view>
#include <vector>

#include "io/text/printable.h"

namespace tachy::capi {

// Writes each of a model's choices and warnings to stderr, once.
class Notices {
 public:
  explicit Notices(bool quiet) : quiet_(quiet) {}

  void show(std::string_view kind, const std::vector<std::string>& texts) {
    for (const std::string& text : texts) {
      if (quiet_ || shown_.size() >= kMaxShown || !shown_.insert(text).second) continue;
      std::fputs(fmt::format("tachy: {}: {}\n", kind, io::printable(text)).c_str(), stderr);
    }
  }

 private:
  // Some quote a request, so there is no end of them.
  static constexpr size_t kMaxShown = 256;

  bool quiet_;
  std::set<std::string> shown_;
};

}  // namespace tachy::capi
