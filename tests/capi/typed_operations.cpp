// Writes every operation twice, with its typed function and by name, and prints the name if the results are equal.
// Settings differ from their defaults and from each other, so that one which is dropped or swapped shows.
#include <cmath>
#include <iostream>
#include <tachy/operations.hpp>
#include <tuple>

using namespace tachy;

namespace {

class Comparison {
 public:
  const Graph graph;

  // Between 0.1 and 0.9, and different each time.
  Value numbers(const Shape& shape) {
    int64_t count = 1;
    for (const int64_t extent : shape) count *= extent;
    std::vector<float> values(count);
    for (float& value : values) value = 0.5F + 0.4F * std::sin(static_cast<float>(++drawn_));
    return graph.constant(values, shape);
  }

  void same(const Value& typed, const Value& by_name, const std::string& name) {
    graph.output("typed " + std::to_string(names_.size()), typed);
    graph.output("by name " + std::to_string(names_.size()), by_name);
    names_.push_back(name);
  }

  void same(const Value& typed, const std::string& name, const std::vector<Value>& operands,
            const std::vector<Setting>& settings = {}) {
    same(typed, graph.apply(name, operands, settings), name);
  }

  void report(const Request& request) const {
    const auto outputs = Model(graph, {"device=cpu"}).run(request);
    for (size_t i = 0; i < names_.size(); ++i) {
      const Array& typed = outputs.at("typed " + std::to_string(i));
      const Array& by_name = outputs.at("by name " + std::to_string(i));
      std::cout << names_[i] << (typed.shape == by_name.shape && typed.values == by_name.values ? "\n" : " differs\n");
    }
  }

