#include <webp/decode.h>
#include <webp/demux.h>

#include <memory>

#include "io/image/decoders.h"

namespace tachy::io {
namespace {

std::string chunk_of(const WebPDemuxer& file, const char* fourcc) {
  WebPChunkIterator found{};
  if (WebPDemuxGetChunk(&file, fourcc, 1, &found) == 0) return {};
  return {reinterpret_cast<const char*>(found.chunk.bytes), found.chunk.size};
}

}  // namespace

StoredImage decode_webp(std::string_view bytes, const std::string& name, Alpha alpha) {
  const WebPData data{reinterpret_cast<const uint8_t*>(bytes.data()), bytes.size()};
  const std::unique_ptr<WebPDemuxer, void (*)(WebPDemuxer*)> file(WebPDemux(&data), WebPDemuxDelete);
  WebPIterator frame{};
  if (!file || WebPDemuxGetFrame(file.get(), 1, &frame) == 0) throw damaged_image(name, "its chunks are not whole");
  const bool keeps_alpha =
      alpha == Alpha::keep &&
      (frame.has_alpha != 0 || (WebPDemuxGetI(file.get(), WEBP_FF_FORMAT_FLAGS) & ALPHA_FLAG) != 0);
  Image image = allocate_image(name, WebPDemuxGetI(file.get(), WEBP_FF_CANVAS_HEIGHT),
                               WebPDemuxGetI(file.get(), WEBP_FF_CANVAS_WIDTH), keeps_alpha ? 4 : 3);
  // An animation's first frame may cover only part of the canvas. The demuxer has checked that it lies inside.
  const int64_t corner = (frame.y_offset * image.width + frame.x_offset) * image.channels;
  const auto decode = keeps_alpha ? WebPDecodeRGBAInto : WebPDecodeRGBInto;
  if (decode(frame.fragment.bytes, frame.fragment.size, &image.rgb[corner], image.rgb.size() - corner,
             static_cast<int>(image.width * image.channels)) == nullptr) {
    throw damaged_image(name, "its pixels do not decode");
  }
  return {std::move(image), chunk_of(*file, "EXIF"), chunk_of(*file, "XMP ")};
}

}  // namespace tachy::io
