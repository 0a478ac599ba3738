#include "backends/cuda/tuning/tuning_table.h"

#include "fuzz/fuzz.h"

// tools/reliability.sh makes the workspace the cache.
void tachy::fuzz::read(std::string_view input) {
  const auto file = write(workspace() / "tuning/sm1x1.txt", input);
  const cuda::Gpu gpu{.capability = 1, .multiprocessors = 1};
  require(cuda::TuningTable(gpu).save() == file);
}
