#include "backends/cpu/threads.h"

#include <omp.h>

namespace tachy::cpu {

void release_threads() { omp_pause_resource_all(omp_pause_soft); }

}  // namespace tachy::cpu
