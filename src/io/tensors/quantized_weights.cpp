#include "io/tensors/quantized_weights.h"

#include <algorithm>
#include <cmath>

#include "core/error.h"
#include "io/tensors/quantization_config.h"

namespace tachy::io {
namespace {

namespace fs = std::filesystem;

constexpr std::string_view kWeight = ".weight";
constexpr std::string_view kScales = ".weight_scale";

bool is_float(const HostTensor& tensor) { return tensor.dtype == DType::f32 || tensor.dtype == DType::bf16; }

// Takes one linear layer's parts from among a file's tensors.
class Layer {
 public:
  Layer(Tensors& tensors, std::string module, const fs::path& file)
      : tensors_(tensors), module_(std::move(module)), file_(file.string()) {}

  StoredMatrix read(const std::vector<Scheme>& schemes) {
    StoredMatrix matrix{.codes = read_codes()};
    read_scales(matrix, schemes);
    if (matrix.scales.dtype == DType::e4m3) matrix.tensor_scale = read_tensor_scale();
    if (const auto factors = take(".pre_quant_scale")) {
      matrix.input_factors = numbers(".pre_quant_scale", *factors, matrix.codes.shape[1]);
    }
    // Activations get their scales at run time.
    take(".input_scale");
    take(".input_global_scale");
    return matrix;
  }

 private:
  std::optional<HostTensor> take(std::string_view part) {
    const auto found = tensors_.extract(module_ + std::string(part));
    return found ? std::optional(found.mapped()) : std::nullopt;
  }

  [[nodiscard]] Error unexpected(std::string_view part, std::string_view found, std::string_view expected) const {
    return Error("{}: tensor {}{} {}; expected {}. Quantise the model again", file_, module_, part, found, expected);
  }

  [[nodiscard]] Error unexpected(std::string_view part, const HostTensor& found, std::string_view expected) const {
    return unexpected(part, fmt::format("is {} {}", to_string(found.dtype), to_string(found.shape)), expected);
  }

  // Only a row or a block of zeros has a scale of zero.
  [[nodiscard]] std::vector<float> scales_in(std::string_view part, const HostTensor& tensor) const {
    std::vector<float> values = to_floats(tensor);
    if (!std::ranges::all_of(values, [](float value) { return std::isfinite(value); })) {
      throw unexpected(part, "holds NaN or infinity", "finite numbers");
    }
    if (std::ranges::min(values) < 0) throw unexpected(part, "holds a negative scale", "none below zero");
    if (std::ranges::max(values) == 0) throw unexpected(part, "is zero", "a scale above zero");
    return values;
  }

  [[nodiscard]] HostTensor numbers(std::string_view part, const HostTensor& tensor, int64_t count) const {
    if (!is_float(tensor) || element_count(tensor.shape) != count) {
      throw unexpected(part, tensor, fmt::format("f32 [{}]", count));
    }
    return HostTensor::from(DType::f32, {count}, scales_in(part, tensor));
  }

  // A GPU's expansion of codes would not pass NaN on.
  void refuse_nan(std::string_view part, const HostTensor& bytes) const {
    const uint8_t ones = bytes.dtype == DType::e4m3 ? 0x7F : 0xFF;
    if (std::ranges::any_of(bytes.as<uint8_t>(), [&](uint8_t byte) { return (byte & ones) == ones; })) {
      throw unexpected(part, "holds NaN", "finite numbers");
    }
  }

  HostTensor read_codes() {
    const std::string_view part = tensors_.contains(module_ + ".weight_packed") ? ".weight_packed" : kWeight;
    std::optional<HostTensor> codes = take(part);
    if (!codes) throw unexpected(part, "is missing", "it beside its scales");
    if (is_float(*codes) || codes->shape.size() != 2 || codes->bytes() == 0) {
      throw unexpected(part, *codes, "a matrix of codes beside its scales, as a compressed model has");
    }
    if (codes->dtype == DType::u8) *codes = {DType::e2m1, {codes->shape[0], 2 * codes->shape[1]}, codes->data};
    if (codes->dtype == DType::e4m3) refuse_nan(part, *codes);
    return *codes;
  }

