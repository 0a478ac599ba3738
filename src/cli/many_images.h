// The images of a folder or the frames of a video, for a command that answers each in turn.
#pragma once

#include <filesystem>
#include <functional>
#include <optional>
#include <string>
#include <vector>

#include "engine/request/fields.h"
#include "engine/runner.h"

namespace tachy::cli {

struct ManyImages {
  int64_t count = 0;
  // What the files of an image's results are called, before their extension: as the image, or by the frame's number.
  std::function<std::string(int64_t index)> name;
  // The field "image". Call it once for each, in order. It throws on reaching damage in a video.
  std::function<Field()> next;
};

// Nothing if the path is neither a folder nor named as a video is.
std::optional<ManyImages> open_many_images(const std::filesystem::path& path, const Reporter& reporter);

}  // namespace tachy::cli
