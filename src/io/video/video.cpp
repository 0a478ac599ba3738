#include "io/video/video.h"

#include <algorithm>
#include <cctype>
#include <set>

#include "core/error.h"
#include "io/image/image.h"

namespace tachy::io {
namespace {

namespace fs = std::filesystem;

// Hidden files are such as the "._1.png" that macOS leaves beside "1.png".
bool is_frame(const fs::path& path) {
  std::string extension = path.extension();
  for (char& c : extension) c = static_cast<char>(std::tolower(static_cast<unsigned char>(c)));
  static const std::set<std::string> kExtensions{".bmp", ".jfif", ".jpe", ".jpeg", ".jpg", ".png", ".webp"};
  return !path.filename().string().starts_with('.') && kExtensions.contains(extension);
}

// Sorts numbers by their value.
std::string natural_key(std::string_view name) {
  std::string key;
  while (!name.empty()) {
    const size_t digits = std::min(name.find_first_not_of("0123456789"), name.size());
    key += digits == 0 ? std::string(1, name[0]) : fmt::format("{:0>24}", name.substr(0, digits));
    name.remove_prefix(std::max<size_t>(digits, 1));
  }
  return key;
}

}  // namespace

std::vector<fs::path> list_frames(const fs::path& folder) {
  std::error_code failure;
  std::set<std::pair<std::string, fs::path>> sorted;
  for (const fs::path& path : fs::directory_iterator(folder, failure)) {
    if (is_frame(path)) sorted.emplace(natural_key(path.filename().string()), path);
  }
  if (failure) throw Error("cannot read {}: {}", folder.string(), failure.message());
  if (sorted.empty()) throw Error("{} holds no JPEG, PNG, WebP or BMP file", folder.string());
  std::vector<fs::path> paths;
  paths.reserve(sorted.size());
  for (const auto& [key, path] : sorted) paths.push_back(path);
  return paths;
}

Video open_frame_folder(const fs::path& folder) {
  std::vector<fs::path> paths = list_frames(folder);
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
