#include "io/tensors/quantization_config.h"

#include <fmt/format.h>

#include <algorithm>

#include "io/json.h"

namespace tachy::io {
namespace {

namespace fs = std::filesystem;

constexpr auto kFormat = "tachy quantized checkpoint";
constexpr int64_t kPlainVersion = 1;
constexpr int64_t kVersion = 2;
constexpr int64_t kLargestBlock = 1 << 20;

constexpr Scheme kFp8ByTensor{DType::e4m3, DType::f32, 0, 0};
constexpr Scheme kFp8{DType::e4m3, DType::f32, 1, 0};
constexpr Scheme kFp8ByBlock{DType::e4m3, DType::f32, 128, 128};
constexpr Scheme kInt8{DType::i8, DType::f32, 1, 0};
constexpr Scheme kMxfp8{DType::e4m3, DType::e8m0, 1, 32};
constexpr Scheme kNvfp4{DType::e2m1, DType::e4m3, 1, 16};
constexpr Scheme kMxfp4{DType::e2m1, DType::e8m0, 1, 32};

// How some of a checkpoint's matrices are stored, and the precision that they ask for. Those in blocks that no format
// has ask for none: they are dequantised to bf16, whatever the others run in.
struct Group {
  Scheme scheme;
  std::optional<Precision> precision;
  bool is_smoothed = false;

