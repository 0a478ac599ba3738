#include "graph/quantize.h"

#include <algorithm>

#include "backends/cpu/cpu.h"
#include "capi/call.h"
#include "core/error.h"
#include "plan/compile.h"

using namespace tachy;
using namespace tachy::capi;

namespace {

// A graph over the caller's matrices, to be run once on the CPU.
class Job {
 public:
  Job(const char* format, size_t rows, size_t columns) {
    constexpr size_t kMostElements = size_t{1} << 40;
    require(format, "format");
    format_ = format_named(format);
    if (rows == 0 || columns == 0 || rows > kMostElements / columns) {
      throw Error("the matrix is [{}, {}]; expected from 1 to {} values", rows, columns, kMostElements);
    }
    if (traits(format_).codes == DType::e2m1 && columns % 2 != 0) {
      throw Error("{} packs columns in pairs, and there are {}; add one of zeros", format, columns);
    }
    shape_ = {static_cast<int64_t>(rows), static_cast<int64_t>(columns)};
    graph_.begin_entry("job");
  }

  [[nodiscard]] Format format() const { return format_; }
  [[nodiscard]] const Shape& shape() const { return shape_; }
  [[nodiscard]] Shape blocks() const { return {shape_[0], ceil_div(shape_[1], traits(format_).block_in(shape_[1]))}; }

  Value input(const char* name, DType dtype, const Shape& shape, const void* data) {
    require(data, name);
    inputs_[name] = {static_cast<const std::byte*>(data), static_cast<size_t>(bytes_of(dtype, element_count(shape)))};
    return graph_.input(name, dtype, shape);
  }

  void output(const char* name, Value value, void* data) {
    require(data, name);
    outputs_[name] = {static_cast<std::byte*>(data),
                      static_cast<size_t>(bytes_of(value.dtype(), element_count(value.shape())))};
    graph_.output(name, value);
  }

  void run() const {
    const Plan plan = compile(graph_, {});
    const std::unique_ptr<Executor> executor = cpu::load(plan, no_progress);
    for (const auto& [name, bytes] : inputs_) executor->write(plan.entries[0].inputs.at(name).buffer, 0, bytes);
    executor->run(0);
    for (const auto& [name, bytes] : outputs_) executor->read(plan.entries[0].outputs.at(name).buffer, 0, bytes);
  }

 private:
  Format format_{};
  Shape shape_;
  Graph graph_;
  std::map<std::string, std::span<const std::byte>> inputs_;
  std::map<std::string, std::span<std::byte>> outputs_;
};

Value ranges_for(std::string_view rule, Value x, const float* given, Job& job) {
  const Format format = job.format();
  if (rule == "static" || rule == "clipped") {
    const Value ranges = job.input("ranges", DType::f32, job.blocks(), given);
    if (!std::all_of(given, given + element_count(job.blocks()), [](float range) { return range > 0; })) {
      throw Error("a range is zero, negative or NaN; expected magnitudes above zero");
    }
    return rule == "static" ? static_of_blocks(x, format, ranges) : minimum(largest_of_blocks(x, format), ranges);
  }
  if (given != nullptr) throw Error("ranges are for the rules 'static' and 'clipped', and this is '{}'", rule);
  if (const std::optional<Rule> found = find_rule(rule)) return ranges_by(*found, x, format);
  throw Error("the rule is '{}'; expected max, tensor, floor, second, search, static or clipped", rule);
}

}  // namespace

tachy_status tachy_quantize(const char* format, const char* rule, const float* ranges, size_t rows, size_t columns,
                            const float* values, void* codes, void* scales, float* tensor_scale) {
  return call([&] {
    require(rule, "rule");
    require(tensor_scale, "tensor_scale");
    Job job(format, rows, columns);
    const Value x = job.input("values", DType::f32, job.shape(), values);
    const Quantized result = quantize(x, job.format(), ranges_for(rule, x, ranges, job));
    job.output("codes", result.codes, codes);
    job.output("scales", result.scales, scales);
    job.output("tensor_scale", result.tensor_scale.value_or(x.graph().scalar(1)), tensor_scale);
    job.run();
    return Warnings{};
  });
}

tachy_status tachy_dequantize(const char* format, size_t rows, size_t columns, const void* codes, const void* scales,
                              float tensor_scale, float* values) {
  return call([&] {
    Job job(format, rows, columns);
    const FormatTraits& form = traits(job.format());
    const Quantized given{job.format(), job.input("codes", form.codes, job.shape(), codes),
                          job.input("scales", form.scales, job.blocks(), scales),
                          job.input("tensor_scale", DType::f32, {1}, &tensor_scale)};
    job.output("values", dequantize(given), values);
    job.run();
    return Warnings{};
  });
}