  void read_scales(StoredMatrix& matrix, const std::vector<Scheme>& schemes) {
    HostTensor scales = tensors_.extract(module_ + std::string(kScales)).mapped();
    if (scales.dtype == DType::u8) scales.dtype = DType::e8m0;
    const Shape& shape = matrix.codes.shape;
    const auto tile_of = [&](const Scheme& scheme) {
      return Shape{scheme.rows > 0 ? scheme.rows : shape[0], scheme.columns > 0 ? scheme.columns : shape[1]};
    };
    const auto fits = [&](const Scheme& scheme) {
      const Shape grid{ceil_div(shape[0], tile_of(scheme)[0]), ceil_div(shape[1], tile_of(scheme)[1])};
      return scheme.codes == matrix.codes.dtype && scheme.scales == (is_float(scales) ? DType::f32 : scales.dtype) &&
             (scales.shape == grid || (element_count(grid) == 1 && element_count(scales.shape) == 1));
    };
    const auto scheme = std::ranges::find_if(schemes, fits);
    if (scheme == schemes.end()) {
      throw unexpected(kScales, scales,
                       fmt::format("the scales that the folder's configuration gives to {} {}",
                                   to_string(matrix.codes.dtype), to_string(shape)));
    }
    const Shape tile = tile_of(*scheme);
    if (std::ranges::any_of(schemes, [&](const Scheme& other) { return fits(other) && tile_of(other) != tile; })) {
      throw unexpected(kScales, "fits two of the configuration's groups", "one size of block");
    }
    matrix.block = tile[1];
    const int64_t blocks = ceil_div(shape[1], tile[1]);
    if (is_float(scales)) {
      const std::vector<float> of_tiles = scales_in(kScales, scales);
      std::vector<float> of_rows(shape[0] * blocks);
      for (int64_t i = 0; i < std::ssize(of_rows); ++i)
        of_rows[i] = of_tiles[i / blocks / tile[0] * blocks + i % blocks];
      scales = HostTensor::from(DType::f32, {}, std::move(of_rows));
    }
    matrix.scales = {scales.dtype, {shape[0], blocks}, scales.data};
    if (!is_float(scales)) refuse_nan(kScales, matrix.scales);
    if (scales.dtype == DType::e4m3 && std::ranges::min(matrix.scales.as<int8_t>()) < 0) {
      throw unexpected(kScales, "holds a negative scale", "NVFP4's, which have no sign");
    }
  }

  // compressed-tensors stores its inverse.
  HostTensor read_tensor_scale() {
    if (const auto scale = take(".weight_scale_2")) return numbers(".weight_scale_2", *scale, 1);
    constexpr auto kPart = ".weight_global_scale";
    const auto inverse = take(kPart);
    if (!inverse) throw unexpected(".weight_scale_2", "is missing", "it, or weight_global_scale, for NVFP4");
    const float scale = 1 / numbers(kPart, *inverse, 1).as<float>().front();
    if (!std::isfinite(scale)) throw unexpected(kPart, "is too small", "a number that has an inverse");
    return HostTensor::from<float>(DType::f32, {1}, {scale});
  }

  Tensors& tensors_;
  std::string module_;
  std::string file_;
};

}  // namespace

ModelWeights read_model_weights(const fs::path& path, OtherTypes others) {
  // Such a file may lie in any folder, and may hold integers that nothing reads.
  if (others == OtherTypes::convert && !exists(path.parent_path() / kQuantizationFile))
    return {read_weights(path, others)};
  // First, so that a scheme is refused by its name and not by some tensor's type.
  const std::optional<QuantizationConfig> config = read_quantization_config(path.parent_path());
  ModelWeights weights{read_weights(path)};
  std::vector<std::string> modules;
  for (const auto& [name, tensor] : weights.tensors) {
    if (config && name.ends_with(kScales)) modules.push_back(name.substr(0, name.size() - kScales.size()));
  }
  for (const std::string& module : modules) {
    weights.matrices[module + std::string(kWeight)] = Layer(weights.tensors, module, path).read(config->schemes);
  }
  for (const auto& [name, tensor] : weights.tensors) {
    if (is_float(tensor)) continue;
    throw Error("{}: tensor {} is {}; expected float32 or bfloat16, or else {}", path.string(), name,
                to_string(tensor.dtype),
                config ? "a weight with a weight_scale beside it"
                       : fmt::format("{}, hf_quant_config.json or a quantization_config in config.json to say what "
                                     "it means",
                                     kQuantizationFile));
  }
  for (const auto& [name, matrix] : weights.matrices) {
    if (weights.tensors.emplace(name, matrix.codes).second) continue;
    throw Error("{} holds {} both packed and whole; remove one", path.string(), name);
  }
  const auto is_smoothed = [](const auto& entry) { return entry.second.input_factors.has_value(); };
  if (config && config->is_smoothed && std::ranges::none_of(weights.matrices, is_smoothed)) {
    throw Error("{} holds no pre_quant_scale; expected some, as its quant_algo is NVFP4_AWQ. Export the model again",
                path.string());
  }
  if (config && !modules.empty()) weights.run_as = config->run_as;
  return weights;
}

Tensors parts_of(const std::string& name, const StoredMatrix& matrix) {
  const auto as_bytes = [](HostTensor tensor) {
    if (tensor.dtype != DType::e2m1 && tensor.dtype != DType::e8m0) return tensor;
    return HostTensor{DType::u8, {tensor.shape[0], bytes_of(tensor.dtype, tensor.shape[1])}, tensor.data};
  };
  // Not under the weight's own name, where a trainer might take the codes for values.
  Tensors parts{{name + "_packed", as_bytes(matrix.codes)}, {name + "_scale", as_bytes(matrix.scales)}};
  if (matrix.tensor_scale) parts[name + "_scale_2"] = *matrix.tensor_scale;
  if (matrix.input_factors) parts[name.substr(0, name.rfind(kWeight)) + ".pre_quant_scale"] = *matrix.input_factors;
  return parts;
}

}  // namespace tachy::io
