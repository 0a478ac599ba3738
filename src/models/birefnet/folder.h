// What a BiRefNet's files say of it. Its config.json says nothing: the makers keep every setting in their code.
#pragma once

#include "engine/checkpoint.h"
#include "models/birefnet/birefnet.h"
#include "tasks/matte/matting.h"

namespace tachy::birefnet {

struct Folder {
  std::shared_ptr<Checkpoint> weights;
  Config config;
  matting::Resolution resolution;
};

// Of a folder or a safetensors file. Throws if no resolution is `given` and nothing tells the trained one.
Folder read_folder(const std::filesystem::path& path, const std::optional<matting::Resolution>& given);

}  // namespace tachy::birefnet
