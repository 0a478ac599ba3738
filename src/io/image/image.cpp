#include "io/image/image.h"

#include <sstream>

#include "core/error.h"
#include "core/write_file.h"
#include "io/file.h"
#include "io/image/decoders.h"

namespace tachy::io {
namespace {

using namespace std::string_view_literals;

bool is_jpeg(std::string_view bytes) { return bytes.starts_with("\xFF\xD8"); }
bool is_png(std::string_view bytes) { return bytes.starts_with("\x89PNG"); }
bool is_webp(std::string_view bytes) {
  return bytes.size() >= 12 && bytes.starts_with("RIFF") && bytes.substr(8, 4) == "WEBP";
}
// A prompt may start with "BM" too. The zeros are the high bytes of the header's size.
bool is_bmp(std::string_view bytes) {
  return bytes.size() >= 18 && bytes.starts_with("BM") && bytes.substr(15, 3) == "\0\0\0"sv;
}

StoredImage decode_stored(std::string_view bytes, const std::string& name, Grey grey, Alpha alpha) {
  if (is_jpeg(bytes)) return decode_jpeg(bytes, name, grey);
  if (is_png(bytes)) return decode_png(bytes, name, grey, alpha);
  if (is_webp(bytes)) return decode_webp(bytes, name, alpha);
  if (is_bmp(bytes)) return decode_bmp(bytes, name, grey, alpha);
  throw Error("{} is not a JPEG, PNG, WebP or BMP image; convert it to one of them", name);
}

}  // namespace

Image allocate_image(const std::string& name, int64_t height, int64_t width, int64_t channels) {
  if (height < 1 || width < 1) throw damaged_image(name, "it has no pixels");
  if (height > kMaxPhotoPixels / width) {
    throw Error("{} is {}x{}; expected at most {} pixels. Scale it down", name, width, height, kMaxPhotoPixels);
  }
  return {height, width, std::vector<uint8_t>(height * width * channels), channels};
}

Error damaged_image(const std::string& name, std::string_view reason) {
  return Error("{} is damaged or truncated ({}); save it again", name, reason);
}

Error not_colour(const std::string& name, std::string_view kind) {
  return Error("{} is {} image; expected 8-bit RGB", name, kind);
}

std::optional<std::pair<int64_t, int64_t>> size_named(std::string_view text) {
  std::istringstream size{std::string(text)};
  int64_t width = 0;
  int64_t height = 0;
  char times = 0;
  size >> width >> times >> height;
  return size && size.eof() && times == 'x' ? std::optional(std::pair(width, height)) : std::nullopt;
}

bool starts_as_image(std::string_view bytes) {
  return is_jpeg(bytes) || is_png(bytes) || is_webp(bytes) || is_bmp(bytes);
}

Image decode_image(std::string_view bytes, const std::string& name, Grey grey, Alpha alpha) {
  return turn_upright(decode_stored(bytes, name, grey, alpha));
}

Image read_image(const std::filesystem::path& path, Grey grey, Alpha alpha) {
  return decode_image(map_file(path).bytes(), path.string(), grey, alpha);
}

void check_png_path(const std::filesystem::path& path) {
  if (path.has_extension() && path.extension() != ".png" && path.extension() != ".PNG") {
    throw Error("the picture would be written to {}; expected a name that ends in .png", path.string());
  }
  check_writable(path);
}

void write_png(const std::filesystem::path& path, const Image& image) { write_file(path, encode_png(image)); }

}  // namespace tachy::io
