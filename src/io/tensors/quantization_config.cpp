#include "io/tensors/quantization_config.h"

#include <fmt/format.h>

#include <algorithm>

#include "io/json.h"

namespace tachy::io {
namespace {

namespace fs = std::filesystem;

constexpr auto kFormat = "tachy quantized checkpoint";
constexpr int64_t kVersion = 1;
constexpr int64_t kLargestBlock = 1 << 20;

constexpr Scheme kFp8ByTensor{DType::e4m3, DType::f32, 0, 0};
constexpr Scheme kFp8{DType::e4m3, DType::f32, 1, 0};
constexpr Scheme kInt8{DType::i8, DType::f32, 1, 0};
constexpr Scheme kMxfp8{DType::e4m3, DType::e8m0, 1, 32};
constexpr Scheme kNvfp4{DType::e2m1, DType::e4m3, 1, 16};
constexpr Scheme kMxfp4{DType::e2m1, DType::e8m0, 1, 32};

// For the keys that change what the tensors mean, or the model around them.
constexpr auto kQuantiseAgain = "quantise the model again without it";

QuantizationConfig read_own(const fs::path& file) {
  const Json config = Json::read(file);
  config["format"].choice({kFormat});
  if (config["version"].integer(1, INT32_MAX) != kVersion) {
    throw config["version"].unexpected("1; read it with the release that wrote it, or a later one");
  }
  config.allow_only({"format", "version", "precision", "calibrated"});
  config["precision"].choice({kPrecisionNames.begin(), kPrecisionNames.end()});
  QuantizationConfig own{{kFp8, kInt8, kMxfp8, kNvfp4, kMxfp4}, {precision_named(config["precision"].string(), "")}};
  if (config["calibrated"].boolean()) own.run_as.calibration = file.parent_path() / kStoredCalibration;
  return own;
}

QuantizationConfig read_modelopt(const Json& config) {
  config.refuse_if_set({"kv_cache_quant_algo", "kv_cache_scheme", "has_zero_point"}, kQuantiseAgain);
  if (config["quant_algo"].choice({"FP8", "NVFP4", "NVFP4_AWQ"}) == 0) return {{kFp8ByTensor}, {Precision::fp8}};
  return {{kNvfp4}, {Precision::nvfp4}, config["quant_algo"].string() == "NVFP4_AWQ"};
}

// With the precision that keeps its codes, or bf16 if there is none.
std::pair<Scheme, Precision> read_group(const Json& group) {
  group.refuse_if_set({"output_activations"}, kQuantiseAgain);
  const Json weights = group["weights"];
  weights.refuse_if_set({"dynamic", "sub_block_structure"}, kQuantiseAgain);
  if (!weights["symmetric"].boolean()) throw weights["symmetric"].unexpected("true: zero points are not supported");
  const auto block = weights.find("group_size");
  const std::string kind = fmt::format("{}{}/{}", weights["type"].string(), weights["num_bits"].text(),
                                       block && block->text() != "-1" ? block->text() : "");
  if (kind == "float4/16") return {kNvfp4, Precision::nvfp4};
  if (kind == "float4/32") return {kMxfp4, Precision::mxfp4};
  if (kind == "float8/32") return {kMxfp8, Precision::mxfp8};
  if (kind != "float8/" && kind != "int8/") throw weights.unexpected("the weights of FP8, INT8, MXFP8, NVFP4 or MXFP4");

  Scheme scheme = kind == "int8/" ? kInt8 : kFp8;
  if (weights["strategy"].choice({"channel", "tensor", "block"}) == 1) scheme.rows = 0;
  if (weights["strategy"].string() == "block") {
    const std::vector<Json> sides = weights["block_structure"].items();
    if (sides.size() != 2) throw weights["block_structure"].unexpected("rows and columns");
    scheme.rows = sides[0].integer(1, kLargestBlock);
    scheme.columns = sides[1].integer(1, kLargestBlock);
  }
  // Eight-bit matmuls round their inputs too, and take one scale for each row of weights.
  if (!group.find("input_activations") || scheme.columns > 0) return {scheme, Precision::bf16};
  return {scheme, kind == "int8/" ? Precision::int8 : Precision::fp8};
}

QuantizationConfig read_compressed_tensors(const Json& config) {
  const std::vector<std::string_view> formats{"float-quantized", "int-quantized",        "naive-quantized",
                                              "mxfp8-quantized", "nvfp4-pack-quantized", "mxfp4-pack-quantized",
                                              "mixed-precision"};
  config["format"].choice(formats);
  config.refuse_if_set({"kv_cache_scheme", "sparsity_config", "moe_sparsity_config", "transform_config"},
                       kQuantiseAgain);
  QuantizationConfig result;
  std::vector<Precision> precisions;
  for (const auto& [name, group] : config["config_groups"].members()) {
    if (const auto format = group.find("format")) format->choice(formats);
    const auto [scheme, precision] = read_group(group);
    result.schemes.push_back(scheme);
    precisions.push_back(precision);
  }
  if (precisions.empty()) throw config["config_groups"].unexpected("at least one group");
  result.run_as.precision = std::ranges::min(precisions, {}, coarseness);
  return result;
}

}  // namespace

std::optional<QuantizationConfig> read_quantization_config(const fs::path& folder) {
  if (fs::exists(folder / kQuantizationFile)) return read_own(folder / kQuantizationFile);
  if (const fs::path file = folder / "hf_quant_config.json"; fs::exists(file)) {
    return read_modelopt(Json::read(file)["quantization"]);
  }
  const fs::path file = folder / "config.json";
  const auto config = fs::exists(file) ? Json::read(file).find("quantization_config") : std::nullopt;
  if (!config) return std::nullopt;
  const bool is_modelopt = (*config)["quant_method"].choice({"modelopt", "compressed-tensors"}) == 0;
  return is_modelopt ? read_modelopt(*config) : read_compressed_tensors(*config);
}

std::string quantization_text(Precision precision, bool is_calibrated) {
  return fmt::format(R"({{"format": "{}", "version": {}, "precision": "{}", "calibrated": {}}})"
                     "\n",
                     kFormat, kVersion, precision_name(precision), is_calibrated);
}

}  // namespace tachy::io
