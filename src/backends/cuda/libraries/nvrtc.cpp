#include "backends/cuda/libraries/nvrtc.h"

#include <fmt/format.h>

#include <algorithm>
#include <map>
#include <mutex>
#include <set>

#include "backends/cuda/libraries/driver.h"
#include "core/error.h"

namespace tachy::cuda {
namespace {

// Null if it is not there.
const Nvrtc* open(const std::string& file) {
  static std::mutex mutex;
  static std::map<std::string, Nvrtc> opened;
  const std::scoped_lock lock(mutex);
  try {
    return &opened.try_emplace(file, file).first->second;
  } catch (const Error&) {
    return nullptr;
  }
}

// A driver loads the code of any NVRTC of its own major release, and of earlier ones.
std::string remedy(Version least, std::optional<Version> driver) {
  const bool is_old = driver && driver->major < 13;
  if (is_old && least.major >= 13) return "Install NVIDIA's driver 580 or later, and run `pip install 'tachy[cuda]'`";
  if (is_old) {
    return fmt::format(
        "Run `pip install --upgrade 'nvidia-cuda-nvrtc-cu12>={}'`, or install a CUDA 12 toolkit that new",
        least.text());
  }
  return "Run `pip install --upgrade nvidia-cuda-nvrtc` (tachy's `cuda` extra), or install the CUDA 13 toolkit";
}

}  // namespace

Nvrtc::Nvrtc(const std::string& file)
    : library({file}, "install NVRTC 12.4 or later", explain_by("nvrtcGetErrorString")) {}

Version Nvrtc::version() const {
  Version found;
  Function<int*, int*>(library, "nvrtcVersion")(&found.major, &found.minor);
  return found;
}

bool Nvrtc::knows(int capability) const {
  int count = 0;
  Function<int*>(library, "nvrtcGetNumSupportedArchs")(&count);
  std::vector<int> known(count);
  Function<int*>(library, "nvrtcGetSupportedArchs")(known.data());
  return std::ranges::find(known, capability) != known.end();
}

const Nvrtc& nvrtc_for(int capability) {
  const Version least = architecture_of(capability).least_nvrtc;
  const std::optional<Version> driver = driver_version();
  std::set<std::string> unfit;
  for (const char* file : {"libnvrtc.so.13", "libnvrtc.so.12"}) {
    // The loader's first may be an old one that another package brought.
    for (const std::string folder : {"", kToolkitFolder}) {
      const Nvrtc* nvrtc = open(folder + file);
      if (!nvrtc) continue;
      const Version version = nvrtc->version();
      if (driver && version.major > driver->major) {
        unfit.insert(
            fmt::format("{} is too new for this driver, which supports CUDA {}", version.text(), driver->text()));
      } else if (version < least || !nvrtc->knows(capability)) {
        unfit.insert(version.text() + " is too old");
      } else {
        return *nvrtc;
      }
    }
  }
  if (unfit.empty()) unfit.insert("none was found");
  throw Error("sm_{} needs NVRTC {} or later: {}. {}. Outside tachy's wheel, put NVRTC's folder on LD_LIBRARY_PATH",
              capability, least.text(), fmt::join(unfit, "; "), remedy(least, driver));
}

}  // namespace tachy::cuda