 private:
  int drawn_ = 0;
  std::vector<std::string> names_;
};

void rows(Comparison& c) {
  const Value x = c.numbers({1, 6, 8});
  const Value y = c.numbers({1, 6, 8});
  const Value centred = x - 0.5F;
  const Value row = c.numbers({8});
  const Value w = c.numbers({3, 8});
  const Value taps = c.numbers({12});
  c.same(add(x, y), "add", {x, y});
  c.same(subtract(x, y), "subtract", {x, y});
  c.same(multiply(x, y), "multiply", {x, y});
  c.same(divide(x, y), "divide", {x, y});
  c.same(maximum(x, y), "maximum", {x, y});
  c.same(less(x, y), "less", {x, y});
  c.same(exp(x), "exp", {x});
  c.same(log(x), "log", {x});
  c.same(rsqrt(x), "rsqrt", {x});
  c.same(sin(x), "sin", {x});
  c.same(cos(x), "cos", {x});
  c.same(clamp(x, 0.3F, 0.6F), "clamp", {x}, {{"min", 0.3}, {"max", 0.6}});
  c.same(to_bf16(x), "to_bf16", {x});
  c.same(to_levels(x), "to_levels", {x});
  c.same(matmul(x, w), "matmul", {x, w});
  c.same(sum(x), "sum", {x});
  c.same(sum(x, 1), "sum", {x}, {{"axis", 1}});
  c.same(mean(x), "mean", {x});
  c.same(mean(x, 1), "mean", {x}, {{"axis", 1}});
  c.same(relu(centred), "relu", {centred});
  c.same(leaky_relu(centred, 0.2F), "leaky_relu", {centred}, {{"slope", 0.2}});
  c.same(gelu(x), "gelu", {x});
  c.same(gelu_tanh(x), "gelu_tanh", {x});
  c.same(silu(x), "silu", {x});
  c.same(sigmoid(x), "sigmoid", {x});
  c.same(tanh(x), "tanh", {x});
  c.same(softmax(x), "softmax", {x});
  c.same(gated(x), "gated", {x});
  c.same(gated(x, Activation::gelu), "gated", {x}, {{"activation", "gelu"}});
  c.same(gated(x, Activation::gelu_tanh), "gated", {x}, {{"activation", "gelu_tanh"}});
  c.same(snake(x, row, y), "snake", {x, row, y});
  c.same(filtered_snake(x, row, row + 1, taps), "filtered_snake", {x, row, row + 1, taps});
  c.same(layer_norm(x, 0.1F), "layer_norm", {x}, {{"epsilon", 0.1}});
  c.same(rms_norm(x, 0.1F), "rms_norm", {x}, {{"epsilon", 0.1}});
  c.same(rms_norm(x, 0.1F, 4), "rms_norm", {x}, {{"epsilon", 0.1}, {"span", 4}});
  c.same(group_norm(x, 2, 0.1F), "group_norm", {x}, {{"groups", 2}, {"epsilon", 0.1}});
}

void layout(Comparison& c) {
  const Value x = c.numbers({1, 4, 6, 8});
  const Value y = c.numbers({1, 4, 6, 8});
  const Value indices = c.graph.constant({3, 0, 2});
  c.same(range(c.graph, 5), "range", {}, {{"count", 5}});
  c.same(reshape(x, {24, 8}), "reshape", {x}, {{"shape", {24, 8}}});
  c.same(permute(x, {0, 2, 3, 1}), "permute", {x}, {{"axes", {0, 2, 3, 1}}});
  c.same(slice(x, 2, 1, 4), "slice", {x}, {{"axis", 2}, {"begin", 1}, {"end", 4}});
  c.same(concat({x, y}), "concat", {x, y});
  c.same(concat({x, y}, 1), "concat", {x, y}, {{"axis", 1}});
  c.same(pad(x, 1, 2, 3), "pad", {x}, {{"axis", 1}, {"before", 2}, {"after", 3}});
  c.same(pad(x, -1, 2, 0, PadMode::reflect), "pad", {x}, {{"before", 2}, {"mode", "reflect"}});
  c.same(pad(x, -1, 0, 2, PadMode::replicate), "pad", {x}, {{"after", 2}, {"mode", "replicate"}});
  c.same(take(x, indices), "take", {x, indices});
  c.same(take(x, indices, 1), "take", {x, indices}, {{"axis", 1}});
  c.same(interpolate(x, 7, 9), "interpolate", {x}, {{"height", 7}, {"width", 9}});
  for (const auto& [mode, word] : {std::pair{Interpolation::bilinear, "bilinear"},
                                   {Interpolation::bilinear_aligned_corners, "bilinear_aligned_corners"},
                                   {Interpolation::bicubic, "bicubic"}}) {
    c.same(interpolate(x, 7, 9, mode), "interpolate", {x}, {{"height", 7}, {"width", 9}, {"mode", word}});
  }
  c.same(pixel_shuffle(x, 2), "pixel_shuffle", {x}, {{"factor", 2}});
  c.same(pixel_unshuffle(x, 2), "pixel_unshuffle", {x}, {{"factor", 2}});
}

void attentions(Comparison& c) {
  const Value q = c.numbers({1, 5, 8});
  const Value k = c.numbers({1, 5, 8});
  const Value v = c.numbers({1, 5, 8});
  const Value bias = c.numbers({1, 2, 5, 5});
  c.same(attention(q, k, v, 4), "attention", {q, k, v}, {{"head_dim", 4}});
  c.same(attention(q, k, v, 4, {bias, 0.7F, 2}), "attention", {q, k, v, bias},
         {{"head_dim", 4}, {"scale", 0.7}, {"softcap", 2}});
  c.same(band(c.graph, 5, 6), "band", {}, {{"queries", 5}, {"keys", 6}});
  c.same(band(c.graph, 5, 6, {2, 1}), "band", {}, {{"queries", 5}, {"keys", 6}, {"before", 2}, {"after", 1}});
  const Value angles = c.numbers({5, 2});
  c.same(rotate(q, angles, 4), "rotate", {q, angles}, {{"head_dim", 4}});
  c.same(rotate(q, angles, 4, Pairs::halves), "rotate", {q, angles}, {{"head_dim", 4}, {"pairs", "halves"}});
  const std::vector<Value> s{c.numbers({1, 4, 4, 8}), c.numbers({1, 4, 4, 8}), c.numbers({1, 4, 4, 8}),
                             c.numbers({9, 2})};
  c.same(window_attention(s[0], s[1], s[2], s[3], 2), "window_attention", s, {{"window", 2}});
  c.same(window_attention(s[0], s[1], s[2], s[3], 2, 1), "window_attention", s, {{"window", 2}, {"shift", 1}});
}

void convolutions(Comparison& c) {
  const Value x = c.numbers({1, 7, 7, 2});
  const Value w = c.numbers({2, 2, 3, 3});
  const ConvolutionOptions options{{3, 2}, 1, 2};
  const std::vector<Setting> settings{{"stride", {3, 2}}, {"padding", 1}, {"dilation", 2}};
  c.same(convolution(x, w), "convolution", {x, w});
  c.same(convolution(x, w, options), "convolution", {x, w}, settings);
  c.same(transposed_convolution(x, w), "transposed_convolution", {x, w});
  c.same(transposed_convolution(x, w, {3, 1, 2}), "transposed_convolution", {x, w},
         {{"stride", 3}, {"padding", 1}, {"output_padding", 2}});
  const Value offsets = c.numbers({1, 2, 3, 18});
  const Value mask = c.numbers({1, 2, 3, 9});
  c.same(deformable_convolution(x, offsets, mask, w, options), "deformable_convolution", {x, offsets, mask, w},
         settings);
  const std::vector<Value> s{c.numbers({3, 2}), c.graph.constant({0, 2, -1, 1}, {2, 2}), c.numbers({5, 2, 2})};
  c.same(sparse_convolution(s[0], s[1], s[2]), "sparse_convolution", s);
  c.same(average_pool(x, 3), "average_pool", {x}, {{"size", 3}});
  c.same(average_pool(x, 3, {2, 1}), "average_pool", {x}, {{"size", 3}, {"stride", 2}, {"padding", 1}});
  c.same(max_pool(x, {3, 4}, {2, 1}), "max_pool", {x}, {{"size", {3, 4}}, {"stride", 2}, {"padding", 1}});
}

void boxes(Comparison& c) {
  const Value x = c.numbers({1, 3, 4});
  const Value steps = c.numbers({1, 3, 4});
  const Value down = c.numbers({1, 3, 4, 2});
  const Value across = c.numbers({1, 3, 5, 2});
  c.same(box_waves(x, 6), "box_waves", {x}, {{"width", 6}});
  c.same(box_distances(x, Direction::across, 5), "box_distances", {x}, {{"count", 5}});
  c.same(box_distances(x, Direction::down, 5), "box_distances", {x}, {{"count", 5}, {"direction", "down"}});
  c.same(axial_bias(down, across), "axial_bias", {down, across});
  c.same(refine_boxes(x, steps), "refine_boxes", {x, steps});
}

void states(Comparison& c) {
  const Integer length = c.graph.integer("length");
  const Integer position = c.graph.integer("position");
  const Value x = c.numbers({1, 3, 8}) * length;
  c.same(with_length(x, length), "with_length", {x, length});
  const State keys = c.graph.state("keys", 6, 8);
  const State values = c.graph.state("values", 6, 8);
  const State twin = c.graph.state("twin", 6, 8);
  write(values, x * x);
  write(keys, x);
  write(keys, x + 1, position);
  std::ignore = c.graph.apply("write", {twin.operand(), x});
  std::ignore = c.graph.apply("write", {twin.operand(), x + 1, position});
  c.same(read(keys), "read", {keys.operand()});
  c.same(read(keys), read(twin), "write");
  const std::vector<Value> operands{x, keys.operand(), values.operand(), position};
  c.same(causal_attention(x, keys, values, position, 4), "causal_attention", operands, {{"head_dim", 4}});
  c.same(causal_attention(x, keys, values, position, 4, {2, 0.3F}), "causal_attention", operands,
         {{"head_dim", 4}, {"window", 2}, {"scale", 0.3}});
}

}  // namespace

int main() {
  try {
    Comparison comparison;
    for (const auto part : {rows, layout, attentions, convolutions, boxes, states}) part(comparison);
    comparison.report(Request().set("length", 2).set("position", 1));
  } catch (const std::exception& error) {
    std::cerr << error.what() << '\n';
    return 1;
  }
}
