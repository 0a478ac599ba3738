#include "models/birefnet/birefnet.h"

#include <fmt/core.h>

#include "nn/activations.h"
#include "nn/axes.h"
#include "nn/layers.h"
#include "nn/spatial/resampling.h"
#include "nn/spatial/resnet.h"

namespace tachy::birefnet {
namespace {

// Every feature map of the decoder is [height, width + margin, channels]. The largest filter is 7 wide.
constexpr nn::Margin kMargin{.columns = 3};
constexpr int64_t kInner = 64;
constexpr int64_t kBranch = 256;
constexpr int64_t kGate = 16;

int64_t width_of(Value x) { return x.dim(1) - kMargin.columns; }

nn::Sliding same_size(int64_t size) { return {.padding = {size / 2}, .margin = kMargin}; }

Value conv(Value x, const nn::Weights& w, int64_t outputs, int64_t size) {
  return nn::convolution(x, w, outputs, {size, size}, size == 1 ? nn::Sliding{} : same_size(size));
}

Value resize_like(Value x, Value other) {
  return nn::interpolate_in_place(x, other.dim(0), width_of(other), kMargin, kMargin);
}

class Decoder {
 public:
  Decoder(Value image, const nn::Weights& w, const Config& c) : image_(image), w_(w), c_(c) {}

  [[nodiscard]] Value logits(const std::array<Value, kStages>& features) const {
    const Value last = features.back();
    const Value context = concat(
        {resize_like(features[0], last), resize_like(features[1], last), resize_like(features[2], last), last}, 2);
    Value x = block(context, w_ / "squeeze_module.0", last.dim(2));
    for (int64_t level = kStages; level > 0; --level) {
      const int64_t width = features.at(level - 1).dim(2);
      const nn::Weights pixels = part("ipt_blk", level + 1);
      const Value hidden = look_at_pixels(pixels, image_.dim(0) / x.dim(0));
      const Value detail = conv(hidden, pixels / "conv_out", std::min(2 * width, last.dim(2)) / 8, 3);
      x = block(concat({x, detail}, 2), part("decoder_block", level), width / 2);
      if (level == 1) break;
      const Value edges = conv(x, part("gdt_convs_", level) / 0, kGate, 3);
      const Value gate = conv(activate(edges, part("gdt_convs_", level) / 1), part("gdt_convs_attn_", level) / 0, 1, 1);
      const Value skip = features.at(level - 2);
      x = resize_like(x * nn::sigmoid(gate), skip);
      x = conv(skip, part("lateral_block", level) / "conv", width / 2, 1) + x;
    }
    return head(x);
  }

 private:
  [[nodiscard]] nn::Weights part(std::string_view name, int64_t level) const {
    return w_ / fmt::format("decoder.{}{}", name, level);
  }

  [[nodiscard]] Value norm(Value x, const nn::Weights& w) const {
    return c_.has_batch_norms ? nn::batch_norm(x, w, x.dim(-1)) : x;
  }
  [[nodiscard]] Value activate(Value x, const nn::Weights& w) const { return maximum(norm(x, w), 0); }

  // The image is cut into `count` × `count` blocks, which are stacked as channels.
  [[nodiscard]] Value look_at_pixels(const nn::Weights& w, int64_t count) const {
    const int64_t height = image_.dim(0) / count;
    const int64_t width = image_.dim(1) / count;
    const Value blocks = reshape(image_, {count, height, count, width, 3});
    const Value stacked = permute(blocks, c_.stacks_by_column ? Shape{1, 3, 2, 0, 4} : Shape{1, 3, 4, 0, 2});
    const Value pixels = count == 1 ? image_ : reshape(stacked, {height, width, 3 * count * count});
    return conv(nn::add_margin(pixels, kMargin), w / "conv1", kInner, 3);
  }

  // The margin must be clear, as taps may land in it.
  [[nodiscard]] Value deformable(Value x, const nn::Weights& w, int64_t size) const {
    const auto as_batch = [](Value map) { return reshape(map, {1, map.dim(0), map.dim(1), map.dim(2)}); };
    const auto predict = [&](const std::string& name, int64_t outputs) {
      return conv(x, w / "atrous_conv" / name, outputs, size);
    };
    const Value offsets = predict("offset_conv", 2 * size * size);
    const Value mask = nn::sigmoid(predict("modulator_conv", size * size)) * 2;
    const Value filter = (w / "atrous_conv.regular_conv").weight({kBranch, kInner, size, size});
    const Value product =
        nn::deformable_convolution(as_batch(x), as_batch(offsets), as_batch(mask), filter, {.padding = {size / 2}});
    return activate(product, w / "bn");
  }

