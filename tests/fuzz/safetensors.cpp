#include "io/tensors/safetensors.h"

#include "fuzz/fuzz.h"

void tachy::fuzz::read(std::string_view input) {
  for (const auto& [name, tensor] : io::read_safetensors(write(workspace() / "input.safetensors", input))) {
    // A mapping has no guard behind it, so a sanitizer would miss a tensor that runs over its end.
    require(tensor.bytes() <= 2 * std::ssize(input));
    require(std::ssize(io::to_floats(tensor)) == element_count(tensor.shape));
  }
}
