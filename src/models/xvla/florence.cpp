#include "models/xvla/florence.h"

#include <fmt/core.h>

#include <array>
#include <cmath>
#include <functional>
#include <utility>

#include "core/error.h"
#include "nn/axes.h"
#include "nn/layers.h"

namespace tachy::xvla {
namespace {

using nn::Weights;

// Images as sequences of pixels, [images, rows(), channels]. The rows after the last pixel hold anything finite. They
// are there because channel attention has a row for a column, and tensor cores want a multiple of 16.
struct Grid {
  int64_t images = 0;
  int64_t height = 0;
  int64_t width = 0;
  std::string name;

  [[nodiscard]] int64_t pixels() const { return height * width; }
  [[nodiscard]] int64_t rows() const { return round_up(pixels(), 16); }
  // Among all images' rows, or -1 outside the image.
  [[nodiscard]] int64_t row_of(int64_t image, int64_t y, int64_t x) const {
    return 0 <= y && y < height && 0 <= x && x < width ? image * rows() + y * width + x : -1;
  }
};

// A fixed choice of rows, which pads, shifts and cuts into windows without a copy: whatever reads it looks them up.
class Lookup {
 public:
  // Place (i, j) of the result is the row `row_at(i, j)`, or zeros if that is -1. The name and the sizes identify it.
  Lookup(Graph& graph, const std::string& name, int64_t sequences, int64_t length,
         const std::function<int64_t(int64_t, int64_t)>& row_at) {
    std::vector<int32_t> rows;
    std::vector<float> inside;
    for (int64_t i = 0; i < sequences * length; ++i) {
      const int64_t row = row_at(i / length, i % length);
      rows.push_back(static_cast<int32_t>(std::max<int64_t>(row, 0)));
      inside.push_back(row < 0 ? 0 : 1);
    }
    const std::string sized = fmt::format("{} {}x{}", name, sequences, length);
    rows_ = graph.tensor(sized + " rows", HostTensor::from(DType::i32, {sequences, length}, std::move(rows)));
    inside_ = graph.tensor(sized + " inside", HostTensor::from(DType::f32, {sequences, length, 1}, std::move(inside)));
  }

  Value operator()(Value x) const { return choose(reshape(x, {row_count(x.shape()), x.dim(-1)}), rows_) * inside_; }

 private:
  Value rows_;
  Value inside_;
};

// The strided convolution that starts a stage.
Value downsample(Value x, const Grid& from, const Grid& to, const Weights& w, const Davit::Stage& stage) {
  const int64_t channels = x.dim(-1);
  const int64_t taps = stage.size * stage.size;
  const int64_t rows = row_count(x.shape()) / from.images;  // The frames themselves have no spare ones.
  const Lookup under_taps(
      x.graph(), to.name + " patches", to.images * to.rows(), taps, [&](int64_t place, int64_t tap) {
        const auto [image, pixel] = std::div(place, to.rows());
        const int64_t row = from.row_of(0, pixel / to.width * stage.stride + tap / stage.size - stage.padding,
                                        pixel % to.width * stage.stride + tap % stage.size - stage.padding);
        return row < 0 ? row : image * rows + row;
      });
  if (stage.norm_first) x = nn::layer_norm(x, w / "norm", kNormEpsilon);
  const Value filters = permute((w / "conv").weight({stage.width, channels, stage.size, stage.size}), {0, 2, 3, 1});
  x = convolve(reshape(under_taps(x), {to.images, to.rows(), taps * channels}),
               reshape(filters, {stage.width, taps * channels}), {0});
  x = x + (w / "conv").bias(stage.width);
  return stage.norm_first ? x : nn::layer_norm(x, w / "norm", kNormEpsilon);
}

// The blocks of one stage.
class Blocks {
 public:
  Blocks(Graph& graph, const Grid& grid, const Davit& davit, const Davit::Stage& stage)
      : grid_(grid),
        davit_(davit),
        stage_(stage),
        down_(ceil_div(grid.height, davit.window)),
        across_(ceil_div(grid.width, davit.window)),
        to_windows_(graph, grid.name + " to windows", grid.images * down_ * across_, davit.window * davit.window,
                    [&](int64_t window, int64_t place) { return in_grid(window, place); }),
        from_windows_(graph, grid.name + " from windows", grid.images, grid.rows(),
                      [&](int64_t image, int64_t row) { return in_window(image, row); }),
        is_pixel_(less(reshape(nn::range(graph, grid.rows()), {grid.rows(), 1}),
                       graph.scalar(static_cast<float>(grid.pixels())))) {
    for (int64_t tap = 0; tap < kTaps; ++tap) {
      neighbours_.emplace_back(
          graph, fmt::format("{} tap {}", grid.name, tap), grid.images, grid.rows(), [&](int64_t image, int64_t row) {
            return grid.row_of(image, row / grid.width + tap / 3 - 1, row % grid.width + tap % 3 - 1);
          });
    }
  }

