#include "backends/cpu/threads.h"

#include <unistd.h>

#include <thread>

namespace tachy::cpu {

// libgomp has read OMP_WAIT_POLICY before main. But it also stops spinning when it has more threads than the machine
// has cores, so this gives it a second team, which never works again.
void stop_spinning() {
  std::thread([] {
#pragma omp parallel num_threads(2)
    {
#pragma omp barrier
    }
    while (true) pause();
  }).detach();
}

}  // namespace tachy::cpu