  bool operator==(const Group&) const = default;
};

constexpr auto kModelOptAlgorithms = std::to_array<std::pair<std::string_view, Group>>({
    {"FP8", {kFp8ByTensor, Precision::fp8}},
    {"FP8_PER_CHANNEL_PER_TOKEN", {kFp8, Precision::fp8}},
    {"FP8_PB_WO", {kFp8ByBlock}},
    {"fp8_pb_wo", {kFp8ByBlock}},
    {"MXFP8", {kMxfp8, Precision::mxfp8}},
    {"NVFP4", {kNvfp4, Precision::nvfp4}},
    {"NVFP4_AWQ", {kNvfp4, Precision::nvfp4, true}},
    {"W4A16_NVFP4", {kNvfp4, Precision::nvfp4}},
});

// For the keys that change what the tensors mean, or the model around them.
constexpr auto kQuantiseAgain = "quantise the model again without it";

QuantizationConfig read_own(const fs::path& file) {
  const Json config = Json::read(file);
  config["format"].choice({kFormat});
  const int64_t version = config["version"].integer(1, INT32_MAX);
  if (version > kVersion) {
    throw config["version"].unexpected("1 or 2; read it with the release that wrote it, or a later one");
  }
  config.allow_only({"format", "version", "precision", "calibrated"});
  config["precision"].choice({kPrecisionNames.begin(), kPrecisionNames.end()});
  QuantizationConfig own{{kFp8, kInt8, kMxfp8, kNvfp4, kMxfp4}, {precision_named(config["precision"].string(), "")}};
  own.run_as.plain = version == kPlainVersion;
  if (config["calibrated"].boolean()) own.run_as.calibration = file.parent_path() / kStoredCalibration;
  return own;
}

// The plan takes the finest of their precisions, and each matrix still keeps its own format.
QuantizationConfig config_of(const std::vector<Group>& groups) {
  QuantizationConfig config;
  std::vector<Precision> precisions;
  for (const Group& group : groups) {
    config.schemes.push_back(group.scheme);
    if (group.precision) precisions.push_back(*group.precision);
    config.is_smoothed |= group.is_smoothed;
  }
  config.run_as.precision = precisions.empty() ? Precision::bf16 : std::ranges::min(precisions, {}, coarseness);
  return config;
}

Scheme in_blocks(Scheme scheme, const Json& block) {
  const std::vector<Json> sides = block.items();
  if (sides.size() != 2) throw block.unexpected("rows and columns");
  scheme.rows = sides[0].integer(1, kLargestBlock);
  scheme.columns = sides[1].integer(1, kLargestBlock);
  return scheme;
}

// Without an algorithm, only the KV cache was quantised.
QuantizationConfig read_modelopt(const Json& config) {
  std::vector<std::string_view> names(kModelOptAlgorithms.size());
  std::ranges::transform(kModelOptAlgorithms, names.begin(), [](const auto& entry) { return entry.first; });
  std::vector<Group> groups;
  const auto add = [&](const Json& layers) {
    layers.refuse_if_set({"has_zero_point"}, kQuantiseAgain);
    const Group& group = kModelOptAlgorithms.at(layers["quant_algo"].choice(names)).second;
    if (std::ranges::count(groups, group) == 0) groups.push_back(group);
  };
  const std::optional<Json> algorithm = config.find("quant_algo");
  if (algorithm && algorithm->string() == "MIXED_PRECISION") {
    for (const auto& [name, layer] : config["quantized_layers"].members()) add(layer);
  } else if (algorithm || !(config.find("kv_cache_quant_algo") || config.find("kv_cache_scheme"))) {
    add(config);
  }
  return config_of(groups);
}

// transformers' fine-grained FP8. Without a block size it takes 128, and older writers mean one scale for a tensor.
QuantizationConfig read_fp8(const Json& config) {
  if (const auto format = config.find("fmt")) format->choice({"e4m3", "float8_e4m3fn"});
  if (const auto experts = config.find("expert_dtype")) experts->choice({"fp8"});
  const std::optional<Json> block = config.find("weight_block_size");
  const Scheme of_floats = block ? in_blocks(kFp8ByBlock, *block) : kFp8ByBlock;
  const Scheme of_powers{DType::e4m3, DType::e8m0, of_floats.rows, of_floats.columns};
  std::vector<Group> groups{{of_floats}, {of_powers}};
  if (of_powers == kMxfp8) groups.back().precision = Precision::mxfp8;
  if (!block) groups.push_back({kFp8ByTensor, Precision::fp8});
  return config_of(groups);
}

Group read_group(const Json& group) {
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
  if (weights["strategy"].string() == "block") return {in_blocks(scheme, weights["block_structure"])};
  // Eight-bit matmuls round their inputs too.
  if (!group.find("input_activations")) return {scheme, Precision::bf16};
  return {scheme, kind == "int8/" ? Precision::int8 : Precision::fp8};
}

QuantizationConfig read_compressed_tensors(const Json& config) {
  const std::vector<std::string_view> formats{"float-quantized", "int-quantized",        "naive-quantized",
                                              "mxfp8-quantized", "nvfp4-pack-quantized", "mxfp4-pack-quantized",
                                              "mixed-precision"};
  config["format"].choice(formats);
  config.refuse_if_set({"moe_sparsity_config", "transform_config"}, kQuantiseAgain);
  if (const auto sparsity = config.find_set("sparsity_config")) (*sparsity)["format"].choice({"dense"});
  std::vector<Group> groups;
  for (const auto& [name, group] : config["config_groups"].members()) {
    if (const auto format = group.find("format")) format->choice(formats);
    groups.push_back(read_group(group));
  }
  if (groups.empty()) throw config["config_groups"].unexpected("at least one group");
  return config_of(groups);
}

}  // namespace

std::optional<QuantizationConfig> read_quantization_config(const fs::path& folder) {
  if (fs::exists(folder / kQuantizationFile)) return read_own(folder / kQuantizationFile);
  if (const fs::path file = folder / "hf_quant_config.json"; fs::exists(file)) {
    const Json whole = Json::read(file);
    return read_modelopt(whole.find("quantization").value_or(whole));
  }
  const fs::path file = folder / "config.json";
  const auto config = fs::exists(file) ? Json::read(file).find("quantization_config") : std::nullopt;
  if (!config) return std::nullopt;
  // ModelOpt's earlier releases name no method.
  if (config->find("quant_algo") && !config->find("quant_method")) return read_modelopt(*config);
  constexpr std::array kReaders{read_modelopt, read_compressed_tensors, read_fp8};
  return kReaders.at((*config)["quant_method"].choice({"modelopt", "compressed-tensors", "fp8"}))(*config);
}

std::string quantization_text(Precision precision, bool plain, bool is_calibrated) {
  return fmt::format(R"({{"format": "{}", "version": {}, "precision": "{}", "calibrated": {}}})"
                     "\n",
                     kFormat, plain ? kPlainVersion : kVersion, precision_name(precision), is_calibrated);
}

}  // namespace tachy::io
