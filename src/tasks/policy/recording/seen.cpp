#include "tasks/policy/recording/recording.h"

#include <algorithm>
#include <array>
#include <cmath>

#include "core/error.h"
#include "core/write_file.h"
#include "graph/ops.h"
#include "io/image/image.h"
#include "tasks/policy/processing/cameras.h"

namespace tachy {
namespace {

// The model's first step, by itself on the CPU. A border below black shows as black.
io::Image resized(const Frame& frame, const PolicySettings& config) {
  const int64_t side = config.image_size;
  if (side == 0) return {frame.height, frame.width, {frame.rgb.begin(), frame.rgb.end()}};
  const auto write_graph = [&] {
    Graph graph;
    graph.begin_entry("resize");
    const Value pixels = graph.input("pixels", DType::u8, {std::ssize(frame.rgb)});
    const Value frames = graph.input("frames", DType::i32, {1, 5});
    graph.output("image", resize(pixels, frames, side, side, {.centred = config.centred}));
    return graph;
  };
  const Engine engine(write_graph, {.device = Device::cpu}, no_progress);
  const Ports ports{engine.plan().entries.front(), engine.executor()};
  ports.write("pixels", frame.rgb);
  ports.write("frames", std::array{frame_row(frame, 0, side)});
  ports.executor.run(0);
  const std::vector<float> values = ports.floats("image");

  io::Image image{side, side, std::vector<uint8_t>(values.size())};
  std::ranges::transform(values, image.rgb.begin(), [](float value) { return std::lround(255 * value); });
  return image;
}

}  // namespace

void write_what_was_seen(const Observation& observation, const Processor& processor,
                         const std::filesystem::path& folder) {
  const PolicySpec& spec = processor.spec();
  const ActionRequest request = processor.prepare(observation);
  const std::error_code failure = create_private_folder(folder);
  if (failure) throw Error("cannot create {}: {}", folder.string(), failure.message());

  const std::vector<const Frame*> bound = bind_cameras(observation.images, spec);
  size_t place = 0;
  for (size_t i = 0; i < bound.size(); ++i) {
    if (bound[i] == nullptr) continue;
    std::string key = spec.cameras[i].key;
    std::ranges::replace(key, '/', '.');
    for (size_t age = 0; age < spec.settings.frame_ages.size(); ++age, ++place) {
      io::write_png(folder / fmt::format("{}-{}.png", place + 1, key), resized(request.frames[place], spec.settings));
    }
  }
  if (spec.has_prompt()) write_file(folder / "prompt.txt", processor.tokenizer().decode(request.tokens));
}

}  // namespace tachy
