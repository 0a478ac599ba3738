#pragma once

#include <string>

namespace tachy::cli {

// A digest of what decides the last bits of an answer, beside the model, the options and the device's name: this
// program, the libraries that compute for it, the processor's vector instructions, and the kernels that tuning and
// first loads have chosen. Call it once a model has loaded, so that NVIDIA's libraries are open.
std::string build_digest();

}  // namespace tachy::cli
