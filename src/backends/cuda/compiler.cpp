#include "backends/cuda/compiler.h"

#include <xxhash.h>

#include <algorithm>
#include <array>
#include <mutex>
#include <optional>

#include "backends/cuda/architecture.h"
#include "backends/cuda/cache.h"
#include "backends/cuda/embedded.h"
#include "backends/cuda/library.h"
#include "backends/cuda/parallel.h"
#include "core/error.h"

namespace tachy::cuda {
namespace {

struct Nvrtc {
  Library library{{"libnvrtc.so.13", "libnvrtc.so.12"},
                  "install the CUDA toolkit, 12.4 or later, or put the folder that holds NVRTC on LD_LIBRARY_PATH",
                  [](const Library& nvrtc, int status) -> std::string {
                    return reinterpret_cast<const char* (*)(int)>(nvrtc.find("nvrtcGetErrorString"))(status);
                  }};
  Function<int*, int*> version{library, "nvrtcVersion"};
  Function<void**, const char*, const char*, int, const char* const*, const char* const*> create{library,
                                                                                                 "nvrtcCreateProgram"};
  Function<void*, int, const char* const*> compile{library, "nvrtcCompileProgram"};
  Function<void*, size_t*> log_size{library, "nvrtcGetProgramLogSize"};
  Function<void*, char*> log{library, "nvrtcGetProgramLog"};
  Function<void*, size_t*> code_size{library, "nvrtcGetCUBINSize"};
  Function<void*, char*> code{library, "nvrtcGetCUBIN"};
  Function<void**> destroy{library, "nvrtcDestroyProgram"};
};

const Nvrtc& nvrtc() {
  static const Nvrtc instance;
  return instance;
}

std::string digest(std::string_view bytes) {
  const XXH128_hash_t hash = XXH3_128bits(bytes.data(), bytes.size());
  return fmt::format("{:016x}{:016x}", hash.high64, hash.low64);
}

// A cached file is a digest of the rest, the warnings, a zero byte, and the code.
std::string pack(const Binary& binary) {
  const std::string rest = binary.warnings + '\0' + binary.code;
  return digest(rest) + rest;
}

std::optional<Binary> unpack(std::string_view file) {
  const std::string_view rest = file.substr(std::min(file.size(), digest("").size()));
  if (!file.starts_with(digest(rest))) return std::nullopt;
  const size_t zero = rest.find('\0');
  return Binary{std::string(rest.substr(zero + 1)), std::string(rest.substr(0, zero))};
}

class Compiler {
 public:
  explicit Compiler(int capability)
      : architecture_("--gpu-architecture=" + architecture_of(capability).target()) {
    int major = 0;
    int minor = 0;
    nvrtc().version(&major, &minor);
    std::string everything = fmt::format("{}.{}", major, minor);
    for (const char* option : options_) everything += option;
    for (const auto& [name, text] : embedded_files()) {
      if (!name.ends_with(".cuh")) continue;
      header_names_.push_back(name.c_str());
      headers_.push_back(text.c_str());
      everything += name + text;
    }
    setting_ = digest(everything);
  }

  [[nodiscard]] Binary find_or_compile(const std::string& source) const {
    const std::filesystem::path path = cache_folder() / "kernels" / digest(setting_ + source);
    if (std::optional<Binary> found = unpack(read_cached(path))) return std::move(*found);
    Binary binary = compile(source);
    try {
      write_cached(path, pack(binary));
    } catch (const std::runtime_error&) {  // NOLINT(bugprone-empty-catch)
      // A robot with a read-only disk must still start.
    }
    return binary;
  }

 private:
  [[nodiscard]] Binary compile(const std::string& source) const {
    void* program = nullptr;
    nvrtc().create(&program, source.c_str(), "kernel.cu", static_cast<int>(headers_.size()), headers_.data(),
                   header_names_.data());
    const auto fetch = [&](const auto& get_size, const auto& get) {
      size_t size = 0;
      get_size(program, &size);
      std::string text(size, '\0');
      get(program, text.data());
      return text;
    };
    const bool failed = nvrtc().compile.attempt(program, static_cast<int>(options_.size()), options_.data()) != 0;
    Binary binary{failed ? "" : fetch(nvrtc().code_size, nvrtc().code), fetch(nvrtc().log_size, nvrtc().log)};
    nvrtc().destroy(&program);
    std::erase(binary.warnings, '\0');
    if (failed) throw Error("NVRTC could not compile this kernel:\n{}\n{}", source, binary.warnings);
    return binary;
  }

  std::string architecture_;
  std::array<const char*, 5> options_{architecture_.c_str(), "--std=c++20", "--device-as-default-execution-space",
                                      "--ptxas-options=--warn-on-spills",
                                      "--ptxas-options=--warn-on-local-memory-usage"};
  std::vector<const char*> header_names_;
  std::vector<const char*> headers_;
  std::string setting_;  // A digest of all but the source that decides the code.
};

}  // namespace

std::vector<Binary> compile_kernels(const std::vector<const Launch*>& launches, int capability,
                                    const Progress& progress) {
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

}  // namespace tachy::cuda
