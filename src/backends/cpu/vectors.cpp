#include "backends/cpu/vectors.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <limits>

#include "quant/formats.h"

// Highway includes this file again for each instruction set.
#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "backends/cpu/vectors.cpp"
#include <hwy/foreach_target.h>

#include <hwy/contrib/math/math-inl.h>
#include <hwy/highway.h>

HWY_BEFORE_NAMESPACE();
namespace tachy::cpu::HWY_NAMESPACE {
namespace hn = hwy::HWY_NAMESPACE;
namespace {

constexpr size_t kMaxLanes = 16;
constexpr hn::CappedTag<float, kMaxLanes> kF32;
constexpr hn::Rebind<int32_t, decltype(kF32)> kI32;
constexpr hn::Rebind<uint32_t, decltype(kF32)> kU32;
using Floats = hn::Vec<decltype(kF32)>;
using Words = hn::Vec<decltype(kU32)>;

template <class T>
using LanesOf = hn::Rebind<T, decltype(kF32)>;

// A run's last few elements go through a copy, so that nothing past its end is touched.
template <class T>
HWY_INLINE auto load_last(const T* in, int64_t count, T filler = {}) {
  std::array<T, kMaxLanes> lanes;
  lanes.fill(filler);
  std::copy_n(in, count, lanes.begin());
  return hn::LoadU(LanesOf<T>(), lanes.data());
}

// out = function(in...), a vector at a time.
template <class Function, class Out, class... In>
HWY_INLINE void map(Function function, int64_t count, Out* out, const In*... in) {
  const auto lanes = static_cast<int64_t>(hn::Lanes(kF32));
  int64_t i = 0;
  for (; i + lanes <= count; i += lanes) {
    hn::StoreU(function(hn::LoadU(LanesOf<In>(), in + i)...), LanesOf<Out>(), out + i);
  }
  if (i == count) return;
  std::array<Out, kMaxLanes> last;
  hn::StoreU(function(load_last(in + i, count - i)...), LanesOf<Out>(), last.data());
  std::copy_n(last.begin(), count - i, out + i);
}

// Each lane's total = function(total, element). `neutral` must leave a total as it is.
template <class Function>
HWY_INLINE Floats fold(Function function, float neutral, const float* in, int64_t count) {
  const auto lanes = static_cast<int64_t>(hn::Lanes(kF32));
  Floats totals = hn::Set(kF32, neutral);
  int64_t i = 0;
  for (; i + lanes <= count; i += lanes) totals = function(totals, hn::LoadU(kF32, in + i));
  return i == count ? totals : function(totals, load_last(in + i, count - i, neutral));
}

HWY_INLINE Floats splat(float value) { return hn::Set(kF32, value); }
HWY_INLINE Words word(uint32_t value) { return hn::Set(kU32, value); }

// The bits of x without the lowest few, to nearest and ties to even. Highway's own conversion to bf16 truncates.
template <int kDropped>
HWY_INLINE Words round_off(Floats x) {
  const Words bits = hn::BitCast(kU32, x);
  const Words odd = hn::And(hn::ShiftRight<kDropped>(bits), word(1));
  return hn::ShiftRight<kDropped>(hn::Add(hn::Add(bits, odd), word((1U << (kDropped - 1)) - 1)));
}

HWY_INLINE Words encode_bf16(Floats x) {
  return hn::IfThenElse(hn::RebindMask(kU32, hn::IsNaN(x)), word(0x7FFF), round_off<16>(x));
}

HWY_INLINE Floats decode_bf16(Words code) { return hn::BitCast(kF32, hn::ShiftLeft<16>(code)); }

// `quant/formats.cpp` has the same in plain words.
constexpr uint32_t kE4m3Rebias = (127 - 7) << 3;

HWY_INLINE Words encode_e4m3(Floats x) {
  const Floats size = hn::Min(hn::Abs(x), splat(kE4m3Max));
  const Words normal = hn::Sub(round_off<20>(size), word(kE4m3Rebias));
  const Words subnormal = hn::BitCast(kU32, hn::NearestInt(hn::Mul(size, splat(0x1p9F))));
  const Words code = hn::IfThenElse(hn::RebindMask(kU32, hn::Lt(size, splat(0x1p-6F))), subnormal, normal);
  const Words sign = hn::And(hn::ShiftRight<24>(hn::BitCast(kU32, x)), word(0x80));
  return hn::IfThenElse(hn::RebindMask(kU32, hn::IsNaN(x)), word(0x7F), hn::Or(code, sign));
}

HWY_INLINE Floats decode_e4m3(Words bits) {
  const Words code = hn::And(bits, word(0x7F));
  const Floats steps = hn::ConvertTo(kF32, hn::BitCast(kI32, code));
  const Floats normal = hn::BitCast(kF32, hn::ShiftLeft<20>(hn::Add(code, word(kE4m3Rebias))));
  const Floats size = hn::IfThenElse(hn::Lt(steps, splat(8)), hn::Mul(steps, splat(0x1p-9F)), normal);
  const Floats value = hn::CopySignToAbs(size, hn::BitCast(kF32, hn::ShiftLeft<24>(bits)));
  return hn::IfThenElse(hn::Eq(steps, splat(0x7F)), hn::NaN(kF32), value);
}

HWY_INLINE Floats round_to_e2m1(Floats x) {
  const Floats size = hn::Min(hn::Abs(x), splat(kE2m1Max));
  const Floats wide_step = hn::IfThenElse(hn::Lt(size, splat(4)), splat(1), splat(2));
  const Floats step = hn::IfThenElse(hn::Lt(size, splat(2)), splat(0.5F), wide_step);
  return hn::IfThenZeroElse(hn::IsNaN(x), hn::CopySignToAbs(hn::Mul(hn::Round(hn::Div(size, step)), step), x));
}

HWY_INLINE Floats round_to_e8m0(Floats x) {
  const Floats size = hn::Min(hn::Abs(x), splat(0x1p127F));
  const Floats power = hn::BitCast(kF32, hn::And(hn::Add(hn::BitCast(kU32, size), word(0x7FFFFF)), word(0xFF800000)));
  const Floats smallest = splat(0x1p-127F);
  return hn::IfThenElse(hn::IsNaN(x), hn::NaN(kF32), hn::IfThenElse(hn::Le(size, smallest), smallest, power));
}

// Highway's is defined only up to 104, where a float has long overflowed, and turns NaN into zero.
HWY_INLINE Floats exponential(Floats x) {
  return hn::IfThenElse(hn::IsNaN(x), x, hn::Exp(kF32, hn::Min(x, splat(100))));
}

HWY_INLINE Floats times_sigmoid(Floats x, Floats gate) {
  return hn::Div(x, hn::Add(splat(1), exponential(hn::Neg(gate))));
}

// x Φ(x) is max(x, 0) - |x| Φ(-|x|), which does not cancel. The tail is Abramowitz and Stegun's 26.2.17, within 7.5e-8.
HWY_INLINE Floats gelu_erf(Floats x) {
  constexpr double kPeak = 0.3989422804014327;  // 1 / √(2π)
  const Floats t = hn::Div(splat(1), hn::MulAdd(hn::Abs(x), splat(0.2316419F), splat(1)));
  Floats series = splat(0);
  for (const double term : {1.330274429, -1.821255978, 1.781477937, -0.356563782, 0.319381530}) {
    series = hn::MulAdd(series, t, splat(static_cast<float>(term * kPeak)));
  }
  const Floats tail = hn::Mul(hn::Mul(series, t), exponential(hn::Mul(hn::Mul(x, x), splat(-0.5F))));
  return hn::NegMulAdd(hn::Abs(x), tail, hn::Max(x, splat(0)));
}

// (1 + tanh u) / 2 is sigmoid(2u), which does not cancel for negative u.
HWY_INLINE Floats gelu_tanh(Floats x) {
  constexpr double kSlope = 2 * 0.7978845608028654;  // 2 √(2/π)
  const Floats factor = hn::MulAdd(hn::Mul(x, x), splat(float{kSlope * 0.044715}), splat(float{kSlope}));
  return times_sigmoid(x, hn::Mul(x, factor));
}

// Highway's leaves NaN to the instruction set.
HWY_INLINE Floats larger(Floats x, Floats y) {
  return hn::IfThenElse(hn::Or(hn::IsNaN(x), hn::IsNaN(y)), hn::NaN(kF32), hn::Max(x, y));
}

template <class Function, class Out>
void each(Function function, const float* in, int64_t count, Out* out) {
  std::transform(in, in + count, out, function);
}

void turn_pairs(const float* in, const float* turns, int64_t count, float* out) {
#pragma omp simd
  for (int64_t i = 0; i < count; i += 2) {
    out[i] = in[i] * turns[i] - in[i + 1] * turns[i + 1];
    out[i + 1] = in[i + 1] * turns[i] + in[i] * turns[i + 1];
  }
}

void uniform(const float* seeds, uint32_t index, int64_t count, float* out) {
#pragma omp simd
  for (int64_t i = 0; i < count; ++i) {
    const uint32_t bits = random_bits(static_cast<int32_t>(seeds[i]), index + static_cast<uint32_t>(i));
    out[i] = static_cast<float>(static_cast<int32_t>(bits >> 8)) * 0x1p-23F - 1;
  }
}

}  // namespace

void widen(DType dtype, const std::byte* in, int64_t count, float* out) {
  const auto* bytes = reinterpret_cast<const uint8_t*>(in);
  switch (dtype) {
    case DType::f32: return map([](Floats x) HWY_ATTR { return x; }, count, out, reinterpret_cast<const float*>(in));
    case DType::bf16:
      return map([](auto x) HWY_ATTR { return decode_bf16(hn::PromoteTo(kU32, x)); }, count, out,
                 reinterpret_cast<const uint16_t*>(in));
    case DType::e4m3:
      return map([](auto x) HWY_ATTR { return decode_e4m3(hn::PromoteTo(kU32, x)); }, count, out, bytes);
    case DType::i32:
      return map([](auto x) HWY_ATTR { return hn::ConvertTo(kF32, x); }, count, out,
                 reinterpret_cast<const int32_t*>(in));
    case DType::u8:
      return map([](auto x) HWY_ATTR { return hn::ConvertTo(kF32, hn::PromoteTo(kI32, x)); }, count, out, bytes);
    case DType::i8:
      return map([](auto x) HWY_ATTR { return hn::ConvertTo(kF32, hn::PromoteTo(kI32, x)); }, count, out,
                 reinterpret_cast<const int8_t*>(in));
    case DType::e2m1:
      for (int64_t i = 0; i < count; ++i) out[i] = from_e2m1(bytes[i / 2] >> (i % 2 * 4));
      return;
    case DType::e8m0:
      for (int64_t i = 0; i < count; ++i) out[i] = load_element(dtype, in, i);
  }
}

void narrow(DType dtype, const float* in, int64_t count, std::byte* out) {
  const auto to_bytes = [](auto x) HWY_ATTR { return hn::DemoteTo(LanesOf<uint8_t>(), hn::BitCast(kI32, x)); };
  const auto to_halves = [](auto x) HWY_ATTR { return hn::DemoteTo(LanesOf<uint16_t>(), hn::BitCast(kI32, x)); };
  auto* bytes = reinterpret_cast<uint8_t*>(out);
  switch (dtype) {
    case DType::f32: return map([](Floats x) HWY_ATTR { return x; }, count, reinterpret_cast<float*>(out), in);
    case DType::bf16:
      return map([&](Floats x) HWY_ATTR { return to_halves(encode_bf16(x)); }, count, reinterpret_cast<uint16_t*>(out),
                 in);
    case DType::e4m3: return map([&](Floats x) HWY_ATTR { return to_bytes(encode_e4m3(x)); }, count, bytes, in);
    case DType::i32:
      return map([](Floats x) HWY_ATTR { return hn::ConvertTo(kI32, x); }, count, reinterpret_cast<int32_t*>(out), in);
    case DType::u8: return map([&](Floats x) HWY_ATTR { return to_bytes(hn::ConvertTo(kI32, x)); }, count, bytes, in);
    case DType::i8: return each(to_i8, in, count, reinterpret_cast<int8_t*>(out));
    case DType::e8m0: return each(to_e8m0, in, count, bytes);
    case DType::e2m1:
      for (int64_t i = 0; i < count; i += 2) bytes[i / 2] = to_e2m1(in[i]) | to_e2m1(in[i + 1]) << 4;
  }
}

void fill(float value, int64_t count, float* out) {
  map([&]() HWY_ATTR { return splat(value); }, count, out);
}

// With a constant size the compiler unrolls and vectorises it.
template <int64_t kSize, int64_t kGap = 1>
void butterflies(float* x) {
  for (int64_t first = 0; first < kSize; first += 2 * kGap) {
    for (int64_t i = first; i < first + kGap; ++i) {
      const float difference = x[i] - x[i + kGap];
      x[i] += x[i + kGap];
      x[i + kGap] = difference;
    }
  }
  if constexpr (2 * kGap < kSize) butterflies<kSize, 2 * kGap>(x);
}

// Blocks of this size from column `first` on, then shorter ones.
template <int64_t kSize = kRotatedColumns>
void rotate(const float* in, int64_t count, float* out, int64_t first = 0) {
  std::array<float, kSize> factors{};
  for (int64_t i = 0; i < kSize; ++i) factors[i] = rotation_sign(first + i) / std::sqrt(float{kSize});
  for (; first + kSize <= count; first += kSize) {
    for (int64_t i = 0; i < kSize; ++i) out[first + i] = in[first + i] * factors[i];
    butterflies<kSize>(out + first);
  }
  if constexpr (kSize > 16) {
    if (first < count) rotate<kSize / 2>(in, count, out, first);
  }
}

void apply(Fn fn, const float* a, const float* b, int64_t index, int64_t count, float* out) {
  const auto unary = [&](auto function) HWY_ATTR { map(function, count, out, a); };
  const auto binary = [&](auto function) HWY_ATTR { map(function, count, out, a, b); };
  switch (fn) {
    case Fn::add: return binary([](Floats x, Floats y) HWY_ATTR { return hn::Add(x, y); });
    case Fn::subtract: return binary([](Floats x, Floats y) HWY_ATTR { return hn::Sub(x, y); });
    case Fn::multiply: return binary([](Floats x, Floats y) HWY_ATTR { return hn::Mul(x, y); });
    case Fn::divide: return binary([](Floats x, Floats y) HWY_ATTR { return hn::Div(x, y); });
    case Fn::maximum: return binary([](Floats x, Floats y) HWY_ATTR { return larger(x, y); });
    case Fn::less:
      return binary([](Floats x, Floats y) HWY_ATTR { return hn::IfThenElseZero(hn::Lt(x, y), splat(1)); });
    case Fn::rsqrt: return unary([](Floats x) HWY_ATTR { return hn::Div(splat(1), hn::Sqrt(x)); });
    case Fn::exp: return unary([](Floats x) HWY_ATTR { return exponential(x); });
    case Fn::tanh: return each([](float x) { return std::tanh(x); }, a, count, out);
    case Fn::sine: return each([](float x) { return std::sin(x); }, a, count, out);
    case Fn::log: return each([](float x) { return std::log(x); }, a, count, out);
    case Fn::cosine: return each([](float x) { return std::cos(x); }, a, count, out);
    case Fn::gelu_erf: return unary([](Floats x) HWY_ATTR { return gelu_erf(x); });
    case Fn::gelu_tanh: return unary([](Floats x) HWY_ATTR { return gelu_tanh(x); });
    case Fn::silu: return unary([](Floats x) HWY_ATTR { return times_sigmoid(x, x); });
    case Fn::turn_pairs: return turn_pairs(a, b, count, out);
    case Fn::rotate: return rotate(a, count, out);
    case Fn::random: return uniform(a, static_cast<uint32_t>(index), count, out);
    case Fn::to_f32: return unary([](Floats x) HWY_ATTR { return x; });
    case Fn::to_bf16: return unary([](Floats x) HWY_ATTR { return decode_bf16(encode_bf16(x)); });
    case Fn::to_e4m3: return unary([](Floats x) HWY_ATTR { return decode_e4m3(encode_e4m3(x)); });
    case Fn::to_i32: return unary([](Floats x) HWY_ATTR { return hn::Trunc(x); });
    case Fn::to_i8: return each(to_i8, a, count, out);
    case Fn::to_e2m1: return unary([](Floats x) HWY_ATTR { return round_to_e2m1(x); });
    case Fn::to_e8m0: return unary([](Floats x) HWY_ATTR { return round_to_e8m0(x); });
  }
}

float reduce(Reduction reduction, const float* in, int64_t count) {
  if (reduction == Reduction::max_abs) {
    const Floats largest = fold([](Floats top, Floats x) HWY_ATTR { return larger(hn::Abs(x), top); }, 0, in, count);
    return hn::AllFalse(kF32, hn::IsNaN(largest)) ? hn::GetLane(hn::MaxOfLanes(kF32, largest)) : NAN;
  }
  const Floats sums = reduction == Reduction::sum
                          ? fold([](Floats sum, Floats x) HWY_ATTR { return hn::Add(x, sum); }, 0, in, count)
                          : fold([](Floats sum, Floats x) HWY_ATTR { return hn::MulAdd(x, x, sum); }, 0, in, count);
  return hn::GetLane(hn::SumOfLanes(kF32, sums));
}

void softmax(float* x, int64_t count, float scale) {
  constexpr float kLowest = std::numeric_limits<float>::lowest();
  const Floats tops = fold([](Floats top, Floats v) HWY_ATTR { return hn::Max(v, top); }, kLowest, x, count);
  const float top = hn::GetLane(hn::MaxOfLanes(kF32, tops));
  map([&](Floats v) HWY_ATTR { return exponential(hn::Mul(hn::Sub(v, splat(top)), splat(scale))); }, count, x, x);
  const float share = 1 / HWY_NAMESPACE::reduce(Reduction::sum, x, count);
  map([&](Floats v) HWY_ATTR { return hn::Mul(v, splat(share)); }, count, x, x);
}

}  // namespace tachy::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace tachy::cpu {

HWY_EXPORT(widen);
HWY_EXPORT(narrow);
HWY_EXPORT(fill);
HWY_EXPORT(apply);
HWY_EXPORT(reduce);
HWY_EXPORT(softmax);

void widen(DType dtype, const std::byte* in, int64_t count, float* out) {
  HWY_DYNAMIC_DISPATCH(widen)(dtype, in, count, out);
}

void narrow(DType dtype, const float* in, int64_t count, std::byte* out) {
  HWY_DYNAMIC_DISPATCH(narrow)(dtype, in, count, out);
}

void fill(float value, int64_t count, float* out) { HWY_DYNAMIC_DISPATCH(fill)(value, count, out); }

void apply(Fn fn, const float* a, const float* b, int64_t index, int64_t count, float* out) {
  HWY_DYNAMIC_DISPATCH(apply)(fn, a, b, index, count, out);
}

float reduce(Reduction reduction, const float* in, int64_t count) {
  return HWY_DYNAMIC_DISPATCH(reduce)(reduction, in, count);
}

void softmax(float* x, int64_t count, float scale) { HWY_DYNAMIC_DISPATCH(softmax)(x, count, scale); }

}  // namespace tachy::cpu
#endif