  [[nodiscard]] Value operator()(Value x, const Weights& w) const {
    x = half(x, w / "spatial_block", "window_attn", &Blocks::attend_in_windows);
    return half(x, w / "channel_block", "channel_attn", &Blocks::attend_across_channels);
  }

 private:
  static constexpr int64_t kTaps = 9;
  using Attend = Value (Blocks::*)(Value, const Weights&) const;

  [[nodiscard]] int64_t in_grid(int64_t window, int64_t place) const {
    const int64_t side = davit_.window;
    return grid_.row_of(window / across_ / down_, window / across_ % down_ * side + place / side,
                        window % across_ * side + place % side);
  }

  [[nodiscard]] int64_t in_window(int64_t image, int64_t row) const {
    const int64_t side = davit_.window;
    const auto [y, x] = std::div(row, grid_.width);
    const int64_t window = (image * down_ + y / side) * across_ + x / side;
    return row < grid_.pixels() ? (window * side + y % side) * side + x % side : -1;
  }

  [[nodiscard]] Value half(Value x, const Weights& w, const std::string& name, Attend attend) const {
    x = add_depthwise(x, w / "conv1");
    const Value mixed = (this->*attend)(nn::layer_norm(x, w / "norm1", kNormEpsilon), w / name / "qkv");
    x = add_depthwise(x + nn::linear(mixed, w / name / "proj", stage_.width), w / "conv2");
    const auto hidden = static_cast<int64_t>(static_cast<double>(stage_.width) * davit_.mlp_ratio);
    const Value up = nn::linear(nn::layer_norm(x, w / "norm2", kNormEpsilon), w / "ffn.fc1", hidden);
    return x + nn::linear(apply(davit_.activation, {up}), w / "ffn.fc2", stage_.width);
  }

  // x plus its 3×3 convolution, channel by channel.
  [[nodiscard]] Value add_depthwise(Value x, const Weights& w) const {
    const Value by_tap = permute(reshape(w.weight({stage_.width, 1, 3, 3}), {stage_.width, kTaps}), {1, 0});
    const Value filters = reshape(by_tap, {kTaps * stage_.width});
    const auto term = [&](int64_t tap) {
      return neighbours_[tap](x) * slice(filters, 0, tap * stage_.width, (tap + 1) * stage_.width);
    };
    Value sum = term(0) + w.bias(stage_.width);
    for (int64_t tap = 1; tap < kTaps; ++tap) sum = sum + term(tap);
    return sum + x;
  }

  [[nodiscard]] Value add_bias(Value product, const Weights& w, int64_t part) const {
    return davit_.qkv_bias ? product + qkv_bias(w, stage_.width, part) : product;
  }

  // The zeros that fill the last windows are attended to, as the bias alone.
  [[nodiscard]] Value attend_in_windows(Value h, const Weights& w) const {
    std::array<Value, 3> qkv;
    for (int64_t part = 0; part < 3; ++part) qkv.at(part) = qkv_product(h, w, part);
    for (int64_t part = 0; part < 3; ++part) qkv.at(part) = add_bias(to_windows_(qkv.at(part)), w, part);
    return from_windows_(attention(qkv[0], {{qkv[1], qkv[2]}}, stage_.width / stage_.heads));
  }

  // The channels of a group are the tokens, and the pixels their features.
  [[nodiscard]] Value attend_across_channels(Value h, const Weights& w) const {
    const int64_t channels = stage_.width / stage_.groups;
    const int64_t rows = grid_.rows();
    std::array<Value, 3> qkv;
    for (int64_t part = 0; part < 3; ++part) qkv.at(part) = add_bias(qkv_product(h, w, part), w, part) * is_pixel_;
    for (Value& x : qkv) {
      x = permute(reshape(x, {grid_.images, rows, stage_.groups, channels}), {0, 3, 2, 1});
      x = reshape(x, {grid_.images, channels, stage_.groups * rows});
    }
    const Scores scores{.scale = static_cast<float>(1 / std::sqrt(grid_.pixels()))};
    const Value mixed = attention(qkv[0], {qkv[1], qkv[2]}, rows, scores);
    return reshape(permute(reshape(mixed, {grid_.images, channels, stage_.groups, rows}), {0, 3, 2, 1}), h.shape());
  }

