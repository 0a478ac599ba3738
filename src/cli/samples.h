// What `tachy check` and `tachy calibrate` try a model on.
#pragma once

#include <memory>

#include "cli/check.h"
#include "tools/accuracy/subject.h"

namespace tachy::cli {

struct Samples {
  std::unique_ptr<accuracy::Subject> subject;
  int64_t joints = 0;
  std::vector<std::string> names;
  std::vector<std::string> prompts;
  std::vector<std::string> warnings;  // Each has been shown.
  // A recording's own actions, beside the model's. Videos have none.
  std::function<accuracy::Chunks(const accuracy::Chunks&)> recorded;
};

// Evenly spread records of a recording or, for Cosmos3, windows of videos. Throws if one does not fit the model.
Samples read_samples(const DataArguments& data);

}  // namespace tachy::cli
