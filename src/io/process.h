// Another program, run for its output. No shell sees its arguments, and it never outlives this object.
#pragma once

#include <sys/types.h>

#include <cstdint>
#include <span>
#include <string>
#include <string_view>
#include <vector>

namespace tachy::io {

struct Descriptor {
  int number = -1;
  ~Descriptor();
};

// A file for a `Process` to read or to write. It is in no folder, so nothing is left of it however this program ends.
class MemoryFile {
 public:
  explicit MemoryFile(std::span<const std::byte> contents = {});
  MemoryFile(const MemoryFile&) = delete;
  MemoryFile& operator=(const MemoryFile&) = delete;

  [[nodiscard]] int descriptor() const { return file_.number; }
  [[nodiscard]] std::string path() const;
  [[nodiscard]] std::string contents() const;

 private:
  Descriptor file_;
};

class Process {
 public:
  // The first argument is looked up in PATH. `advice` ends the message if it is not there. The program can open
  // the `files` by their paths.
  Process(std::vector<std::string> arguments, std::string_view advice, std::span<const MemoryFile* const> files = {});
  Process(const Process&) = delete;
  Process& operator=(const Process&) = delete;
  ~Process();

  // Returns how many bytes it wrote, which is all of them until the output ends. Throws after two silent minutes.
  size_t read(std::span<uint8_t> bytes);
  // The first line of its stderr; or how it failed, once its output has ended; or nothing.
  [[nodiscard]] std::string complaint() const;

 private:
  void reap();

  std::string name_;
  Descriptor output_;
  Descriptor errors_;  // A file in memory, which unlike a pipe never fills.
  pid_t id_ = 0;       // While it runs.
  int status_ = 0;
};

}  // namespace tachy::io
