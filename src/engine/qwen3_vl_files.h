// The files of a Qwen3-VL that is a part of another model.
#pragma once

#include <filesystem>

#include "engine/checkpoint.h"
#include "io/json.h"
#include "nn/transformer/qwen3_vl.h"

namespace tachy {

// These two throw, naming it, for any setting that `nn/transformer/qwen3_vl.h` does not implement.
nn::Qwen3VlConfig read_qwen3_vl_config(const io::Json& json);
nn::Qwen3VlProcessor read_qwen3_vl_processor(const std::filesystem::path& folder, int64_t patch);

// Removes each "attn.qkv" from the checkpoint, and returns its "attn.q", "attn.k" and "attn.v".
io::Tensors take_qkv_apart(Checkpoint& weights);

// A tensor that is to be taken apart. Throws unless it is f32 or bf16.
const HostTensor& unquantised(const Checkpoint& weights, const std::string& name);
// The `index`th of `count` equal parts along the first axis. It shares the tensor's memory.
HostTensor part_of(const HostTensor& whole, int64_t index, int64_t count);

}  // namespace tachy
