#pragma once

#include <cstdint>
#include <filesystem>
#include <optional>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

namespace tachy::io {

// 8192 x 8192, for an image that is read. It bounds what a small file can make us allocate.
inline constexpr int64_t kMaxPhotoPixels = int64_t{1} << 26;
// 4096 x 4096, for a video's frames, for generated images, and for each camera's share of the device's memory.
inline constexpr int64_t kMaxImagePixels = int64_t{1} << 24;

struct Image {
  int64_t height = 0;
  int64_t width = 0;
  std::vector<uint8_t> rgb;  // [height, width, channels]
  int64_t channels = 3;      // A fourth is alpha, which is only there if `Alpha::keep` asked for it.
};

// Width and height, if the text is "WxH".
std::optional<std::pair<int64_t, int64_t>> size_named(std::string_view text);

// From a robot's camera, a grey frame is a mistake.
enum class Grey : uint8_t { refuse, accept };
enum class Alpha : uint8_t { drop, keep };

// Whether the first bytes are those of a format that `decode_image` reads.
bool starts_as_image(std::string_view bytes);
// A JPEG, PNG, WebP or BMP, as Pillow's `exif_transpose` and `convert("RGB")` give it: upright, and with gamma and
// colour profiles ignored. If it has transparency that is kept, it is as from `convert("RGBA")`. Messages call it
// `name`.
Image decode_image(std::string_view bytes, const std::string& name, Grey grey = Grey::refuse,
                   Alpha alpha = Alpha::drop);
Image read_image(const std::filesystem::path& path, Grey grey = Grey::refuse, Alpha alpha = Alpha::drop);
std::string encode_png(const Image& image);
// Throws if the path cannot be written, or ends as another kind of file does.
void check_png_path(const std::filesystem::path& path);
void write_png(const std::filesystem::path& path, const Image& image);

}  // namespace tachy::io
