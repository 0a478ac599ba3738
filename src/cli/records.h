// Going through a recording, for the commands that read one.
#pragma once

#include <functional>
#include <string>

#include "tasks/policy/recording/recording.h"

namespace tachy::cli {

// A record's name is its file's and its place there, such as "000001/000042".
using Visit = std::function<void(const std::string& name, const serve::Run& run, const serve::Record& record)>;
// An error of `visit` gets the record's name. Throws if there is no record.
void for_each_record(const std::vector<std::filesystem::path>& files, const Visit& visit);

}  // namespace tachy::cli
