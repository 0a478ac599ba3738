// libnvrtc.so.13. It compiles nothing, so that tests can afford every candidate on every architecture.
#include <algorithm>
#include <array>
#include <span>
#include <string_view>

#include "stand_in.h"

namespace {

constexpr std::array kArchitectures{80, 86, 87, 88, 89, 90, 100, 103, 110, 120, 121};

}  // namespace

extern "C" {

const char* nvrtcGetErrorString(int /*status*/) { return "the stand-in failed"; }

int nvrtcVersion(int* major, int* minor) {
  *major = 13;
  *minor = 999;  // So that its code is never taken from a cache for a real release's.
  return 0;
}

int nvrtcGetNumSupportedArchs(int* count) {
  *count = kArchitectures.size();
  return 0;
}

int nvrtcGetSupportedArchs(int* architectures) {
  std::ranges::copy(kArchitectures, architectures);
  return 0;
}

int nvrtcCreateProgram(std::string** program, const char* source) {
  *program = new std::string(source);
  return 0;
}

int nvrtcCompileProgram(std::string* program, int count, const char* const* options) {
  constexpr std::string_view kTarget = "--gpu-architecture=";
  for (const std::string_view option : std::span(options, count)) {
    if (option.starts_with(kTarget)) program->insert(0, std::string(option.substr(kTarget.size())) + '\n');
  }
  return 0;
}

int nvrtcGetProgramLogSize(std::string* /*program*/, size_t* size) {
  *size = 0;
  return 0;
}

int nvrtcGetProgramLog(std::string* /*program*/, char* /*log*/) { return 0; }

int nvrtcGetCUBINSize(std::string* program, size_t* size) {
  *size = program->size();
  return 0;
}

int nvrtcGetCUBIN(std::string* program, char* code) {
  std::ranges::copy(*program, code);
  return 0;
}

int nvrtcDestroyProgram(std::string** program) {
  delete *program;
  return 0;
}
}