  Grid grid_;
  const Davit& davit_;
  const Davit::Stage& stage_;
  int64_t down_;  // These two count windows.
  int64_t across_;
  Lookup to_windows_;
  Lookup from_windows_;
  Value is_pixel_;
  std::vector<Lookup> neighbours_;
};

// What the projector adds to each pixel: its column's and its row's embeddings side by side, and the first frame's.
Value embed_places(const Grid& grid, int64_t channels, const Weights& w, const Davit& davit) {
  if (std::max(grid.height, grid.width) > davit.positions) {
    throw Error("the frames make {}x{} tokens; the vision tower's max_position_embeddings is {}", grid.width,
                grid.height, davit.positions);
  }
  const auto first = [&](const std::string& name, int64_t count, int64_t width) {
    return slice((w / "image_position_embed" / name).weight({davit.positions, width}), 0, 0, count);
  };
  const int64_t half = channels / 2;
  const Value columns = pad(first("column_embeddings", grid.width, channels - half), 1, 0, half);
  const Value rows = pad(first("row_embeddings", grid.height, half), 1, channels - half, 0);
  const Value frame = slice(w.parameter("visual_temporal_embed.pos_idx_to_embed", {davit.frames, channels}), 0, 0, 1);
  return reshape(columns + reshape(rows, {grid.height, 1, channels}) + frame, {grid.pixels(), channels});
}

Value bart_layer(Value x, const Weights& w, const Bart& bart) {
  const Value queries = nn::linear(x, w / "self_attn.q_proj", bart.width);
  const Value keys = nn::linear(x, w / "self_attn.k_proj", bart.width);
  const Value values = nn::linear(x, w / "self_attn.v_proj", bart.width);
  const Value mixed = attention(queries, {{keys, values}}, bart.width / bart.heads);
  x = nn::layer_norm(x + nn::linear(mixed, w / "self_attn.out_proj", bart.width), w / "self_attn_layer_norm",
                     kNormEpsilon);
  const Value hidden = apply(bart.activation, {nn::linear(x, w / "fc1", bart.hidden)});
  return nn::layer_norm(x + nn::linear(hidden, w / "fc2", bart.width), w / "final_layer_norm", kNormEpsilon);
}

}  // namespace

Value qkv_product(Value x, const Weights& w, int64_t part) {
  const int64_t width = x.dim(-1);
  return matmul(x, slice(w.weight({3 * width, width}), 0, part * width, (part + 1) * width));
}

Value qkv_bias(const Weights& w, int64_t width, int64_t part) {
  return slice(w.bias(3 * width), 0, part * width, (part + 1) * width);
}

Value project_transposed(Value x, Value w) { return convolve(x, permute(w, {1, 0}), {0}); }

Value encode_views(Value images, const Weights& w, const Davit& davit, int64_t width, bool transposed) {
  Grid grid{images.dim(0), images.dim(1), images.dim(2)};
  Value x = images;
  for (int64_t i = 0; i < std::ssize(davit.stages); ++i) {
    const Davit::Stage& stage = davit.stages[i];
    const auto shrunk = [&](int64_t side) {
      if (side + 2 * stage.padding < stage.size)
        throw Error("the frames are too small for the vision tower's patch_size");
      return (side + 2 * stage.padding - stage.size) / stage.stride + 1;
    };
    const Grid from =
        std::exchange(grid, {grid.images, shrunk(grid.height), shrunk(grid.width), fmt::format("stage {}", i)});
    x = downsample(x, from, grid, w / "vision_tower.convs" / i, stage);
    const Blocks block(x.graph(), grid, davit, stage);
    for (int64_t j = 0; j < stage.depth; ++j) x = block(x, w / "vision_tower.blocks" / i / j);
  }

  const Weights projector = w / "multi_modal_projector";
  const int64_t channels = x.dim(-1);
  x = slice(x, 1, 0, grid.pixels()) + embed_places(grid, channels, projector, davit);
  x = concat({nn::sum(x, 1) / static_cast<float>(grid.pixels()), x}, 1);
  x = transposed ? project_transposed(x, w.parameter("image_projection", {channels, width}))
                 : nn::project(x, projector / "image_projection", width);
  return nn::layer_norm(x, projector / "image_proj_norm", kNormEpsilon);
}

Value encode_with_text(Value view, Value tokens, const Weights& w, const Bart& bart) {
  constexpr int64_t kFirstPosition = 2;
  const Value text = gather((w / "shared").weight({bart.vocabulary, bart.width}), tokens);
  Value x = concat({view, bart.scales_text ? text * static_cast<float>(std::sqrt(bart.width)) : text}, 1);
  if (x.dim(1) > bart.positions) {
    throw Error("a view and the prompt take {} tokens; the text encoder's max_position_embeddings is {}", x.dim(1),
                bart.positions);
  }
  const Value positions = (w / "encoder.embed_positions").weight({kFirstPosition + bart.positions, bart.width});
  x = x + slice(positions, 0, kFirstPosition, kFirstPosition + x.dim(1));
  x = nn::layer_norm(x, w / "encoder.layernorm_embedding", kNormEpsilon);
  for (int64_t i = 0; i < bart.depth; ++i) x = bart_layer(x, w / "encoder.layers" / i, bart);
  return x;
}

}  // namespace tachy::xvla
