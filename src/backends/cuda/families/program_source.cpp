#include "backends/cuda/families/program_source.h"

#include <algorithm>
#include <bit>
#include <numeric>

#include "core/error.h"
#include "quant/formats.h"

namespace tachy::cuda {
namespace {

using Kind = Program::Instruction::Kind;

bool is_uniform(const Program::Load& load) {
  return load.summed || load.picks || load.view.shape.back() == 1 || load.view.strides.back() == 0;
}

// The offset in the view of the domain's row `f.row`.
std::string row_offset(const Shape& domain, const View& view) {
  std::string sum = "0";
  const int64_t rows = row_count(domain);
  int64_t inner = 1;  // The rows that one step along the axis passes.
  for (int64_t axis = std::ssize(domain) - 2; axis >= 0;) {
    // Axes that continue each other count as one.
    const int64_t stride = view.strides[axis];
    int64_t size = domain[axis--];
    if (size == 1) continue;
    while (axis >= 0 && (domain[axis] == 1 || view.strides[axis] == stride * size)) size *= domain[axis--];
    const std::string wrap = inner * size < rows ? fmt::format(" % {}", size) : "";
    if (stride != 0) sum += fmt::format(" + i64{{u32(f.row) / {}{}}} * {}", inner, wrap, stride);
    inner *= size;
  }
  return sum;
}

bool is_one_row(const Program& program, const Program::Load& load) {
  return !load.indices && row_offset(program.domain, load.view) == "0";
}

bool is_dense(const Program& program, const Program::Load& load) {
  return load.view.dtype != DType::e2m1 && load.view.strides.back() == 1 && load.repeat == 1 &&
         load.view.shape.back() >= program.domain.back();
}

// Whether each fragment reads memory of its own, whose place is known beforehand.
bool is_streamed(const Program& program, const Program::Load& load) {
  return !is_uniform(load) && is_dense(program, load) && !load.indices && !is_one_row(program, load);
}

class Writer {
 public:
  Writer(const Plan& plan, const Program& program, const std::optional<Length>& length, int64_t granule,
         std::vector<Launch::Address>& pointers)
      : plan_(plan),
        program_(program),
        length_(length),
        granule_(granule),
        run_(std::gcd(granule, program.domain.back())),
        pointers_(pointers) {}

  std::string write() {
    for (const Program::Instruction& instruction : program_.code) add(instruction);
    for (const Program::Store& store : program_.stores) add(store);
    return fmt::format(
        "{}"
        "    TACHY_DEVICE void load_constants(const Args& args, const F& f, const Program* twin = nullptr) {{\n{}    "
        "}}\n"
        "    TACHY_DEVICE void prefetch_constants(const Args& args, const F& f) {{\n{}    }}\n"
        "    TACHY_DEVICE void load_values(const Args& args, const F& f) {{\n{}    }}\n"
        "    TACHY_DEVICE void prefetch_values(const Args& args, const F& f) {{\n{}    }}\n"
        "    template <bool kLoads = false>\n"
        "    TACHY_DEVICE void apply(const Args& args, const F& f, const float (&result0)[F::kSize],\n"
        "                            const float (&result1)[F::kSize]) {{\n{}    }}\n",
        members_, constants_, prefetches_, loads_, far_prefetches_, body_);
  }

 private:
  // What a value has one float for.
  enum class Per : uint8_t { fragment, run, column };

  struct Value {
    std::string name;
    Per per = Per::column;

    [[nodiscard]] std::string at(std::string_view index) const {
      return per == Per::fragment ? name : fmt::format("{}[{}{}]", name, index, per == Per::run ? " / F::kRun" : "");
    }
  };

  template <class... Args>
  static void line(std::string& text, fmt::format_string<Args...> format, Args&&... args) {
    text += "      " + fmt::format(format, std::forward<Args>(args)...) + ";\n";
  }

  std::string pointer(DType dtype, Launch::Address address) {
    pointers_.push_back(address);
    return fmt::format("pointer<{}>(args, {})", to_string(dtype), pointers_.size() - 1);
  }

