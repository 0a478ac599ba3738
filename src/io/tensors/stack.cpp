#include "io/tensors/stack.h"

#include <algorithm>

#include "core/error.h"

namespace tachy::io {
namespace {

// Everything in which the parts of a stack must agree.
std::string layout_of(const ModelWeights& weights, const std::string& name) {
  const HostTensor& tensor = weights.tensors.at(name);
  std::string layout = fmt::format("{} {}", to_string(tensor.dtype), to_string(tensor.shape));
  const auto found = weights.matrices.find(name);
  if (found == weights.matrices.end()) return layout;
  const StoredMatrix& matrix = found->second;
  return fmt::format("{} with {} scales for {} columns{}{}", layout, to_string(matrix.scales.dtype), matrix.block,
                     matrix.rotated ? ", rotated" : "", matrix.input_factors ? " and a pre_quant_scale" : "");
}

void check_parts(const ModelWeights& weights, const std::vector<std::string>& parts, const std::string& origin) {
  for (const std::string& part : parts) {
    if (!weights.tensors.contains(part)) {
      throw Error("{}: tensor {} is missing; expected a whole model. Save or download it again", origin, part);
    }
    if (weights.tensors.at(part).shape.size() != 2 || layout_of(weights, part) != layout_of(weights, parts.front())) {
      throw Error("{}: tensor {} is {}; expected a matrix like {}, which is {}. Quantise a layer's experts alike",
                  origin, part, layout_of(weights, part), parts.front(), layout_of(weights, parts.front()));
    }
    const auto factors = [&](const std::string& name) {
      const auto found = weights.matrices.find(name);
      const bool has_some = found != weights.matrices.end() && found->second.input_factors;
      return has_some ? found->second.input_factors->as<float>() : std::span<const float>();
    };
    if (!std::ranges::equal(factors(part), factors(parts.front()))) {
      throw Error("{}: {} and {} differ in pre_quant_scale; expected one for a layer's experts. Quantise without AWQ",
                  origin, parts.front(), part);
    }
  }
}

HostTensor one_below_another(const std::vector<HostTensor>& matrices) {
  const HostTensor& first = matrices.front();
  std::vector<std::byte> bytes;
  bytes.reserve(matrices.size() * first.bytes());
  for (const HostTensor& each : matrices) bytes.insert(bytes.end(), each.data.get(), each.data.get() + each.bytes());
  return HostTensor::from(first.dtype, {std::ssize(matrices) * first.shape[0], first.shape[1]}, std::move(bytes));
}

}  // namespace

void stack_matrices(ModelWeights& weights, const std::vector<std::string>& parts, const std::string& name,
                    int64_t count, const std::string& origin) {
  check_parts(weights, parts, origin);
  if (weights.tensors.contains(name) || weights.tensors.contains(stack_name(name))) {
    throw Error("{} holds {} both whole and in parts; remove one", origin, name);
  }
  std::vector<HostTensor> values;
  values.reserve(parts.size());
  for (const std::string& part : parts) values.push_back(weights.tensors.extract(part).mapped());
  HostTensor stack = one_below_another(values);
  if (!weights.matrices.contains(parts.front())) {
    stack.shape = {count, stack.shape[0] / count, stack.shape[1]};
    weights.tensors[name] = stack;
    return;
  }

  StoredMatrix whole = weights.matrices.at(parts.front());
  std::vector<HostTensor> scales;
  std::vector<float> tensor_scales;
  for (const std::string& part : parts) {
    const StoredMatrix matrix = weights.matrices.extract(part).mapped();
    scales.push_back(matrix.scales);
    if (matrix.tensor_scale)
      tensor_scales.insert(tensor_scales.end(), matrix.codes.shape[0], matrix.tensor_scale->as<float>()[0]);
  }
  whole.codes = stack;
  whole.scales = one_below_another(scales);
  if (whole.tensor_scale)
    whole.tensor_scale = HostTensor::from(DType::f32, {stack.shape[0], 1}, std::move(tensor_scales));
  weights.tensors[stack_name(name)] = stack;
  weights.matrices[stack_name(name)] = whole;
}

}  // namespace tachy::io
