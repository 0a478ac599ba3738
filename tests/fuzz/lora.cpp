// A LoRA file for FLUX. Whatever is accepted has factors of its matrix's shape.
#include "models/flux/lora.h"

#include "fuzz/fuzz.h"

void tachy::fuzz::read(std::string_view input) {
  static const io::Tensors weights = io::read_safetensors(workspace() / "flux.safetensors");
  const flux::Lora lora{write(workspace() / "lora.safetensors", input)};
  const flux::Changes changes =
      flux::read_lora(lora, weights, {.double_blocks = 1, .single_blocks = 1, .heads = 1, .head_dim = 2});
  for (const auto& [name, tensor] : changes.tensors) require(tensor.shape == weights.at(name).shape);
  for (const auto& [name, factors] : changes.factors) {
    const Shape& up = factors.up.shape;
    const Shape& down = factors.down.shape;
    const Shape& shape = weights.at(name).shape;
    if (const auto row = factors.kronecker_row) {
      require(*row + shape[0] <= up.at(0) * down.at(0) && up.at(1) * down.at(1) == shape[1]);
    } else {
      require(Shape{up.at(0), down.at(1)} == shape && up.at(1) == down.at(0));
    }
    std::ignore = io::to_floats(factors.up);
  }
}