  std::string row_of(const View& view) {
    const std::string offset = row_offset(program_.domain, view);
    return fmt::format("({} + {})", pointer(view.dtype, address_of(view)),
                       view.dtype == DType::e2m1 ? "(" + offset + ") / 2" : offset);
  }

  [[nodiscard]] bool is_early(const View& view) const {
    const Region region = plan_.buffers[view.buffer].region;
    return region == Region::constant || region == Region::input;
  }

  Value define(const std::string& expression, Per per) {
    Value value{fmt::format("v{}", names_++), per};
    if (per == Per::fragment) {
      line(body_, "const float {} = {}", value.name, expression);
    } else {
      line(body_, "float {}", value.at("F::kSize"));
      line(loop_, "  TACHY_UNROLL for (int i = at; i < at + {}; ++i) {} = {}", per == Per::run ? "1" : "F::kRun",
           value.at("i"), expression);
    }
    return value;
  }

  // Pointwise instructions share one loop over the fragment's runs, so that few of their values live at once. This ends
  // that loop, and names an array that then holds the value.
  std::string as_array(const Value& value, Per per = Per::column) {
    std::string name = (value.per == per ? value : define(value.at("i"), per)).name;
    if (!loop_.empty()) {
      body_ += "      TACHY_UNROLL for (int at = 0; at < F::kSize; at += F::kRun) {\n" + loop_ + "      }\n";
    }
    loop_.clear();
    return name;
  }

  void add(const Program::Instruction& instruction) {
    switch (instruction.kind) {
      case Kind::scalar:
        values_.push_back(
            {fmt::format("__uint_as_float({:#x})", std::bit_cast<uint32_t>(instruction.scalar)), Per::fragment});
        break;
      case Kind::load: values_.push_back(load(program_.loads[instruction.a])); break;
      case Kind::result: values_.push_back({fmt::format("result{}", instruction.a)}); break;
      case Kind::apply: values_.push_back(apply(instruction)); break;
      case Kind::reduce: values_.push_back(reduce(instruction)); break;
    }
  }

  // Whether a fragment holds several.
  [[nodiscard]] bool is_inner(int64_t span) const { return span < granule_ && !is_epilogue(); }

  Value reduce(const Program::Instruction& instruction) {
    constexpr std::array kNames{"sum", "sum_squares", "max_abs"};
    const char* how = kNames.at(static_cast<size_t>(instruction.reduction));
    const std::string values = as_array(values_[instruction.a]);
    if (!is_inner(instruction.span)) {
      return define(fmt::format("f.template reduce<Reduction::{}, {}>({})", how, values_.size(), values),
                    Per::fragment);
    }
    Value value{fmt::format("v{}", names_++), Per::run};
    line(body_, "float {}", value.at("F::kSize"));
    line(body_, "f.template reduce_spans<Reduction::{}, {}>({}, {})", how, instruction.span, value.name, values);
    return value;
  }

