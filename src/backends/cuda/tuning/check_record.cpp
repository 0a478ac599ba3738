#include "backends/cuda/tuning/check_record.h"

#include <fmt/format.h>
#include <sys/file.h>

#include <algorithm>
#include <cerrno>
#include <chrono>
#include <sstream>
#include <thread>

#include "backends/cuda/cache.h"
#include "backends/cuda/compiler.h"

namespace tachy::cuda {

CheckRecord::CheckRecord(const Gpu& gpu, const std::string& variant) {
  constexpr int kMethod = 1;  // Raise it when the check or this file's format changes.
  // Only NVIDIA's kernel module knows the driver's own release.
  const std::string driver = driver_version().value_or(Version{}).text() + read_cached("/proc/driver/nvidia/version");
  const std::string setting =
      fmt::format("{} {} {} {} {} {} {}", kMethod, gpu.name, driver, compiler_digest(gpu.capability),
                  CublasLt::version(), Cudnn::version(), variant);
  path_ = cache_folder() / "checks" / fmt::format("sm{}x{}-{}", gpu.capability, gpu.multiprocessors, digest(setting));
  read();
}

// A line is "kernel", a digest and a fault; or "step", a signature and names. Tabs part them.
void CheckRecord::read() {
  std::istringstream lines(read_checksummed(path_).value_or(""));
  for (std::string line; std::getline(lines, line);) {
    std::istringstream fields(line);
    std::string kind;
    std::string key;
    std::getline(std::getline(fields, kind, '\t'), key, '\t');
    if (kind == "kernel") std::getline(fields, faults[key]);
    if (kind != "step") continue;
    std::vector<std::string>& names = rankings[key] = {};
    for (std::string name; std::getline(fields, name, '\t');) names.push_back(name);
  }
}

bool CheckRecord::save() const {
  std::string text = "\n";
  for (auto [key, fault] : faults) {
    std::ranges::replace(fault, '\n', ' ');
    text += fmt::format("kernel\t{}\t{}\n", key, fault);
  }
  for (const auto& [key, names] : rankings) text += fmt::format("step\t{}\t{}\n", key, fmt::join(names, "\t"));
  return lock_ && write_checksummed(path_, text);
}

bool CheckRecord::lock(const Progress& progress) {
  constexpr auto kWaiting = "Waiting for another process to check this GPU";
  constexpr auto kPause = std::chrono::milliseconds(100);
  constexpr int64_t kPauses = std::chrono::minutes(10) / kPause;  // Its holder may have been stopped.
  std::error_code ignored;
  std::filesystem::create_directories(path_.parent_path(), ignored);
  std::FILE* file = std::fopen((path_.string() + ".lock").c_str(), "ae");
  if (!file) return false;
  lock_.reset(file, [](std::FILE* opened) { std::fclose(opened); });
  int64_t pauses = 0;
  // A file system without locks is used without.
  for (; pauses < kPauses && flock(fileno(file), LOCK_EX | LOCK_NB) != 0 && errno == EWOULDBLOCK; ++pauses) {
    progress(kWaiting, pauses, kPauses);
    std::this_thread::sleep_for(kPause);
  }
  if (pauses > 0) progress(kWaiting, kPauses, kPauses);
  if (pauses == kPauses) lock_.reset();
  read();
  return save();
}

}  // namespace tachy::cuda
