#include "backends/cuda/families/kernel_writer.h"

#include <fmt/format.h>

#include <algorithm>

#include "backends/cuda/families/program_source.h"
#include "backends/cuda/kernels/args.cuh"
#include "core/error.h"

namespace tachy::cuda {
namespace {

// The pattern for each of `count` numbers from `first` on, with commas between.
std::string list(std::string_view pattern, int first, int count) {
  std::string text;
  for (int i = first; i < first + count; ++i) text += (i > first ? ", " : "") + fmt::format(fmt::runtime(pattern), i);
  return text;
}

}  // namespace

void KernelWriter::set(Constants constants) {
  for (const auto& [name, value] : constants) config_ += fmt::format("  static constexpr int {} = {};\n", name, value);
}

void KernelWriter::set_strides(Constants constants) {
  for (const auto& [name, value] : constants) config_ += fmt::format("  static constexpr i64 {} = {};\n", name, value);
}

void KernelWriter::set_type(std::string_view name, DType dtype) {
  config_ += fmt::format("  using {} = {};\n", name, to_string(dtype));
}

void KernelWriter::set_float(std::string_view name, float value) {
  config_ += fmt::format("  static constexpr float {} = {:.9e}F;\n", name, value);
}

void KernelWriter::set_table(std::string_view name, const std::vector<int64_t>& values) {
  std::string choices;
  for (size_t i = 0; i < values.size(); ++i) choices += fmt::format("i == {} ? {} : ", i, values[i]);
  config_ += fmt::format("  static TACHY_DEVICE int {}(int i) {{ return {}0; }}\n", name, choices);
}

int64_t KernelWriter::add_pointer(Launch::Address address) {
  launch_.pointers.push_back(address);
  return std::ssize(launch_.pointers) - 1;
}

void KernelWriter::add_part(const Program& program, int64_t granule, const std::vector<int64_t>& first_rows) {
  part_names_.push_back(fmt::format("Part{}", part_names_.size()));
  parts_ += fmt::format(
      "struct {} {{\n"
      "  static constexpr int kWidth = {}, kFirstRow = {}, kSecondRow = {};\n"
      "  template <class F>\n"
      "  struct Program {{\n{}  }};\n"
      "}};\n",
      part_names_.back(), program.domain.back(), first_rows.empty() ? 0 : first_rows.front(),
      first_rows.empty() ? 0 : first_rows.back(),
      write_program(plan_, program, step_.length, granule, launch_.pointers));
}

void KernelWriter::add_parts(const Matmul& matmul) {
  constexpr int64_t kTileMultiple = 8;
  for (const Matmul::Part& part : matmul.parts) add_part(part.epilogue, kTileMultiple, part.first_rows);
}

void KernelWriter::add_wgmma(DType dtype, int width, WgmmaForm form) {
  const bool integer = dtype == DType::i8;
  const char* types = integer ? "k32.s32.s8.s8" : dtype == DType::e4m3 ? "k32.f32.e4m3.e4m3" : "k16.f32.bf16.bf16";
  const char* layouts = dtype != DType::bf16 ? "" : form.from_registers ? ", 0" : ", 0, 0";
  functions_ += fmt::format("TACHY_DEVICE void wgmma(AccOf<{}> (&acc)[{}], {}, u64 b, bool accumulate) {{\n",
                            to_string(dtype), width / 2, form.from_registers ? "const u32 (&a)[4]" : "u64 a");
  for (int first = 0, rows = 0; first < width; first += rows) {
    rows = std::min(width / form.instructions, width - first);
    if (integer && rows > 32) rows -= rows % 16;  // Integers have no other widths.
    const int acc = rows / 2;
    functions_ += fmt::format(
        "  asm volatile(\"{{ .reg .pred p; setp.ne.b32 p, %{}, 0;\"\n"
        "               \"wgmma.mma_async.sync.aligned.m64n{}{} {{{}}}, {}, %{}, p{}{}; }}\"\n"
        "               : {} : \"l\"(b + {} * 128 / 16), \"r\"(int{{accumulate}}), {});\n",
        acc + 1, rows, types, list("%{}", 0, acc),
        form.from_registers ? "{" + list("%{}", acc + 2, 4) + "}" : list("%{}", acc + 2, 1), acc,
        integer ? "" : ", 1, 1", layouts, list(integer ? R"("+r"(acc[{}]))" : R"("+f"(acc[{}]))", first / 2, acc),
        first, form.from_registers ? list(R"("r"(a[{}]))", 0, 4) : R"("l"(a))");
  }
  functions_ += "}\n";
}

void KernelWriter::add_wgmma_transposed(int width) {
  const int acc = width / 2;
  functions_ += fmt::format(
      "TACHY_DEVICE void wgmma_transposed(float (&acc)[{}], const u32 (&a)[4], u64 b) {{\n"
      "  asm volatile(\"wgmma.mma_async.sync.aligned.m64n{}k16.f32.bf16.bf16 {{{}}}, {{{}}}, %{}, 1, 1, 1, 1;\"\n"
      "               : {} : {}, \"l\"(b));\n"
      "}}\n",
      acc, width, list("%{}", 0, acc), list("%{}", acc, 4), acc + 4, list(R"("+f"(acc[{}]))", 0, acc),
      list(R"("r"(a[{}]))", 0, 4));
}

Launch KernelWriter::finish(std::string_view kernel, int resident) && {
  if (launch_.pointers.size() > TACHY_POINTERS) {
    throw Error("a step uses {} arrays; on a GPU the limit is {}", launch_.pointers.size(), TACHY_POINTERS);
  }
  set({{"kThreads", launch_.threads}, {"kSharedBytes", launch_.shared_bytes}});
  launch_.kernel = fmt::format("tachy_{}", kernel);
  launch_.source = fmt::format(
      "#define TACHY_POINTERS {pointers}\n"
      "#include \"common.cuh\"\n"
      "namespace tachy::device {{\n{functions}}}\n"
      "#include \"{kernel}.cuh\"\n"
      "namespace tachy::device {{\n"
      "struct Config {{\n{config}}};\n"
      "{parts}"
      "extern \"C\" __global__ __launch_bounds__({threads}, {resident})\n"
      "void tachy_{kernel}(const __grid_constant__ Args args) {{ {kernel}<Config{part_names}>(args); }}\n"
      "}}\n",
      fmt::arg("pointers", std::max<size_t>(launch_.pointers.size(), 1)), fmt::arg("functions", functions_),
      fmt::arg("kernel", kernel), fmt::arg("config", config_), fmt::arg("parts", parts_),
      fmt::arg("threads", launch_.threads), fmt::arg("resident", resident),
      fmt::arg("part_names", parts_.empty() ? "" : fmt::format(", Parts<{}>", fmt::join(part_names_, ", "))));
  return std::move(launch_);
}

}  // namespace tachy::cuda
