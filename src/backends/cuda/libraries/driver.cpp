#include "backends/cuda/libraries/driver.h"

#include "backends/cuda/cuda.h"
#include "core/error.h"

namespace tachy::cuda {
namespace {

std::string explain(const Library& library, int status) {
  const char* text = nullptr;
  Function<int, const char**>(library, "cuGetErrorString").attempt(status, &text);
  return text ? text : fmt::format("error {}", status);
}

}  // namespace

Driver::Driver() : library({"libcuda.so.1"}, "install NVIDIA's driver, version 550 or later", explain) {
  init(0);
  retain_context(&context, 0);
}

const Driver& driver() {
  static const Driver instance;
  instance.set_context(instance.context);
  return instance;
}

std::optional<Version> driver_version() {
  try {
    int number = 0;
    driver().version(&number);
    return Version{number / 1000, number % 1000 / 10};
  } catch (const Error&) {
    return std::nullopt;
  }
}

Owned own(Handle handle, const Function<Handle>& release) {
  // After a kernel's fault every call fails, and that fault has been reported already.
  return {handle, [&release, &api = driver()](Handle owned) {
            api.set_context.attempt(api.context);
            release.attempt(owned);
          }};
}

Gpu gpu() {
  const auto attribute = [](int which) {
    int value = 0;
    driver().device_attribute(&value, which, 0);
    return value;
  };
  constexpr int kMultiprocessors = 16;
  constexpr int kIntegrated = 18;
  constexpr int kMajor = 75;
  constexpr int kMinor = 76;
  std::array<char, 256> name{};
  driver().device_name(name.data(), name.size(), 0);
  return {name.data(), 10 * attribute(kMajor) + attribute(kMinor), attribute(kMultiprocessors),
          attribute(kIntegrated) != 0};
}

std::optional<std::string> unavailable() {
  try {
    const Gpu found = gpu();
    if (found.capability >= 80) return std::nullopt;
    return fmt::format("{} is sm_{}, and the kernels need sm_80 or later", found.name, found.capability);
  } catch (const Error& error) {
    return error.what();
  }
}

}  // namespace tachy::cuda
