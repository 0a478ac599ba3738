#include <png.h>

#include <boost/algorithm/hex.hpp>
#include <cstring>
#include <span>
#include <sstream>

#include "io/image/decoders.h"

namespace tachy::io {
namespace {

// ImageMagick's way to keep EXIF in a text chunk: a name, a length, then lines of hexadecimal digits.
std::string raw_profile(const char* text) {
  std::istringstream words(text);
  std::string word;
  std::string bytes;
  words >> word >> word;
  try {
    while (words >> word) bytes += boost::algorithm::unhex(word);
  } catch (const boost::algorithm::hex_decode_error&) {
    return {};
  }
  return bytes;
}

// libpng's simplified interface would apply gamma and blend alpha, which Pillow does not.
class PngDecoder {
 public:
  PngDecoder(std::string_view bytes, std::string name) : rest_(bytes), name_(std::move(name)) {
    png_set_read_fn(png_, this, read);
  }
  PngDecoder(const PngDecoder&) = delete;
  PngDecoder& operator=(const PngDecoder&) = delete;
  ~PngDecoder() { png_destroy_read_struct(&png_, &info_, nullptr); }

  StoredImage decode(Grey grey, Alpha alpha) {
    // libpng reports an error by jumping here, past any destructor. So whatever owns memory is a member.
    if (setjmp(png_jmpbuf(png_)) != 0) throw damaged_image(name_, failure_);
    png_read_info(png_, info_);
    if (png_get_bit_depth(png_, info_) == 16) throw not_colour(name_, "a 16-bit, perhaps a depth,");
    const bool is_grey = (png_get_color_type(png_, info_) & PNG_COLOR_MASK_COLOR) == 0;
    if (is_grey && grey == Grey::refuse) throw not_colour(name_, "a grey");
    const bool has_alpha =
        (png_get_color_type(png_, info_) & PNG_COLOR_MASK_ALPHA) != 0 || png_get_valid(png_, info_, PNG_INFO_tRNS) != 0;
    image_ = allocate_image(name_, png_get_image_height(png_, info_), png_get_image_width(png_, info_),
                            has_alpha && alpha == Alpha::keep ? 4 : 3);

    png_set_expand(png_);
    png_set_gray_to_rgb(png_);
    if (image_.channels == 3) png_set_strip_alpha(png_);
    const int passes = png_set_interlace_handling(png_);
    png_read_update_info(png_, info_);
    for (int64_t row = 0; row < passes * image_.height; ++row) {
      png_read_row(png_, &image_.rgb[row % image_.height * image_.width * image_.channels], nullptr);
    }
    read_last_chunks();
    return with_metadata();
  }

 private:
  // Metadata may follow the pixels. Damage there changes none of them.
  void read_last_chunks() {
    if (setjmp(png_jmpbuf(png_)) == 0) png_read_end(png_, info_);
  }

  StoredImage with_metadata() {
    StoredImage stored{std::move(image_)};
    png_textp texts = nullptr;
    const int count = png_get_text(png_, info_, &texts, nullptr);
    for (const png_text& text : std::span(texts, count)) {
      if (std::strcmp(text.key, "Raw profile type exif") == 0) stored.exif = raw_profile(text.text);
      if (std::strcmp(text.key, "XML:com.adobe.xmp") == 0) stored.xmp = text.text;
    }
    png_uint_32 size = 0;
    if (png_bytep exif = nullptr; png_get_eXIf_1(png_, info_, &size, &exif) != 0) stored.exif.assign(exif, exif + size);
    return stored;
  }

  static void read(png_structp png, png_bytep out, size_t count) {
    std::string_view& rest = static_cast<PngDecoder*>(png_get_io_ptr(png))->rest_;
    if (count > rest.size()) png_error(png, "it ends early");
    std::memcpy(out, rest.data(), count);
    rest.remove_prefix(count);
  }
  static void fail(png_structp png, png_const_charp reason) {
    static_cast<PngDecoder*>(png_get_error_ptr(png))->failure_ = reason;
    png_longjmp(png, 1);
  }
  static void ignore_warning(png_structp /*png*/, png_const_charp /*warning*/) {}

  std::string_view rest_;
  std::string name_;
  std::string failure_;
  Image image_;
  png_structp png_ = png_create_read_struct(PNG_LIBPNG_VER_STRING, this, fail, ignore_warning);
  png_infop info_ = png_create_info_struct(png_);
};

}  // namespace

StoredImage decode_png(std::string_view bytes, const std::string& name, Grey grey, Alpha alpha) {
  return PngDecoder(bytes, name).decode(grey, alpha);
}

std::string encode_png(const Image& image) {
  png_image png{.version = PNG_IMAGE_VERSION,
                .width = static_cast<png_uint_32>(image.width),
                .height = static_cast<png_uint_32>(image.height),
                .format = image.channels == 4 ? PNG_FORMAT_RGBA : PNG_FORMAT_RGB};
  png_alloc_size_t size = PNG_IMAGE_PNG_SIZE_MAX(png);
  std::string bytes(size, '\0');
  if (png_image_write_to_memory(&png, bytes.data(), &size, 0, image.rgb.data(), 0, nullptr) == 0) {
    throw Error("cannot encode a PNG: {}", png.message);
  }
  bytes.resize(size);
  return bytes;
}

}  // namespace tachy::io
