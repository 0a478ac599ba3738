#include "backends/cuda/libraries/library.h"

#include <dlfcn.h>

#include "core/error.h"

namespace tachy::cuda {

Library::Library(const std::vector<std::string>& files, const char* fix, Explain explain)
    : fix_(fix), explain_(std::move(explain)) {
  for (const std::string& file : files) {
    for (const std::string folder : {"", kToolkitFolder}) {
      handle_ = dlopen((folder + file).c_str(), RTLD_NOW | RTLD_LOCAL);
      if (handle_) return;
    }
  }
  throw Error("{} was not found; {}", files.front(), fix);
}

void* Library::find(const char* name) const {
  void* address = dlsym(handle_, name);
  if (!address) throw Error("NVIDIA's library is too old to have {}; {}", name, fix_);
  return address;
}

void Library::fail(const char* name, int status) const {
  throw DeviceError("{} failed: {}", name, explain_(*this, status));
}

Library::Explain explain_by(const char* name) {
  return [name](const Library& library, int status) {
    return reinterpret_cast<const char* (*)(int)>(library.find(name))(status);
  };
}

}  // namespace tachy::cuda
