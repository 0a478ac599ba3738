#include "tasks/sound/decoding.h"

#include "tasks/sound/sound_model.h"

namespace tachy::sound {

std::vector<float> decode_in_pieces(Runner& runner, size_t entry, std::span<const float> latents,
                                    const nn::Pieces& pieces, bool is_tour) {
  const Ports ports = runner.ports(entry);
  const auto& output = ports.entry.outputs.at("audio");
  const int64_t rows = pieces.seam(pieces.count());
  const int64_t width = std::ssize(latents) / rows;
  const int64_t row_length = element_count(output.shape) / pieces.size();
  const int64_t count = is_tour ? 1 : pieces.count();
  std::vector<float> audio(rows * row_length);
  for (int64_t i = 0; i < count; ++i) {
    runner.reporter.progress(kDecoding, i, count);
    ports.write("latents", latents.subspan(pieces.start(i) * width, pieces.size() * width));
    runner.run(entry);
    const std::span kept = std::span(audio).first(pieces.seam(i + 1) * row_length).subspan(pieces.seam(i) * row_length);
    const int64_t skipped = (pieces.seam(i) - pieces.start(i)) * row_length;
    ports.executor.read(output.buffer, bytes_of(DType::f32, skipped), std::as_writable_bytes(kept));
  }
  runner.reporter.progress(kDecoding, count, count);
  return audio;
}

}  // namespace tachy::sound
