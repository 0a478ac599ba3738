// A checkpoint's weights, some of which may be stored as codes and scales. ModelOpt, compressed-tensors,
// transformers and tachy name those parts alike, so one reader takes them all.
#pragma once

#include "io/tensors/safetensors.h"
#include "quant/stored.h"

namespace tachy::io {

struct ModelWeights {
  Tensors tensors;                               // f32 or bf16; or the codes of one of these:
  std::map<std::string, StoredMatrix> matrices;  // Under the names that they had before, "MODULE.weight".
  std::optional<StoredPrecision> run_as;         // If there are any.
};

// Takes what `read_weights` does. Throws unless each quantised matrix is as its folder says, with no NaN.
ModelWeights read_model_weights(const std::filesystem::path& path, OtherTypes others = OtherTypes::refuse);

// The tensors that `read_model_weights` reads back as this matrix.
Tensors parts_of(const std::string& name, const StoredMatrix& matrix);

// A quantised stack of matrices, [count, N, K], is stored as the matrix [count * N, K] of this name.
inline std::string stack_name(const std::string& parameter) { return parameter + ".weight"; }

}  // namespace tachy::io
