#include "io/tensors/quantized_weights.h"

#include <algorithm>
#include <cmath>

#include "core/error.h"
#include "io/tensors/quantization_config.h"

namespace tachy::io {
namespace {

namespace fs = std::filesystem;

constexpr std::string_view kWeight = ".weight";
constexpr std::string_view kPacked = ".weight_packed";
// A name that no other library reads, as none would undo the rotation.
constexpr std::string_view kRotated = ".weight_rotated";
constexpr std::string_view kScales = ".weight_scale";
// What quantises activations and the KV cache. tachy finds its own scales for the first, and keeps the second in bf16.
constexpr std::array kActivationParts{
    ".input_scale", ".input_global_scale", ".activation_scale", "_activation_scale", ".q_scale",      ".k_scale",
    ".v_scale",     ".kv_scale",           ".prob_scale",       ".k_proj.k_bias",    ".v_proj.v_bias"};

bool is_float(const HostTensor& tensor) { return tensor.dtype == DType::f32 || tensor.dtype == DType::bf16; }

// Libraries keep or drop a tensor's axes of one element as it suits them.
Shape squeezed(Shape shape) {
  std::erase(shape, 1);
  return shape;
}

// Gives each row its own copy of its tile's scales. Tiles start again with each of a stack's matrices.
HostTensor scales_by_row(const HostTensor& of_tiles, const Shape& codes, const Shape& tile) {
  const int64_t height = codes.end()[-2];
  const int64_t blocks = ceil_div(codes.back(), tile[1]);
  const Shape shape{row_count(codes), blocks};
  if (tile[0] == 1) return {of_tiles.dtype, shape, of_tiles.data};
  const int64_t width = bytes_of(of_tiles.dtype, blocks);
  std::vector<std::byte> rows(shape[0] * width);
  for (int64_t row = 0; row < shape[0]; ++row) {
    const int64_t from = row / height * ceil_div(height, tile[0]) + row % height / tile[0];
    std::copy_n(of_tiles.data.get() + from * width, width, &rows[row * width]);
  }
  return HostTensor::from(of_tiles.dtype, shape, std::move(rows));
}

// Takes one linear layer's parts from among a file's tensors, or those of a stack of experts.
class Layer {
 public:
  Layer(Tensors& tensors, std::string module, const fs::path& file)
      : tensors_(tensors), module_(std::move(module)), file_(file.string()) {}

  StoredMatrix read(const std::vector<Scheme>& schemes) {
    const bool rotated = has(kRotated);
    StoredMatrix matrix{.codes = read_codes(rotated ? kRotated : has(kPacked) ? kPacked : kWeight), .rotated = rotated};
    if (rotated && matrix.codes.shape.back() % 16 != 0) {
      throw unexpected(kRotated, matrix.codes, "a multiple of 16 columns");
    }
    read_scales(matrix, schemes);
    matrix.codes.shape = {row_count(matrix.codes.shape), matrix.codes.shape.back()};
    if (matrix.scales.dtype == DType::e4m3) matrix.tensor_scale = read_tensor_scale();
    if (const auto factors = take(".pre_quant_scale")) {
      matrix.input_factors = numbers(".pre_quant_scale", *factors, matrix.codes.shape[1]);
    }
    return matrix;
  }

 private:
  [[nodiscard]] bool has(std::string_view part) const { return tensors_.contains(module_ + std::string(part)); }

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
    uint8_t largest = 0;  // Unlike a search, this loop is vectorised, and it reads nearly all of a checkpoint.
    for (const uint8_t byte : bytes.as<uint8_t>()) largest = std::max<uint8_t>(largest, byte & ones);
    if (largest == ones) throw unexpected(part, "holds NaN", "finite numbers");
  }

  HostTensor read_codes(std::string_view part) {
    std::optional<HostTensor> codes = take(part);
    if (!codes) throw unexpected(part, "is missing", "it beside its scales");
    if (is_float(*codes) || codes->shape.size() < 2 || codes->shape.size() > 3 || codes->bytes() == 0) {
      throw unexpected(part, *codes, "a matrix of codes beside its scales, as a compressed model has");
    }
    if (codes->dtype == DType::u8) {
      codes->dtype = DType::e2m1;
      codes->shape.back() *= 2;
    }
    if (codes->dtype == DType::e4m3) refuse_nan(part, *codes);
    return *codes;
  }