  // Atrous spatial pyramid pooling. Its last branch is the same at every pixel, so it enters as a bias.
  [[nodiscard]] Value pyramid(Value x, const nn::Weights& w) const {
    Graph& graph = x.graph();
    const auto width = static_cast<float>(width_of(x));
    x = x * less(reshape(nn::range(graph, x.dim(1)), {x.dim(1), 1}), graph.scalar(width));
    const auto pointwise = [](Value in, Value filter) {
      return convolve(in, reshape(filter, {filter.dim(0), filter.dim(1)}), {0});
    };
    const Value mean = nn::sum(reshape(x, {row_count(x.shape()), kInner}), 0) / (width * static_cast<float>(x.dim(0)));
    const nn::Weights pool = w / "global_avg_pool";
    const Value pooled = activate(pointwise(mean, (pool / 1).weight({kBranch, kInner, 1, 1})), pool / 2);
    const Value filter = (w / "conv1").weight({kInner, 5 * kBranch, 1, 1});
    Value sum = pointwise(pooled, slice(filter, 1, 4 * kBranch, 5 * kBranch));
    const std::array branches{deformable(x, w / "aspp1", 1), deformable(x, w / "aspp_deforms.0", 1),
                              deformable(x, w / "aspp_deforms.1", 3), deformable(x, w / "aspp_deforms.2", 7)};
    for (int64_t i = 0; i < 4; ++i)
      sum = pointwise(branches.at(i), slice(filter, 1, i * kBranch, (i + 1) * kBranch)) + sum;
    return reshape(activate(sum, w / "bn1"), x.shape());
  }

  [[nodiscard]] Value block(Value x, const nn::Weights& w, int64_t outputs) const {
    x = pyramid(activate(conv(x, w / "conv_in", kInner, 3), w / "bn_in"), w / "dec_att");
    return norm(conv(x, w / "conv_out", outputs, 3), w / "bn_out");
  }

  // A 1×1 convolution to one channel, of x at the image's size and of two more convolutions of the image. All of that
  // is linear, so x is reduced before it is enlarged, and the last two convolutions are one.
  [[nodiscard]] Value head(Value x) const {
    const int64_t width = x.dim(2);
    const int64_t details = 2 * width / 8;
    const nn::Weights out = w_ / "decoder.conv_out1.0";
    const nn::Weights pixels = part("ipt_blk", 1);
    const Value mix = reshape(cast(out.weight({1, width + details, 1, 1}), DType::f32), {1, width + details});
    const auto mixed = [&](Value rows) {
      return matmul(slice(mix, 1, width, width + details), permute(cast(rows, DType::f32), {1, 0}));
    };
    const Value filter = mixed(reshape((pixels / "conv_out").weight({details, kInner, 3, 3}), {details, 9 * kInner}));
    const Value bias = mixed(reshape((pixels / "conv_out").bias(details), {details, 1})) + out.bias(1);
    const Value coarse = convolve(x, slice(mix, 1, 0, width), {0});
    const Value fine = nn::convolution(look_at_pixels(pixels, 1), reshape(filter, {1, kInner, 3, 3}), same_size(3));
    return fine + bias + resize_like(coarse, fine);
  }

  Value image_;
  nn::Weights w_;
  Config c_;
};

}  // namespace

Value alpha(Value image, nn::WeightSource& weights, const Config& c) {
  Graph& graph = image.graph();
  const nn::Weights w(graph, weights);
  std::optional<Graph::Scope> scope(std::in_place, graph, "backbone");
  image = (image / 255 - nn::constant(graph, {0.485F, 0.456F, 0.406F})) / nn::constant(graph, {0.229F, 0.224F, 0.225F});
  const auto scales =
      swin({image, nn::interpolate_in_place(image, image.dim(0) / 2, image.dim(1) / 2)}, w / "bb", c.swin);

  scope.emplace(graph, "decoder");
  std::array<Value, kStages> features;
  for (int64_t stage = 0; stage < kStages; ++stage) {
    const Value full = scales.at(stage).front();
    const auto fit = [&](Value x) { return nn::interpolate_in_place(x, full.dim(0), full.dim(1), {}, kMargin); };
    features.at(stage) = concat({fit(full), fit(scales.at(stage).back())}, 2);
  }
  const Value shares = nn::sigmoid(Decoder(image, w, c).logits(features));
  return slice(nn::as_long_rows(shares), 1, 0, image.dim(1));
}

}  // namespace tachy::birefnet
