#include "io/video/video.h"

#include <algorithm>
#include <boost/algorithm/string/case_conv.hpp>
#include <set>

#include "core/error.h"
#include "io/image/image.h"
#include "io/video/frame_order.h"

namespace tachy::io {
namespace {

namespace fs = std::filesystem;

// In the order of their names. Hidden files are such as the "._1.png" that macOS leaves beside "1.png".
std::vector<fs::path> list_files(const fs::path& folder, const std::set<std::string>& extensions) {
  std::error_code failure;
  std::vector<fs::path> paths;
  for (const fs::path& path : fs::directory_iterator(folder, failure)) {
    const std::string extension = boost::to_lower_copy(path.extension().string(), std::locale::classic());
    if (!path.filename().string().starts_with('.') && extensions.contains(extension)) paths.push_back(path);
  }
  if (failure) throw Error("cannot read {}: {}", folder.string(), failure.message());
  std::ranges::sort(paths);
  return paths;
}

// Leaving one out could shorten the video unseen.
void refuse_unread_frames(const fs::path& folder, const fs::path& frame) {
  for (const fs::path& path : list_files(folder, {".avif", ".exr", ".gif", ".heic", ".heif", ".jp2", ".jxl", ".pgm",
                                                  ".pnm", ".ppm", ".tga", ".tif", ".tiff"})) {
    if (!are_named_alike(path, frame)) continue;
    throw Error("{} is named like a frame, but is no JPEG, PNG, WebP or BMP; convert it or move it out", path.string());
  }
}

}  // namespace

std::vector<fs::path> list_images(const fs::path& folder) {
  std::vector<fs::path> paths = list_files(folder, {".bmp", ".jfif", ".jpe", ".jpeg", ".jpg", ".png", ".webp"});
  if (paths.empty()) throw Error("{} holds no JPEG, PNG, WebP or BMP file", folder.string());
  return paths;
}

Video open_frame_folder(const fs::path& folder) {
  std::vector<fs::path> paths = list_images(folder);
  refuse_unread_frames(folder, paths.front());
  paths = order_frames(paths);
  const Image first = read_image(paths.front());
  Video video{.name = folder, .frames = std::ssize(paths), .height = first.height, .width = first.width};
  video.next = [paths = std::move(paths), height = first.height, width = first.width, at = size_t{0}]() mutable {
    const fs::path& path = paths.at(at++);
    Image image = read_image(path);
    if (image.height != height || image.width != width) {
      throw Error("{} is {}x{}; expected {}x{}, as {} is", path.string(), image.width, image.height, width, height,
                  paths.front().filename().string());
    }
    return HostTensor::from(DType::u8, {height, width, 3}, std::move(image.rgb));
  };
  return video;
}

Video view_frames(const Frames& frames) {
  const auto [count, height, width, rgb] = frames;
  if (std::min({count, height, width}) < 1 || count > kMaxVideoFrames || height > kMaxImagePixels / width) {
    throw Error("the video is {} frames of {}x{}; expected 1 to {} frames of 1 to {} pixels", count, width, height,
                kMaxVideoFrames, kMaxImagePixels);
  }
  if (std::ssize(rgb) != count * height * width * 3) {
    throw Error("the video has {} bytes; expected uint8 [{}, {}, {}, 3]", rgb.size(), count, height, width);
  }
  const auto next = [shape = Shape{height, width, 3}, rest = std::as_bytes(rgb)]() mutable {
    HostTensor frame{DType::u8, shape, {std::shared_ptr<void>(), rest.data()}};
    rest = rest.subspan(frame.bytes());
    return frame;
  };
  return {.name = "the video", .frames = count, .height = height, .width = width, .next = next};
}

}  // namespace tachy::io