  void read_scales(StoredMatrix& matrix, const std::vector<Scheme>& schemes) {
    HostTensor scales = take(kScales).value();
    if (scales.dtype == DType::u8) scales.dtype = DType::e8m0;
    const Shape& shape = matrix.codes.shape;
    const int64_t height = shape.end()[-2];
    const auto side = [](int64_t given, int64_t whole) { return given > 0 ? std::min(given, whole) : whole; };
    const auto tile_of = [&](const Scheme& scheme) {
      return Shape{side(scheme.rows, height), side(scheme.columns, shape.back())};
    };
    const auto fits = [&](const Scheme& scheme) {
      const Shape tile = tile_of(scheme);
      const Shape grid{row_count(shape) / height, ceil_div(height, tile[0]), ceil_div(shape.back(), tile[1])};
      return scheme.codes == matrix.codes.dtype && scheme.scales == (is_float(scales) ? DType::f32 : scales.dtype) &&
             squeezed(scales.shape) == squeezed(grid);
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
    // Fingerprints hold the scheme's own block, even where that is wider than the matrix.
    matrix.block = scheme->columns > 0 ? scheme->columns : shape.back();
    if (is_float(scales)) scales = numbers(kScales, scales, element_count(scales.shape));
    matrix.scales = scales_by_row(scales, shape, tile);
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

// Gives what transformers saves the names that the other libraries use. Its scales multiply the codes like theirs,
// although it calls them inverse, and its stacks of experts have no ".weight" in their names.
void respell_scales(Tensors& tensors) {
  std::map<std::string, std::string> usual;
  for (const auto& [name, tensor] : tensors) {
    if (tensor.dtype != DType::e4m3) continue;
    const bool is_layer = name.ends_with(kWeight);
    const std::string module = is_layer ? name.substr(0, name.size() - kWeight.size()) : name;
    for (const std::string& scales : {name + "_scale_inv", module + ".scale"}) {
      if (!tensors.contains(scales)) continue;
      usual[scales] = module + std::string(kScales);
      if (!is_layer) usual[name] = stack_name(name);
    }
  }
  for (const auto& [from, to] : usual) {
    if (tensors.emplace(to, tensors.at(from)).second) tensors.erase(from);
  }
}

std::vector<std::string> layers_with_scales(const Tensors& tensors) {
  std::vector<std::string> modules;
  for (const auto& [name, tensor] : tensors) {
    if (name.ends_with(kScales)) modules.push_back(name.substr(0, name.size() - kScales.size()));
  }
  return modules;
}

void drop_activation_parts(Tensors& tensors) {
  std::erase_if(tensors, [](const auto& entry) {
    return std::ranges::any_of(kActivationParts, [&](const char* part) { return entry.first.ends_with(part); });
  });
}

}  // namespace

ModelWeights read_model_weights(const fs::path& path, OtherTypes others) {
  // Such a file may lie in any folder, and may hold integers that nothing reads.
  if (others == OtherTypes::convert && !exists(path.parent_path() / kQuantizationFile))
    return {read_weights(path, others)};
  // First, so that a scheme is refused by its name and not by some tensor's type.
  const std::optional<QuantizationConfig> config = read_quantization_config(path.parent_path());
  ModelWeights weights{read_weights(path, others)};
  if (config) {
    drop_activation_parts(weights.tensors);
    respell_scales(weights.tensors);
    for (const std::string& module : layers_with_scales(weights.tensors)) {
      weights.matrices[module + std::string(kWeight)] = Layer(weights.tensors, module, path).read(config->schemes);
    }
  }
  for (const auto& [name, tensor] : weights.tensors) {
    if (is_float(tensor)) continue;
    throw Error("{}: tensor {} is {}; expected float32 or bfloat16, or else {}", path.string(), name,
                to_string(tensor.dtype),
                config ? "a weight with a weight_scale beside it, or a weight_scale_inv"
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
  if (config && !weights.matrices.empty()) weights.run_as = config->run_as;
  return weights;
}

Tensors parts_of(const std::string& name, const StoredMatrix& matrix) {
  const auto as_bytes = [](HostTensor tensor) {
    if (tensor.dtype != DType::e2m1 && tensor.dtype != DType::e8m0) return tensor;
    return HostTensor{DType::u8, {tensor.shape[0], bytes_of(tensor.dtype, tensor.shape[1])}, tensor.data};
  };
  // Not under the weight's own name, where a trainer might take the codes for values.
  Tensors parts{{name + (matrix.rotated ? "_rotated" : "_packed"), as_bytes(matrix.codes)},
                {name + "_scale", as_bytes(matrix.scales)}};
  if (matrix.tensor_scale) parts[name + "_scale_2"] = *matrix.tensor_scale;
  if (matrix.input_factors) parts[name.substr(0, name.rfind(kWeight)) + ".pre_quant_scale"] = *matrix.input_factors;
  return parts;
}

}  // namespace tachy::io
