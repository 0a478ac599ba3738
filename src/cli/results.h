// A request's results as files.
#pragma once

#include <filesystem>
#include <string>
#include <string_view>
#include <vector>

#include "engine/model.h"

namespace tachy::cli {

struct ResultFiles {
  std::filesystem::path main;
  std::vector<std::pair<std::string_view, std::filesystem::path>> further;  // By the key of each one's field.

  // Throws if one cannot be written, or is named as another kind of file, so that no long work is lost.
  void check(const Task& task) const;
  [[nodiscard]] bool exist() const;
  // The main one comes last, so the others are there if it is. Returns its size or its shape.
  std::string write(const Task& task, const Result& result) const;  // NOLINT(modernize-use-nodiscard)
};

// Those of a form such as "FILE.wav|FILE.flac".
std::vector<std::string> extensions_of(std::string_view form);

}  // namespace tachy::cli
