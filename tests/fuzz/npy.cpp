#include "io/tensors/npy.h"

#include "fuzz/fuzz.h"

void tachy::fuzz::read(std::string_view input) {
  require(io::read_npy(write(workspace() / "input.npy", input), 2, 3).size() == 6);
}
