// libcudnn.so.9, as one that is installed and broken: it has a version, and no other function.
#include <cstddef>

extern "C" {
size_t cudnnGetVersion() { return 91400; }
size_t cudnnGetCudartVersion() { return 13000; }
}
