// A typed C++17 function for each operation of the graph builder. docs/reference/operations.md says what they compute.
//
// They are apart from <tachy/graph.hpp> so that a program with functions of the same names still compiles.
#pragma once

#include <optional>
#include <tachy/graph.hpp>

namespace tachy {
inline namespace v1 {

enum class Activation { silu, gelu, gelu_tanh };
enum class PadMode { zeros, reflect, replicate };
enum class Interpolation { nearest, bilinear, bilinear_aligned_corners, bicubic };
enum class Pairs { adjacent, halves };
enum class Direction { across, down };

// One number for all spatial axes, or one for each: 2 or {2, 1}.
struct PerAxis {
  PerAxis(int64_t all) : values{all} {}
  PerAxis(std::initializer_list<int64_t> each) : values(each) {}
  PerAxis(Shape each) : values(std::move(each)) {}

  Shape values;
};

struct ConvolutionOptions {
  PerAxis stride = 1;
  PerAxis padding = 0;
  PerAxis dilation = 1;
};

struct TransposedConvolutionOptions {
  PerAxis stride = 1;
  PerAxis padding = 0;
  PerAxis output_padding = 0;
};

struct PoolOptions {
  std::optional<PerAxis> stride = std::nullopt;  // By default the pool's size.
  PerAxis padding = 0;
};

struct AttentionOptions {
  std::optional<Value> bias = std::nullopt;
  std::optional<float> scale = std::nullopt;  // By default 1 / sqrt(head_dim).
  float softcap = 0;
};

struct CausalAttentionOptions {
  std::optional<int64_t> window = std::nullopt;  // By default all earlier positions.
  std::optional<float> scale = std::nullopt;     // By default 1 / sqrt(head_dim).
};

// How far behind and ahead of a query a key may be. By default there is no limit.
struct BandOptions {
  std::optional<int64_t> before = std::nullopt;
  std::optional<int64_t> after = std::nullopt;
};

namespace detail {

inline Value apply(const char* operation, const std::vector<Value>& operands,
                   const std::vector<Setting>& settings = {}) {
  if (operands.empty()) throw Error(std::string(operation) + " needs an operand");
  return operands.front().graph().apply(operation, operands, settings);
}

// `words` are the enumerators' names, in their order.
template <class Enum>
std::string_view word(Enum choice, const std::vector<std::string_view>& words) {
  return words.at(static_cast<size_t>(choice));
}

// A setting that is left out takes the library's default.
template <class Number>
void add_if_set(std::vector<Setting>& settings, const char* name, const std::optional<Number>& number) {
  if (number) settings.emplace_back(name, *number);
}

inline std::vector<Setting> settings_of(const ConvolutionOptions& options) {
  return {
      {"stride", options.stride.values}, {"padding", options.padding.values}, {"dilation", options.dilation.values}};
}

inline std::vector<Setting> settings_of(const PerAxis& size, const PoolOptions& options) {
  return {{"size", size.values}, {"stride", options.stride.value_or(size).values}, {"padding", options.padding.values}};
}

}  // namespace detail

// Arithmetic, with NumPy's broadcasting. `Value` also has the operators + - * /.
inline Value add(const Value& a, const Value& b) { return a + b; }
inline Value subtract(const Value& a, const Value& b) { return a - b; }
inline Value multiply(const Value& a, const Value& b) { return a * b; }
inline Value divide(const Value& a, const Value& b) { return a / b; }
inline Value maximum(const Value& a, const Value& b) { return detail::apply("maximum", {a, b}); }
inline Value less(const Value& a, const Value& b) { return detail::apply("less", {a, b}); }
inline Value exp(const Value& x) { return x.then("exp"); }
inline Value log(const Value& x) { return x.then("log"); }
inline Value rsqrt(const Value& x) { return x.then("rsqrt"); }
inline Value sin(const Value& x) { return x.then("sin"); }
inline Value cos(const Value& x) { return x.then("cos"); }
inline Value clamp(const Value& x, float min, float max) { return x.then("clamp", {{"min", min}, {"max", max}}); }
inline Value to_bf16(const Value& x) { return x.then("to_bf16"); }
inline Value to_levels(const Value& x) { return x.then("to_levels"); }
inline Value matmul(const Value& x, const Value& w) { return detail::apply("matmul", {x, w}); }
inline Value sum(const Value& x, int64_t axis = -1) { return x.then("sum", {{"axis", axis}}); }
inline Value mean(const Value& x, int64_t axis = -1) { return x.then("mean", {{"axis", axis}}); }

// Activations.
inline Value relu(const Value& x) { return x.then("relu"); }
inline Value leaky_relu(const Value& x, float slope) { return x.then("leaky_relu", {{"slope", slope}}); }
inline Value gelu(const Value& x) { return x.then("gelu"); }
inline Value gelu_tanh(const Value& x) { return x.then("gelu_tanh"); }
inline Value silu(const Value& x) { return x.then("silu"); }
inline Value sigmoid(const Value& x) { return x.then("sigmoid"); }
inline Value tanh(const Value& x) { return x.then("tanh"); }
inline Value softmax(const Value& x) { return x.then("softmax"); }

inline Value gated(const Value& x, Activation activation = Activation::silu) {
  return x.then("gated", {{"activation", detail::word(activation, {"silu", "gelu", "gelu_tanh"})}});
}

inline Value snake(const Value& x, const Value& alpha, const Value& beta) {
  return detail::apply("snake", {x, alpha, beta});
}

inline Value filtered_snake(const Value& x, const Value& alpha, const Value& beta, const Value& filter) {
  return detail::apply("filtered_snake", {x, alpha, beta, filter});
}

// Norms, without their weights.
inline Value layer_norm(const Value& x, float epsilon) { return x.then("layer_norm", {{"epsilon", epsilon}}); }

inline Value rms_norm(const Value& x, float epsilon, std::optional<int64_t> span = std::nullopt) {
  std::vector<Setting> settings{{"epsilon", epsilon}};
  detail::add_if_set(settings, "span", span);
  return x.then("rms_norm", settings);
}

inline Value group_norm(const Value& x, int64_t groups, float epsilon) {
  return x.then("group_norm", {{"groups", groups}, {"epsilon", epsilon}});
}

// Layout. A negative axis counts from the end.
inline Value range(const Graph& graph, int64_t count) { return graph.apply("range", {}, {{"count", count}}); }
inline Value reshape(const Value& x, const Shape& shape) { return x.then("reshape", {{"shape", shape}}); }
inline Value permute(const Value& x, const Shape& axes) { return x.then("permute", {{"axes", axes}}); }

inline Value slice(const Value& x, int64_t axis, int64_t begin, int64_t end) {
  return x.then("slice", {{"axis", axis}, {"begin", begin}, {"end", end}});
}

inline Value concat(const std::vector<Value>& parts, int64_t axis = -1) {
  return detail::apply("concat", parts, {{"axis", axis}});
}

inline Value pad(const Value& x, int64_t axis, int64_t before, int64_t after, PadMode mode = PadMode::zeros) {
  const std::string_view word = detail::word(mode, {"zeros", "reflect", "replicate"});
  return x.then("pad", {{"axis", axis}, {"before", before}, {"after", after}, {"mode", word}});
}

inline Value take(const Value& x, const Value& indices, int64_t axis = -1) {
  return detail::apply("take", {x, indices}, {{"axis", axis}});
}

inline Value interpolate(const Value& x, int64_t height, int64_t width, Interpolation mode = Interpolation::nearest) {
  const std::string_view word = detail::word(mode, {"nearest", "bilinear", "bilinear_aligned_corners", "bicubic"});
  return x.then("interpolate", {{"height", height}, {"width", width}, {"mode", word}});
}

inline Value pixel_shuffle(const Value& x, int64_t factor) { return x.then("pixel_shuffle", {{"factor", factor}}); }
inline Value pixel_unshuffle(const Value& x, int64_t factor) { return x.then("pixel_unshuffle", {{"factor", factor}}); }

// Attention.
inline Value attention(const Value& q, const Value& k, const Value& v, int64_t head_dim,
                       const AttentionOptions& options = {}) {
  std::vector<Value> operands{q, k, v};
  if (options.bias) operands.push_back(*options.bias);
  std::vector<Setting> settings{{"head_dim", head_dim}, {"softcap", options.softcap}};
  detail::add_if_set(settings, "scale", options.scale);
  return detail::apply("attention", operands, settings);
}

inline Value band(const Graph& graph, int64_t queries, int64_t keys, const BandOptions& options = {}) {
  std::vector<Setting> settings{{"queries", queries}, {"keys", keys}};
  detail::add_if_set(settings, "before", options.before);
  detail::add_if_set(settings, "after", options.after);
  return graph.apply("band", {}, settings);
}

inline Value window_attention(const Value& q, const Value& k, const Value& v, const Value& table, int64_t window,
                              int64_t shift = 0) {
  return detail::apply("window_attention", {q, k, v, table}, {{"window", window}, {"shift", shift}});
}

inline Value rotate(const Value& x, const Value& angles, int64_t head_dim, Pairs pairs = Pairs::adjacent) {
  const std::string_view word = detail::word(pairs, {"adjacent", "halves"});
  return detail::apply("rotate", {x, angles}, {{"head_dim", head_dim}, {"pairs", word}});
}

// Convolutions and pools.
inline Value convolution(const Value& x, const Value& w, const ConvolutionOptions& options = {}) {
  return detail::apply("convolution", {x, w}, detail::settings_of(options));
}

inline Value transposed_convolution(const Value& x, const Value& w, const TransposedConvolutionOptions& options = {}) {
  return detail::apply("transposed_convolution", {x, w},
                       {{"stride", options.stride.values},
                        {"padding", options.padding.values},
                        {"output_padding", options.output_padding.values}});
}

inline Value deformable_convolution(const Value& x, const Value& offsets, const Value& mask, const Value& w,
                                    const ConvolutionOptions& options = {}) {
  return detail::apply("deformable_convolution", {x, offsets, mask, w}, detail::settings_of(options));
}

inline Value sparse_convolution(const Value& voxels, const Value& neighbours, const Value& w) {
  return detail::apply("sparse_convolution", {voxels, neighbours, w});
}

inline Value average_pool(const Value& x, const PerAxis& size, const PoolOptions& options = {}) {
  return x.then("average_pool", detail::settings_of(size, options));
}

inline Value max_pool(const Value& x, const PerAxis& size, const PoolOptions& options = {}) {
  return x.then("max_pool", detail::settings_of(size, options));
}

// Boxes.
inline Value box_waves(const Value& boxes, int64_t width) { return boxes.then("box_waves", {{"width", width}}); }
inline Value axial_bias(const Value& down, const Value& across) { return detail::apply("axial_bias", {down, across}); }

inline Value box_distances(const Value& boxes, Direction direction, int64_t count) {
  return boxes.then("box_distances", {{"direction", detail::word(direction, {"across", "down"})}, {"count", count}});
}

inline Value refine_boxes(const Value& boxes, const Value& steps) {
  return detail::apply("refine_boxes", {boxes, steps});
}

// State and run-time lengths. Reads and writes take effect in the order of these calls.
inline Value read(const State& state) { return state.operand().then("read"); }
inline void write(const State& state, const Value& rows) { detail::apply("write", {state.operand(), rows}); }

inline void write(const State& state, const Value& rows, const Integer& position) {
  detail::apply("write", {state.operand(), rows, position});
}

inline Value causal_attention(const Value& q, const State& keys, const State& values, const Integer& position,
                              int64_t head_dim, const CausalAttentionOptions& options = {}) {
  std::vector<Setting> settings{{"head_dim", head_dim}};
  detail::add_if_set(settings, "window", options.window);
  detail::add_if_set(settings, "scale", options.scale);
  return detail::apply("causal_attention", {q, keys.operand(), values.operand(), position}, settings);
}

inline Value with_length(const Value& x, const Integer& length) { return detail::apply("with_length", {x, length}); }

}  // namespace v1
}  // namespace tachy
