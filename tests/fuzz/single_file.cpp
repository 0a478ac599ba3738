// A single-file FLUX checkpoint. Every piece that it is cut into can be read, and each row of codes has a scale.
#include "models/flux/single_file.h"

#include "fuzz/fuzz.h"

void tachy::fuzz::read(std::string_view input) {
  const io::ModelWeights weights =
      flux::read_single_file(write(workspace() / "single.safetensors", input),
                             {.double_blocks = 1, .single_blocks = 1, .heads = 1, .head_dim = 2});
  for (const auto& [name, tensor] : weights.tensors) require(std::ssize(io::to_floats(tensor)) <= std::ssize(input));
  for (const auto& [name, matrix] : weights.matrices)
    require(std::ssize(io::to_floats(matrix.scales)) == matrix.codes.shape.at(0));
}