  Value load(const Program::Load& load) {
    const View& view = load.view;
    Value value{fmt::format("v{}", names_++), is_uniform(load) ? Per::fragment : Per::column};
    members_ += fmt::format("    float {};\n", value.at("F::kSize"));
    const std::string index = load.indices ? row_of(*load.indices) : "";
    const size_t axis = load.picks ? view.shape.size() - 1 : 0;
    const std::string row = load.indices
                                ? fmt::format("({} + i64{{max(0, min(*{}, {}))}} * {})",
                                              load.picks ? row_of(view) : pointer(view.dtype, address_of(view)), index,
                                              view.shape[axis] - 1, view.strides[axis])
                                : row_of(view);
    const bool early = is_early(view) && (!load.indices || is_early(*load.indices));
    std::string& text = early ? constants_ : loads_;
    const int64_t columns = view.shape.back();
    const int64_t stride = view.strides.back();
    if (value.per == Per::fragment) {
      const std::string function =
          load.summed ? fmt::format("f.template load_terms<{}, {}>(", columns, stride) : "widen(*";
      line(text, "{} = {}{})", value.name, function, row);
      line(body_, "if (kLoads) {} = {}{})", value.name, function, row);
      if (load.summed) return define(fmt::format("f.template add_terms<{}>({})", columns, value.name), Per::fragment);
    } else {
      const int64_t period = columns * load.repeat < program_.domain.back() ? columns : 0;
      const int64_t aligned = load.repeat == 1 ? alignment(view, std::gcd(run_, period)) : 1;
      const std::string call =
          fmt::format("f.template load<{}, {}, {}, {}>({}, {}", aligned, stride, load.repeat, period, value.name, row);
      if (early && is_one_row(program_, load)) {
        line(text, "if (twin) copy({0}, twin->{0}); else {1})", value.name, call);
      } else {
        line(text, "{})", call);
      }
      line(loop_, "  if (kLoads) {}, at, F::kRun)", call);
      if (early && is_dense(program_, load)) line(prefetches_, "f.prefetch({})", row);
      if (is_streamed(program_, load)) line(far_prefetches_, "f.prefetch_far({})", row);
    }
    return value;
  }

  Value apply(const Program::Instruction& instruction) {
    const Value& first = values_[instruction.a];
    const Value& second = values_[instruction.b < 0 ? instruction.a : instruction.b];
    const auto with = [&](std::string_view pattern) {
      return define(fmt::format(fmt::runtime(pattern), first.at("i"), second.at("i")), std::max(first.per, second.per));
    };
    switch (instruction.fn) {
      case Fn::add: return with("{} + {}");
      case Fn::subtract: return with("{} - {}");
      // A fused multiply-add rounds once where the CPU rounds twice, which would tip a resized pixel to the next level.
      case Fn::multiply: return with(is_epilogue() || stores_are_narrow() ? "{} * {}" : "__fmul_rn({}, {})");
      case Fn::divide: return with(is_epilogue() ? "divide_rough({}, {})" : "{} / {}");
      case Fn::maximum: return with("maximum({}, {})");
      case Fn::less: return with("{} < {} ? 1.0F : 0.0F");
      case Fn::rsqrt: return with("rsqrtf({})");
      case Fn::exp: return with("__expf({})");
      case Fn::log: return with("logf({})");
      case Fn::tanh: return with("tanhf({})");
      case Fn::sine: return with("sinpif(half_turns({}))");
      case Fn::cosine: return with("cospif(half_turns({}))");
      case Fn::gelu_erf: return with("gelu_erf({})");
      case Fn::gelu_tanh: return with(stores_are_narrow() ? "gelu_tanh_rough({})" : "gelu_tanh({})");
      case Fn::silu: return with("silu({})");
      case Fn::to_f32: return first;
      case Fn::to_bf16: return with("widen(narrow<bf16>({}))");
      case Fn::to_e4m3: return with("widen(narrow<e4m3>({}))");
      case Fn::to_i32: return with("truncf({})");
      case Fn::to_i8: return with("widen(narrow<i8>({}))");
      case Fn::to_e2m1: return with("from_e2m1(to_e2m1({}))");
      case Fn::to_e8m0: return with("widen(narrow<e8m0>({}))");
      case Fn::random:
        return define(fmt::format("random({}, u32(f.row) * {} + f.column(i))", first.at("i"), program_.domain.back()),
                      Per::column);
      case Fn::rotate: {
        const Value rotated = define(first.at("i"), Per::column);
        line(body_, "rotate<{}, {}>(f, {})", program_.domain.back(), loads_bf16(program_.code[instruction.a]),
             as_array(rotated));
        return rotated;
      }
      case Fn::turn_pairs: break;
    }
    if (run_ % 2 != 0) throw Error("on a GPU, pairs cannot be turned within runs of {} columns", run_);
    return define(fmt::format("{} * {} + {} * (i % 2 == 0 ? -{} : {})", first.at("i"), second.at("(i & ~1)"),
                              first.at("(i ^ 1)"), second.at("(i | 1)"), second.at("i")),
                  Per::column);
  }

