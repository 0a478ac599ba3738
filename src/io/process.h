// Another program, run for its output. No shell sees its arguments, and it never outlives this object.
#pragma once

#include <sys/types.h>

#include <cstdint>
#include <span>
#include <string>
#include <vector>

namespace tachy::io {

class Process {
 public:
  // The first argument is looked up in PATH. `advice` ends the message if it is not there.
  Process(std::vector<std::string> arguments, std::string_view advice);
  Process(const Process&) = delete;
  Process& operator=(const Process&) = delete;
  ~Process();

  // Returns how many bytes it wrote, which is all of them until the output ends. Throws after two silent minutes.
  size_t read(std::span<uint8_t> bytes);
  // The first line of its stderr; or how it failed, once its output has ended; or nothing.
  [[nodiscard]] std::string complaint() const;

 private:
  struct Descriptor {
    int number = -1;
    ~Descriptor();
  };

  void reap();

  std::string name_;
  Descriptor output_;
  Descriptor errors_;  // A file in memory, which unlike a pipe never fills.
  pid_t id_ = 0;       // While it runs.
  int status_ = 0;
};

}  // namespace tachy::io
