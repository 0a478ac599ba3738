#include "io/process.h"

#include <fcntl.h>
#include <poll.h>
#include <spawn.h>
#include <sys/mman.h>
#include <sys/wait.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <csignal>
#include <cstring>

#include "core/error.h"
#include "io/file.h"

namespace tachy::io {
namespace {

constexpr int kPatienceMs = 120'000;
constexpr int kPipeBytes = 1 << 20;

}  // namespace

Descriptor::~Descriptor() {
  if (number >= 0) close(number);
}

MemoryFile::MemoryFile(std::span<const std::byte> contents) {
  const auto failed = [] { return Error("cannot make a file in memory: {}", std::strerror(errno)); };
  // If a standard stream is closed, its number is free, and a child would have its own stream there.
  const Descriptor any{memfd_create("file", MFD_CLOEXEC)};
  if (any.number >= 0) file_.number = fcntl(any.number, F_DUPFD_CLOEXEC, STDERR_FILENO + 1);
  if (file_.number < 0) throw failed();
  while (!contents.empty()) {
    const ssize_t count = TEMP_FAILURE_RETRY(::write(file_.number, contents.data(), contents.size()));
    if (count <= 0) throw failed();
    contents = contents.subspan(count);
  }
}

std::string MemoryFile::path() const { return fmt::format("/proc/self/fd/{}", file_.number); }

std::string MemoryFile::contents() const { return std::string(map_file(path()).bytes()); }

Process::Process(std::vector<std::string> arguments, std::string_view advice, std::span<const MemoryFile* const> files)
    : name_(arguments.at(0)) {
  const auto cannot_run = [&](int failure) { return Error("cannot run {}: {}", name_, std::strerror(failure)); };
  std::array<int, 2> ends{};
  errors_.number = memfd_create("stderr", MFD_CLOEXEC);
  if (errors_.number < 0 || pipe2(ends.data(), O_CLOEXEC) != 0) throw cannot_run(errno);
  output_.number = ends[0];
  const Descriptor its_end{ends[1]};
  fcntl(output_.number, F_SETPIPE_SZ, kPipeBytes);

  std::vector<char*> pointers(arguments.size() + 1);
  std::ranges::transform(arguments, pointers.begin(), [](std::string& argument) { return argument.data(); });
  posix_spawn_file_actions_t actions;
  posix_spawn_file_actions_init(&actions);
  posix_spawn_file_actions_adddup2(&actions, its_end.number, STDOUT_FILENO);
  posix_spawn_file_actions_adddup2(&actions, errors_.number, STDERR_FILENO);
  posix_spawn_file_actions_addopen(&actions, STDIN_FILENO, "/dev/null", O_RDONLY, 0);
  // Copying a descriptor onto itself keeps it open in the child.
  for (const MemoryFile* file : files)
    posix_spawn_file_actions_adddup2(&actions, file->descriptor(), file->descriptor());
  const int failure = posix_spawnp(&id_, name_.c_str(), &actions, nullptr, pointers.data(), environ);
  posix_spawn_file_actions_destroy(&actions);
  if (failure == ENOENT) throw Error("{} is not on the PATH; {}", name_, advice);
  if (failure != 0) throw cannot_run(failure);
}

Process::~Process() {
  // A host that ignores SIGCHLD has no zombies, so the id of a child that has ended may be another's by now.
  if (id_ == 0 || waitpid(id_, nullptr, WNOHANG) != 0) return;
  kill(id_, SIGKILL);
  reap();
}

void Process::reap() {
  TEMP_FAILURE_RETRY(waitpid(id_, &status_, 0));
  id_ = 0;
}

size_t Process::read(std::span<uint8_t> bytes) {
  size_t done = 0;
  while (id_ != 0 && done < bytes.size()) {
    pollfd ready{.fd = output_.number, .events = POLLIN};
    if (TEMP_FAILURE_RETRY(poll(&ready, 1, kPatienceMs)) == 0) {
      throw Error("{} gave nothing for {} seconds", name_, kPatienceMs / 1000);
    }
    const ssize_t count = TEMP_FAILURE_RETRY(::read(output_.number, &bytes[done], bytes.size() - done));
    if (count < 0) throw Error("cannot read from {}: {}", name_, std::strerror(errno));
    if (count == 0) reap();
    done += count;
  }
  return done;
}

std::string Process::complaint() const {
  std::string text(400, '\0');
  text.resize(std::max<ssize_t>(pread(errors_.number, text.data(), text.size(), 0), 0));
  if (!text.empty()) return text.substr(0, text.find('\n', 1));
  if (WIFSIGNALED(status_)) return fmt::format("{} was ended by signal {}", name_, WTERMSIG(status_));
  return status_ == 0 ? "" : fmt::format("{} ended with status {}", name_, WEXITSTATUS(status_));
}

}  // namespace tachy::io
