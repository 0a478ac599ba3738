// What `decode_image` is made of: a library's decoder for each format, and what they share.
#pragma once

#include <string>
#include <string_view>

#include "core/error.h"
#include "io/image/image.h"

namespace tachy::io {

// The pixels in the order in which a file stores them, and the metadata that may say which way is up.
struct StoredImage {
  Image image;
  std::string exif;
  std::string xmp;
};

StoredImage decode_bmp(std::string_view bytes, const std::string& name, Grey grey, Alpha alpha);
StoredImage decode_jpeg(std::string_view bytes, const std::string& name, Grey grey);
StoredImage decode_png(std::string_view bytes, const std::string& name, Grey grey, Alpha alpha);
StoredImage decode_webp(std::string_view bytes, const std::string& name, Alpha alpha);

// As Pillow's `ImageOps.exif_transpose`.
Image turn_upright(StoredImage stored);

// Zeros. Throws if that is more than `kMaxPhotoPixels`.
Image allocate_image(const std::string& name, int64_t height, int64_t width, int64_t channels = 3);
Error damaged_image(const std::string& name, std::string_view reason);
Error not_colour(const std::string& name, std::string_view kind);

}  // namespace tachy::io
