#include <libexif/exif-data.h>

#include <algorithm>
#include <memory>
#include <optional>

#include "io/image/decoders.h"

namespace tachy::io {
namespace {

using namespace std::string_view_literals;

std::optional<int64_t> exif_orientation(std::string_view exif) {
  // libexif wants this prefix once. Only JPEG should have it, but some programs put it in PNG and WebP too.
  constexpr std::string_view kPrefix = "Exif\0\0"sv;
  while (exif.starts_with(kPrefix)) exif.remove_prefix(kPrefix.size());
  if (exif.empty()) return std::nullopt;
  const std::string block = std::string(kPrefix).append(exif);
  const std::unique_ptr<ExifData, void (*)(ExifData*)> data(exif_data_new(), exif_data_unref);
  exif_data_unset_option(data.get(), EXIF_DATA_OPTION_FOLLOW_SPECIFICATION);  // Or it would rewrite the tags.
  exif_data_load_data(data.get(), reinterpret_cast<const unsigned char*>(block.data()), block.size());
  const ExifEntry* entry = exif_content_get_entry(data->ifd[EXIF_IFD_0], EXIF_TAG_ORIENTATION);
  if (entry == nullptr || entry->data == nullptr) return std::nullopt;
  const ExifByteOrder order = exif_data_get_byte_order(data.get());
  if (entry->format == EXIF_FORMAT_SHORT || entry->format == EXIF_FORMAT_SSHORT) {
    return exif_get_short(entry->data, order);
  }
  if (entry->format == EXIF_FORMAT_LONG || entry->format == EXIF_FORMAT_SLONG) return exif_get_long(entry->data, order);
  return 1;
}

// As an attribute or as an element. Pillow, too, searches the text.
int64_t xmp_orientation(std::string_view xmp) {
  for (const std::string_view start : {"tiff:Orientation=\""sv, "<tiff:Orientation>"sv}) {
    const size_t at = xmp.find(start);
    if (at != std::string_view::npos && at + start.size() < xmp.size()) return xmp[at + start.size()] - '0';
  }
  return 1;
}

}  // namespace

Image turn_upright(StoredImage stored) {
  const int64_t orientation = exif_orientation(stored.exif).value_or(xmp_orientation(stored.xmp));
  if (orientation < 2 || orientation > 8) return std::move(stored.image);
  const auto& [height, width, rgb, channels] = stored.image;

  // Each orientation reverses the stored columns or not, reverses the rows or not, and then transposes or not.
  const bool from_right = orientation == 2 || orientation == 3 || orientation == 7 || orientation == 8;
  const bool from_bottom = orientation == 3 || orientation == 4 || orientation == 6 || orientation == 7;
  const int64_t origin = (from_bottom ? (height - 1) * width : 0) + (from_right ? width - 1 : 0);
  int64_t down = from_bottom ? -width : width;
  int64_t across = from_right ? -1 : 1;
  Image upright{height, width, std::vector<uint8_t>(rgb.size()), channels};
  if (orientation >= 5) {
    std::swap(down, across);
    std::swap(upright.height, upright.width);
  }
  // In strips, so that a transpose reads from few enough rows to keep them in the cache.
  constexpr int64_t kStrip = 64;
  for (int64_t left = 0; left < upright.width; left += kStrip) {
    for (int64_t y = 0; y < upright.height; ++y) {
      for (int64_t x = left; x < std::min(left + kStrip, upright.width); ++x) {
        std::copy_n(&rgb[channels * (origin + y * down + x * across)], channels,
                    &upright.rgb[channels * (y * upright.width + x)]);
      }
    }
  }
  return upright;
}

}  // namespace tachy::io
