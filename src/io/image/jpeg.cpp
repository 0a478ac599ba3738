#include <algorithm>
#include <array>
#include <csetjmp>
#include <cstdio>

// clang-format off: libjpeg's headers need <cstdio>, and this order.
#include <jpeglib.h>
#include <jerror.h>
// clang-format on

#include "io/image/decoders.h"

namespace tachy::io {
namespace {

using namespace std::string_view_literals;

// Encoders write about ten. Each is a pass over the whole image, however few bytes it takes.
constexpr int kMaxScans = 500;

// TurboJPEG's simpler interface cannot tell one warning from another, and knows only the usual subsamplings.
class JpegDecoder {
 public:
  JpegDecoder(std::string_view bytes, std::string name) : bytes_(bytes), name_(std::move(name)) {
    jpeg_.err = jpeg_std_error(&errors_);
    jpeg_.client_data = this;
    errors_.error_exit = fail;
    errors_.emit_message = fail_if_data_is_lost;
  }
  JpegDecoder(const JpegDecoder&) = delete;
  JpegDecoder& operator=(const JpegDecoder&) = delete;
  ~JpegDecoder() { jpeg_destroy_decompress(&jpeg_); }

  StoredImage decode(Grey grey) {
    // libjpeg reports an error by jumping here, past any destructor. So whatever owns memory is a member.
    if (setjmp(on_failure_) != 0) throw damaged_image(name_, failure_.data());
    jpeg_create_decompress(&jpeg_);
    jpeg_.progress = &progress_;
    jpeg_mem_src(&jpeg_, reinterpret_cast<const unsigned char*>(bytes_.data()), bytes_.size());
    jpeg_save_markers(&jpeg_, JPEG_APP0 + 1, 0xFFFF);
    while (jpeg_read_header(&jpeg_, FALSE) == JPEG_HEADER_TABLES_ONLY) {
    }
    if (jpeg_.num_components == 1 && grey == Grey::refuse) throw not_colour(name_, "a grey");
    stored_.image = allocate_image(name_, jpeg_.image_height, jpeg_.image_width);
    read_metadata();
    read_pixels();
    if (ended_in_padding()) throw damaged_image(name_, "its last rows are zero bytes");
    // What follows the last row changes no pixel, so it is not read.
    return std::move(stored_);
  }

 private:
  void read_metadata() {
    for (const auto* marker = jpeg_.marker_list; marker != nullptr; marker = marker->next) {
      const std::string_view data(reinterpret_cast<const char*>(marker->data), marker->data_length);
      if (data.starts_with("Exif\0\0"sv)) stored_.exif += data.substr(6);
      if (data.starts_with("http://ns.adobe.com/xap/1.0/\0"sv)) stored_.xmp = data;
    }
  }

  void read_pixels() {
    const bool is_cmyk = jpeg_.num_components == 4;
    const int64_t width = stored_.image.width;
    jpeg_.out_color_space = is_cmyk ? JCS_CMYK : JCS_RGB;
    cmyk_.resize(is_cmyk ? 4 * width : 0);
    jpeg_start_decompress(&jpeg_);
    while (jpeg_.output_scanline < jpeg_.output_height) {
      uint8_t* rgb = &stored_.image.rgb[jpeg_.output_scanline * width * 3];
      uint8_t* row = is_cmyk ? cmyk_.data() : rgb;
      jpeg_read_scanlines(&jpeg_, &row, 1);
      // As Pillow: the inks are stored inverted, as Adobe's programs store them, and no colour profile is applied.
      for (int64_t x = 0; is_cmyk && x < width; ++x) {
        for (int64_t i = 0; i < 3; ++i) rgb[3 * x + i] = (row[4 * x + i] * row[4 * x + 3] + 127) / 255;
      }
    }
  }

  // A camera's buffer that was only partly filled goes on with zeros, and these decode without a warning. The buffer of
  // a whole image may end in zeros too, but libjpeg reads at most 8 bytes ahead into those.
  [[nodiscard]] bool ended_in_padding() const {
    constexpr size_t kLookBack = 16;
    const size_t unread = jpeg_.src->bytes_in_buffer;
    if (unread == 0 || bytes_.size() < unread + kLookBack) return false;
    const std::string_view around = bytes_.substr(bytes_.size() - unread - kLookBack, kLookBack + 1);
    return around.find_first_not_of('\0') == std::string_view::npos;
  }

  static JpegDecoder& owner(j_common_ptr jpeg) { return *static_cast<JpegDecoder*>(jpeg->client_data); }

  [[noreturn]] static void fail(j_common_ptr jpeg) {
    jpeg->err->format_message(jpeg, owner(jpeg).failure_.data());
    std::longjmp(owner(jpeg).on_failure_, 1);
  }

  // After these, libjpeg makes up part of the image. The other warnings are about what cameras often write and what
  // changes no pixel, such as padding before a marker.
  static void fail_if_data_is_lost(j_common_ptr jpeg, int /*level*/) {
    const int code = jpeg->err->msg_code;
    // With Huffman codes, a segment that is missing shows as JWRN_HIT_MARKER too; a misnumbered one does not.
    const bool lost_segment = code == JWRN_MUST_RESYNC && owner(jpeg).jpeg_.arith_code != FALSE;
    constexpr std::array kLosses{JWRN_JPEG_EOF, JWRN_HIT_MARKER, JWRN_HUFF_BAD_CODE, JWRN_ARITH_BAD_CODE};
    if (lost_segment || std::ranges::count(kLosses, code) > 0) fail(jpeg);
  }

  static void limit_scans(j_common_ptr jpeg) {
    JpegDecoder& decoder = owner(jpeg);
    if (decoder.jpeg_.input_scan_number <= kMaxScans) return;
    std::snprintf(decoder.failure_.data(), decoder.failure_.size(), "it has more than %d scans", kMaxScans);
    std::longjmp(decoder.on_failure_, 1);
  }

  std::string_view bytes_;
  std::string name_;
  StoredImage stored_;
  std::vector<uint8_t> cmyk_;  // One row.
  std::array<char, JMSG_LENGTH_MAX> failure_{};
  std::jmp_buf on_failure_{};
  jpeg_error_mgr errors_{};
  jpeg_progress_mgr progress_{.progress_monitor = limit_scans};
  jpeg_decompress_struct jpeg_{};
};

}  // namespace

StoredImage decode_jpeg(std::string_view bytes, const std::string& name, Grey grey) {
  return JpegDecoder(bytes, name).decode(grey);
}

}  // namespace tachy::io
