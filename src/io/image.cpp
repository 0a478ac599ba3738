#include "io/image.h"

#include <png.h>
#include <turbojpeg.h>

#include <cstring>
#include <memory>
#include <sstream>

#include "core/error.h"
#include "core/write_file.h"
#include "io/file.h"

namespace tachy::io {
namespace {

Error damaged(const std::string& name, const char* reason) {
  return Error("{} is damaged or truncated ({}); save it again", name, reason);
}

Error not_colour(const std::string& name, std::string_view kind) {
  return Error("{} is {} image; expected 8-bit RGB", name, kind);
}

Image allocate(const std::string& name, int64_t height, int64_t width) {
  if (height * width > kMaxImagePixels) {
    throw Error("{} is {}x{}; expected at most {} pixels. Scale it down", name, width, height, kMaxImagePixels);
  }
  return {height, width, std::vector<uint8_t>(height * width * 3)};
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

  Image decode(Grey grey) {
    // libpng reports an error by jumping here, past any destructor. So whatever owns memory is a member.
    if (setjmp(png_jmpbuf(png_)) != 0) throw damaged(name_, failure_.c_str());
    png_read_info(png_, info_);
    if (png_get_bit_depth(png_, info_) == 16) throw not_colour(name_, "a 16-bit, perhaps a depth,");
    const bool is_grey = (png_get_color_type(png_, info_) & PNG_COLOR_MASK_COLOR) == 0;
    if (is_grey && grey == Grey::refuse) throw not_colour(name_, "a grey");
    image_ = allocate(name_, png_get_image_height(png_, info_), png_get_image_width(png_, info_));

    png_set_palette_to_rgb(png_);
    png_set_gray_to_rgb(png_);
    png_set_strip_alpha(png_);
    const int passes = png_set_interlace_handling(png_);
    png_read_update_info(png_, info_);
    for (int64_t row = 0; row < passes * image_.height; ++row) {
      png_read_row(png_, &image_.rgb[row % image_.height * image_.width * 3], nullptr);
    }
    return std::move(image_);
  }

 private:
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

Image decode_jpeg(std::string_view bytes, const std::string& name, Grey grey) {
  const std::unique_ptr<void, int (*)(tjhandle)> decoder(tjInitDecompress(), tjDestroy);
  const auto check = [&](int status) {
    if (status != 0) throw damaged(name, tjGetErrorStr2(decoder.get()));
  };
  const auto* data = reinterpret_cast<const unsigned char*>(bytes.data());
  int width = 0;
  int height = 0;
  int subsampling = 0;
  int colours = 0;
  check(tjDecompressHeader3(decoder.get(), data, bytes.size(), &width, &height, &subsampling, &colours));
  if (colours == TJCS_GRAY && grey == Grey::refuse) throw not_colour(name, "a grey");
  if (colours == TJCS_CMYK || colours == TJCS_YCCK) throw not_colour(name, "a CMYK");

  Image image = allocate(name, height, width);
  // A warning means that part of the picture would be made up.
  check(tjDecompress2(decoder.get(), data, bytes.size(), image.rgb.data(), width, 0, height, TJPF_RGB,
                      TJFLAG_ACCURATEDCT | TJFLAG_STOPONWARNING | TJFLAG_LIMITSCANS));
  return image;
}

}  // namespace

std::optional<std::pair<int64_t, int64_t>> size_named(std::string_view text) {
  std::istringstream size{std::string(text)};
  int64_t width = 0;
  int64_t height = 0;
  char times = 0;
  size >> width >> times >> height;
  return size && size.eof() && times == 'x' ? std::optional(std::pair(width, height)) : std::nullopt;
}

Image decode_image(std::string_view bytes, const std::string& name, Grey grey) {
  if (bytes.starts_with("\x89PNG")) return PngDecoder(bytes, name).decode(grey);
  if (bytes.starts_with("\xFF\xD8")) return decode_jpeg(bytes, name, grey);
  throw Error("{} is neither PNG nor JPEG; convert it to one of them", name);
}

Image read_image(const std::filesystem::path& path, Grey grey) {
  return decode_image(map_file(path).bytes(), path.string(), grey);
}

std::string encode_png(const Image& image) {
  png_image png{.version = PNG_IMAGE_VERSION,
                .width = static_cast<png_uint_32>(image.width),
                .height = static_cast<png_uint_32>(image.height),
                .format = PNG_FORMAT_RGB};
  png_alloc_size_t size = PNG_IMAGE_PNG_SIZE_MAX(png);
  std::string bytes(size, '\0');
  if (png_image_write_to_memory(&png, bytes.data(), &size, 0, image.rgb.data(), 0, nullptr) == 0) {
    throw Error("cannot encode a PNG: {}", png.message);
  }
  bytes.resize(size);
  return bytes;
}

void check_png_path(const std::filesystem::path& path) {
  if (path.has_extension() && path.extension() != ".png" && path.extension() != ".PNG") {
    throw Error("the picture would be written to {}; expected a name that ends in .png", path.string());
  }
  check_writable(path);
}

void write_png(const std::filesystem::path& path, const Image& image) { write_file(path, encode_png(image)); }

}  // namespace tachy::io
