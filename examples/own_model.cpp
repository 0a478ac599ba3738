// A model of your own: a small image classifier, written against tachy's graph builder. It is this PyTorch module:
//
//   x = F.silu(self.norm(self.stem(images)))         # Conv2d(3, 32, 3, stride=2, padding=1), GroupNorm(4, 32)
//   x = self.block(x.flatten(2).transpose(1, 2))     # TransformerEncoderLayer(32, 2, 64, activation="gelu",
//                                                    #                         batch_first=True, norm_first=True)
//   return self.head(x.mean(1)).softmax(-1)          # Linear(32, 10)
//
//   own_model_cpp WEIGHTS.safetensors [NAME=VALUE]...
#include <iostream>
#include <tachy/operations.hpp>

namespace {

using tachy::Graph;
using tachy::Value;

constexpr int64_t kHeight = 30;
constexpr int64_t kWidth = 41;
constexpr int64_t kChannels = 32;
constexpr int64_t kGroups = 4;
constexpr int64_t kHeadDim = 16;
constexpr float kEpsilon = 1e-5F;

// Layers are plain functions. Weights are asked for by name and shape, so a wrong file fails here.
Value linear(const Value& x, const std::string& prefix, int64_t outputs) {
  const Graph& graph = x.graph();
  return matmul(x, graph.weight(prefix + "weight", {outputs, x.shape().back()})) +
         graph.weight(prefix + "bias", {outputs});
}

// Biases, scales and activations need no special operation: the compiler fuses them into their neighbours.
Value affine(const Value& x, const std::string& prefix) {
  return x * x.graph().weight(prefix + "weight", {kChannels}) + x.graph().weight(prefix + "bias", {kChannels});
}

Value block(Value x) {
  const auto norm = [&](const std::string& prefix) { return affine(layer_norm(x, kEpsilon), prefix); };
  const Value qkv = linear(norm("block.norm1."), "block.self_attn.in_proj_", 3 * kChannels);
  const auto third = [&](int64_t i) { return slice(qkv, -1, i * kChannels, (i + 1) * kChannels); };
  x = x + linear(attention(third(0), third(1), third(2), kHeadDim), "block.self_attn.out_proj.", kChannels);
  return x + linear(gelu(linear(norm("block.norm2."), "block.linear1.", 64)), "block.linear2.", kChannels);
}

// Channels come last in values, and weights keep PyTorch's layout.
Value classify(const Value& images) {
  const Graph& graph = images.graph();
  tachy::ConvolutionOptions stem;
  stem.stride = 2;
  stem.padding = 1;
  Value x = convolution(images, graph.weight("stem.weight", {kChannels, 3, 3, 3}), stem) +
            graph.weight("stem.bias", {kChannels});
  x = silu(affine(group_norm(x, kGroups, kEpsilon), "norm."));
  const tachy::Shape grid = x.shape();
  x = block(reshape(x, {grid[0], grid[1] * grid[2], kChannels}));
  return softmax(linear(mean(x, 1), "head.", 10));
}

}  // namespace

int main(int argc, char** argv) {
  if (argc < 2) {
    std::cerr << "usage: own_model_cpp WEIGHTS.safetensors [NAME=VALUE]...\n";
    return 2;
  }
  try {
    const Graph graph(argv[1]);
    graph.output("probabilities", classify(graph.input("image", {1, kHeight, kWidth, 3}) / 255));
    const tachy::Model model(graph, std::vector<std::string>(argv + 2, argv + argc));

    std::vector<uint8_t> pixels(kHeight * kWidth * 3);  // In place of a camera's.
    for (size_t i = 0; i < pixels.size(); ++i) pixels[i] = i % 251;
    const auto outputs = model.run(tachy::Request().view("image", pixels.data(), {kHeight, kWidth, 3}));
    for (const float probability : outputs.at("probabilities").values) std::cout << probability << '\n';
  } catch (const std::exception& error) {
    std::cerr << error.what() << '\n';
    return 1;
  }
}
