#include "backends/cuda/compiler.h"

#include <algorithm>
#include <array>
#include <map>
#include <mutex>
#include <optional>

#include "backends/cuda/architecture.h"
#include "backends/cuda/cache.h"
#include "backends/cuda/embedded.h"
#include "backends/cuda/libraries/nvrtc.h"
#include "backends/cuda/parallel.h"
#include "core/error.h"

namespace tachy::cuda {
namespace {

std::string first_error(const std::string& log) {
  const size_t line_break = log.rfind('\n', log.find("error"));
  const size_t start = line_break == std::string::npos || line_break + 1 == log.size() ? 0 : line_break + 1;
  return log.substr(start, log.find('\n', start) - start);
}

class Compiler {
 public:
  explicit Compiler(int capability)
      : nvrtc_(nvrtc_for(capability)), architecture_("--gpu-architecture=" + architecture_of(capability).target()) {
    std::string everything = nvrtc_.version().text();
    for (const char* option : options_) everything += option;
    for (const auto& [name, text] : embedded_files()) {
      if (!name.ends_with(".cuh")) continue;
      header_names_.push_back(name.c_str());
      headers_.push_back(text.c_str());
      everything += name + text;
    }
    setting_ = digest(everything);
  }

  [[nodiscard]] const std::string& setting() const { return setting_; }

  // A cached file is the warnings, a zero byte, and the code. If it fails, there is no code, and the first error.
  [[nodiscard]] Binary find_or_compile(const std::string& source) const {
    // Files that the disk would not take, so that this process at least compiles each kernel once.
    static std::map<std::string, std::string> unsaved;
    static std::mutex mutex;
    const std::string key = digest(setting_ + source);
    const std::filesystem::path path = cache_folder() / "kernels" / key;
    std::optional<std::string> file = read_checksummed(path);
    if (const std::scoped_lock lock(mutex); !file && unsaved.contains(key)) file = unsaved.at(key);
    if (file) return {file->substr(file->find('\0') + 1), file->substr(0, file->find('\0'))};
    Binary binary = compile(source);
    file = binary.warnings + '\0' + binary.code;
    if (binary.code.empty() || write_checksummed(path, *file)) return binary;
    const std::scoped_lock lock(mutex);
    unsaved[key] = std::move(*file);
    return binary;
  }

 private:
  [[nodiscard]] Binary compile(const std::string& source) const {
    void* program = nullptr;
    nvrtc_.create(&program, source.c_str(), "kernel.cu", static_cast<int>(headers_.size()), headers_.data(),
                  header_names_.data());
    const auto fetch = [&](const auto& get_size, const auto& get) {
      size_t size = 0;
      get_size(program, &size);
      std::string text(size, '\0');
      get(program, text.data());
      return text;
    };
    const bool failed = nvrtc_.compile.attempt(program, static_cast<int>(options_.size()), options_.data()) != 0;
    Binary binary{failed ? "" : fetch(nvrtc_.code_size, nvrtc_.code), fetch(nvrtc_.log_size, nvrtc_.log)};
    nvrtc_.destroy(&program);
    std::erase(binary.warnings, '\0');
    if (failed) binary.warnings = first_error(binary.warnings);
    return binary;
  }

  const Nvrtc& nvrtc_;
  std::string architecture_;
  std::array<const char*, 5> options_{architecture_.c_str(), "--std=c++20", "--device-as-default-execution-space",
                                      "--ptxas-options=--warn-on-spills",
                                      "--ptxas-options=--warn-on-local-memory-usage"};
  std::vector<const char*> header_names_;
  std::vector<const char*> headers_;
  std::string setting_;  // A digest of all but the source that decides the code.
};

}  // namespace

std::vector<Binary> try_compile(const std::vector<const Launch*>& launches, int capability, const Progress& progress) {
  if (launches.empty()) return {};
  const Compiler compiler(capability);
  std::vector<Binary> binaries(launches.size());
  std::mutex reporting;
  int64_t done = 0;
  parallel_for(std::ssize(launches), [&](int64_t i) {
    binaries[i] = compiler.find_or_compile(launches[i]->source);
    const std::scoped_lock lock(reporting);
    progress("Compiling kernels", ++done, std::ssize(launches));
  });
  return binaries;
}

std::vector<Binary> compile_kernels(const std::vector<const Launch*>& launches, int capability,
                                    const Progress& progress) {
  std::vector<Binary> binaries = try_compile(launches, capability, progress);
  for (size_t i = 0; i < binaries.size(); ++i) {
    if (binaries[i].code.empty()) throw Error("{} does not compile: {}", launches[i]->kernel, binaries[i].warnings);
  }
  return binaries;
}

std::string compiler_digest(int capability) { return Compiler(capability).setting(); }

}  // namespace tachy::cuda
