#include "models/groot/qwen.h"

#include <algorithm>

#include "graph/ops.h"
#include "nn/integers.h"

namespace tachy::groot {
namespace {

using nn::integers;
using nn::Weights;

// An image's size in tokens.
struct Grid {
  int64_t down = 0;
  int64_t across = 0;
};

// Where the images stand among the text. Sources number all the batch's image tokens, and then all its text's.
struct Layout {
  std::vector<int32_t> sources;    // Of each row of the batch's sequences.
  std::vector<int32_t> is_image;   // Likewise.
  std::vector<int32_t> positions;  // Likewise, in threes: time, and an image's row and column.
  std::vector<int32_t> image_rows;
  std::vector<int32_t> text_rows;

  Layout(Grid grid, const Bounds& bounds) {
    const int64_t each = grid.down * grid.across;
    for (int64_t request = 0; request < bounds.batch; ++request) {
      int64_t position = 0;
      for (int64_t token = 0; token < bounds.tokens; ++token) {
        add(bounds.batch * bounds.frames * each + request * bounds.tokens + token, false,
            {position, position, position});
        ++position;
        const int64_t marker = token - bounds.opening;
        if (marker < 0 || marker % 2 == 1 || marker / 2 >= std::ssize(bounds.shown)) continue;
        const int64_t first = (request * bounds.frames + bounds.shown[marker / 2]) * each;
        for (int64_t i = 0; i < each; ++i) {
          add(first + i, true, {position, position + i / grid.across, position + i % grid.across});
        }
        position += std::max(grid.down, grid.across);
      }
    }
  }

 private:
  void add(int64_t source, bool image, const std::array<int64_t, 3>& position) {
    (image ? image_rows : text_rows).push_back(static_cast<int32_t>(sources.size()));
    sources.push_back(static_cast<int32_t>(source));
    is_image.push_back(image ? 1 : 0);
    positions.insert(positions.end(), position.begin(), position.end());
  }
};

}  // namespace

// The padding comes last and attention is causal, so no true token sees it.
Features encode_prompt(Value images, Value tokens, Value start, const Weights& w, const nn::Qwen3VlConfig& c,
                       const Bounds& bounds) {
  Graph& graph = images.graph();
  const Grid grid{images.dim(-2) / (nn::kQwenMerge * c.patch), images.dim(-1) / (nn::kQwenMerge * c.patch)};
  const nn::Qwen3VlImages seen = nn::qwen3_vl_images(images, w, c);

  const Graph::Scope scope(graph, "language");
  const Layout layout(grid, bounds);
  const int64_t rows = std::ssize(layout.sources) / bounds.batch;
  const Value sources = integers(graph, {bounds.batch, rows}, layout.sources);
  const Value is_image = integers(graph, {bounds.batch, rows, 1}, layout.is_image);

  const Value table = (w / "language_model.embed_tokens").weight({c.vocabulary, c.width});
  const Value text = gather(table, reshape(tokens, {bounds.batch * bounds.tokens}));
  const Value positions = integers(graph, {bounds.batch, rows, 3}, layout.positions);
  const Value x = nn::qwen3_vl_layers({gather(concat({seen.tokens, text}, 0), sources), positions, start},
                                      {seen.deepstack, sources, is_image}, w, c);
  const auto only = [&](const std::vector<int32_t>& wanted) {
    const Value indices = integers(graph, {bounds.batch, std::ssize(wanted) / bounds.batch}, wanted);
    return gather(reshape(x, {bounds.batch * rows, c.width}), indices);
  };
  return {only(layout.image_rows), only(layout.text_rows)};
}

}  // namespace tachy::groot
