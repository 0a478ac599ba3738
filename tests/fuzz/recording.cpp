#include "tasks/policy/recording/recording.h"

#include <xxhash.h>

#include <array>
#include <cstring>

#include "fuzz/fuzz.h"
#include "tasks/policy/recording/limit.h"

namespace {

// A fuzzer cannot guess a checksum, and would never get past one.
std::string with_checksums_mended(std::string file) {
  std::array<uint64_t, 3> header{};
  for (size_t at = file.find('\n') + 1; at + sizeof header <= file.size(); at += sizeof header + header[0]) {
    std::memcpy(header.data(), &file[at], sizeof header);
    if (header[0] > file.size() - at - sizeof header) break;
    header = {header[0], ~header[0], XXH3_64bits(&file[at + sizeof header], header[0])};
    std::memcpy(&file[at], header.data(), sizeof header);
  }
  return file;
}

}  // namespace

void tachy::fuzz::read(std::string_view input) {
  if (const auto bytes = parse_size(input)) require(*bytes >= 0 && !size_text(*bytes).empty());
  const auto file = write(workspace() / "input.tachy", with_checksums_mended(std::string(input)));
  for_each_record({file}, Reporter().log, [](const std::string&, const RecordingReader& reader, const Record& record) {
    RecordingReader again = reader;
    require(!encode_head(again.run()).empty() && encode_record(record) == encode_record(again.next().value()));
  });
}
