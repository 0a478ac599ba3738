// Of stb_image's decoders, only this one is compiled.
#define STB_IMAGE_IMPLEMENTATION
#define STB_IMAGE_STATIC
#define STBI_ONLY_BMP
#define STBI_NO_LINEAR
#define STBI_NO_STDIO
#include <stb/stb_image.h>

#include <algorithm>
#include <memory>

#include "io/image/decoders.h"

namespace tachy::io {
namespace {

// stb_image reads zeros past the end of its input and says nothing, so this notes whether it got there.
struct Source {
  std::string_view rest;
  bool ran_out = false;

  static int read(void* self, char* out, int count) {
    Source& source = *static_cast<Source*>(self);
    source.ran_out |= source.rest.empty();
    const int copied = static_cast<int>(source.rest.copy(out, count));
    skip(self, copied);
    return copied;
  }
  static void skip(void* self, int count) {
    std::string_view& rest = static_cast<Source*>(self)->rest;
    rest.remove_prefix(std::min<size_t>(count, rest.size()));
  }
  static int at_end(void* self) { return static_cast<int>(static_cast<Source*>(self)->rest.empty()); }
};

bool has_colour(const Image& image) {
  for (size_t i = 0; i < image.rgb.size(); i += 3) {
    if (image.rgb[i] != image.rgb[i + 1] || image.rgb[i] != image.rgb[i + 2]) return true;
  }
  return false;
}

}  // namespace

StoredImage decode_bmp(std::string_view bytes, const std::string& name, Grey grey, Alpha alpha) {
  const auto unreadable = [&] {
    return Error("{} is damaged or truncated, or a rare kind of BMP such as a compressed one; save it as PNG", name);
  };
  const stbi_io_callbacks callbacks{Source::read, Source::skip, Source::at_end};
  int width = 0;
  int height = 0;  // Negative if the top row comes first.
  int channels = 0;
  Source source{bytes};
  if (stbi_info_from_callbacks(&callbacks, &source, &width, &height, &channels) == 0 || source.ran_out)
    throw unreadable();
  // The header of OS/2 1.x has 12 bytes, and stb_image loses the last colours of a palette that follows it.
  const bool is_os2 = bytes[14] == 12;
  const bool has_palette = bytes[is_os2 ? 24 : 28] <= 8;
  if (is_os2 && has_palette) throw unreadable();
  // Without bit masks, a pixel's fourth byte is padding.
  const bool has_masks = !is_os2 && bytes[30] == 3;
  channels = alpha == Alpha::keep && has_masks && channels == 4 ? 4 : 3;
  Image image = allocate_image(name, std::abs(int64_t{height}), width, channels);

  source = {bytes};
  const std::unique_ptr<stbi_uc, void (*)(void*)> rgb(
      stbi_load_from_callbacks(&callbacks, &source, &width, &height, nullptr, channels), stbi_image_free);
  if (!rgb) throw unreadable();
  if (source.ran_out) throw damaged_image(name, "it ends early");
  std::copy_n(rgb.get(), image.rgb.size(), image.rgb.begin());
  // BMP has no other way to store a grey image.
  if (grey == Grey::refuse && has_palette && !has_colour(image)) throw not_colour(name, "a grey");
  return {std::move(image)};
}

}  // namespace tachy::io
