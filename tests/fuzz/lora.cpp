// A LoRA file for FLUX. Whatever is accepted has factors of its matrix's shape.
#include "models/flux/lora.h"

#include "fuzz/fuzz.h"

void tachy::fuzz::read(std::string_view input) {
  static const io::Tensors weights = io::read_safetensors(workspace() / "flux.safetensors");
  const flux::Lora lora{write(workspace() / "lora.safetensors", input)};
  for (const auto& [name, factors] : flux::read_lora(lora, weights, {.double_blocks = 1, .single_blocks = 1})) {
    const auto& [down, up, scale] = factors;
    require(Shape{up.shape.at(0), down.shape.at(1)} == weights.at(name).shape && up.shape.at(1) == down.shape.at(0));
    std::ignore = io::to_floats(up);
  }
}
