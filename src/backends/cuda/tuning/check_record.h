// What first loads have found on one GPU with one set of NVIDIA's software, kept in the cache.
#pragma once

#include <filesystem>
#include <map>
#include <memory>
#include <string>

#include "backends/cuda/tuning/tuner.h"

namespace tachy::cuda {

// Lines are added and never changed, so a plan that has loaded once always gets the same kernels.
class CheckRecord {
 public:
  // `variant` is whatever else could change a result. A file that is missing or damaged reads as empty.
  CheckRecord(const Gpu& gpu, const std::string& variant);

  // Waits until no other process is adding to the record, and reads it again. Returns whether it can be saved.
  bool lock(const Progress& progress);
  // Does nothing without the lock. Returns whether it is on disk.
  [[nodiscard]] bool save() const;
  [[nodiscard]] const std::filesystem::path& path() const { return path_; }

  // By a digest of the launch: what is wrong with it, or nothing if it agrees with the CPU.
  std::map<std::string, std::string> faults;
  // A signature that is listed without names has been passed over, and is not timed later.
  Rankings rankings;

 private:
  void read();

  std::filesystem::path path_;
  std::shared_ptr<std::FILE> lock_;
};

}  // namespace tachy::cuda
