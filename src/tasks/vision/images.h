// What the tools give to a model of single images.
#pragma once

#include <filesystem>
#include <functional>
#include <memory>
#include <vector>

#include "engine/workload.h"

namespace tachy {

using ImageJob = std::function<Output(const Field& image, Runner& runner)>;

// `count` of the image files in a folder, or the one that `data` is.
std::vector<Sample> image_samples(const std::filesystem::path& data, size_t count, const ImageJob& run);
std::unique_ptr<Workload> random_images(Blueprint blueprint, int64_t width, int64_t height, ImageJob run);

}  // namespace tachy
