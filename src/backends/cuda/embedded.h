// The text files that the build puts into the library.
#pragma once

#include <map>
#include <string>

namespace tachy::cuda {

// The contents of kernels/ and tuning/, by file name.
const std::map<std::string, std::string>& embedded_files();

}  // namespace tachy::cuda
