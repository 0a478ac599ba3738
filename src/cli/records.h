// Going through a recording, for the commands that read one.
#pragma once

#include <functional>
#include <string>

#include "serve/recording.h"

namespace tachy::cli {

// A record's name is its file's and its place there, such as "000001/000042".
using Visit = std::function<void(const std::string& name, const serve::Run& run, const serve::Record& record)>;
// An error of `visit` gets the record's name. Throws if there is no record.
void for_each_record(const std::vector<std::filesystem::path>& files, const Visit& visit);

struct Samples {
  std::vector<std::string> names;
  std::vector<Observation> observations;
  std::vector<std::vector<float>> actions;  // As recorded.
  std::vector<std::string> warnings;        // Each has been shown.
};
// At most `count` records, evenly spread. Throws if one of them does not fit the policy.
Samples read_samples(const std::filesystem::path& recording, size_t count, const Processor& processor);

}  // namespace tachy::cli
