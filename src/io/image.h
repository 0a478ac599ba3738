#pragma once

#include <cstdint>
#include <filesystem>
#include <optional>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

namespace tachy::io {

// 4096 x 4096: it bounds what a small file can make us allocate.
inline constexpr int64_t kMaxImagePixels = int64_t{1} << 24;

struct Image {
  int64_t height = 0;
  int64_t width = 0;
  std::vector<uint8_t> rgb;  // [height, width, 3]
};

// Width and height, if the text is "WxH".
std::optional<std::pair<int64_t, int64_t>> size_named(std::string_view text);

// From a robot's camera, a grey frame is a mistake.
enum class Grey : uint8_t { refuse, accept };

// A PNG or JPEG, as Pillow's `convert("RGB")` gives it: alpha, gamma and orientation are ignored.
// Messages call it `name`.
Image decode_image(std::string_view bytes, const std::string& name, Grey grey = Grey::refuse);
Image read_image(const std::filesystem::path& path, Grey grey = Grey::refuse);
std::string encode_png(const Image& image);
// Throws if the path cannot be written, or ends as another kind of file does.
void check_png_path(const std::filesystem::path& path);
void write_png(const std::filesystem::path& path, const Image& image);

}  // namespace tachy::io