  [[nodiscard]] bool loads_bf16(const Program::Instruction& instruction) const {
    if (instruction.kind != Kind::load) return false;
    const Program::Load& load = program_.loads[instruction.a];
    return load.view.dtype == DType::bf16 && !is_uniform(load);
  }

  [[nodiscard]] bool is_epilogue() const {
    return std::ranges::find(program_.code, Kind::result, &Program::Instruction::kind) != program_.code.end();
  }

  [[nodiscard]] bool stores_are_narrow() const {
    return std::ranges::all_of(
        program_.stores, [](const Program::Store& store) { return store.span > 0 || size_of(store.view.dtype) < 4; });
  }

  void add(const Program::Store& store) {
    const View& view = store.view;
    const Value& value = values_[store.value];
    if (store.span > 0 && is_inner(store.span)) {
      const std::string values = as_array(value, Per::run);
      return line(body_, "f.template store_spans<{}, {}>({}, {})", store.span, view.strides.back(), values,
                  row_of(view));
    }
    if (store.span > 0) {
      if (value.per != Per::fragment) as_array(value, value.per);
      return line(body_, "f.template store_per_span<{}, {}>({}, {})", store.span, view.strides.back(), value.at("0"),
                  row_of(view));
    }
    std::string row = row_of(view);
    std::string wanted = "true";
    if (store.position) {
      row += fmt::format(" + (i64{{u32({0} + f.row % {1}) % {2}}} - f.row % {1}) * {3}", count(*store.position),
                         program_.domain[1], view.shape[1], view.strides[1]);
      wanted = is_true_row();
    }
    const std::string values = as_array(value);
    line(body_, "f.template store<{}, {}>({}, {}, {})", alignment(view, run_), view.strides.back(), values, row,
         wanted);
    if (!store.saturated) return;
    line(body_, "if (f.exceeds({}, {}) && {}) *{} = 1", values, kE4m3Saturates, is_true_row(),
         pointer(DType::i32, address_of(*store.saturated)));
  }

  // Of the sequence that `f.row` lies in.
  std::string count(const Length& length) {
    return fmt::format("i64{{{}}} + {}[f.row / {}]", length.base, pointer(DType::i32, {length.counts}),
                       program_.domain[1]);
  }

  std::string is_true_row() {
    return length_ ? fmt::format("f.row % {} < {}", program_.domain[1], count(*length_)) : "true";
  }

  const Plan& plan_;
  const Program& program_;
  const std::optional<Length>& length_;
  int64_t granule_;
  int64_t run_;  // Every fragment starts and ends at a multiple of it.
  std::vector<Launch::Address>& pointers_;

  std::vector<Value> values_;  // One for each instruction.
  int names_ = 0;
  std::string members_;
  std::string constants_;
  std::string prefetches_;
  std::string loads_;
  std::string far_prefetches_;
  std::string body_;
  std::string loop_;
};

}  // namespace

int64_t alignment(const View& view, int64_t columns) {
  if (view.strides.back() != 1) return 1;
  int64_t common = std::gcd(std::gcd(columns, view.offset), 16);
  for (size_t axis = 0; axis + 1 < view.shape.size(); ++axis) {
    if (view.shape[axis] > 1) common = std::gcd(common, view.strides[axis]);
  }
  return common;
}

Operands count_operands(const Program& program) {
  Operands count;
  for (const Program::Load& load : program.loads) {
    ++(is_uniform(load) ? count.by_row : is_one_row(program, load) ? count.by_column : count.by_element);
    if (is_streamed(program, load)) count.column_bytes += size_of(load.view.dtype);
  }
  return count;
}

std::string write_program(const Plan& plan, const Program& program, const std::optional<Length>& length,
                          int64_t granule, std::vector<Launch::Address>& pointers) {
  return Writer(plan, program, length, granule, pointers).write();
}

}  // namespace tachy::cuda
