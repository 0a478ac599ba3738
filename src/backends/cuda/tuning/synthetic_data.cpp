#include "backends/cuda/tuning/synthetic_data.h"

#include <sys/mman.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <cmath>
#include <cstring>

#include "backends/cpu/vectors.h"
#include "backends/executor.h"

namespace tachy::cuda {
namespace {

using Spread = Pattern::Spread;
using Kind = Program::Instruction::Kind;

// Whole pages of any size, and a prime number of them, so that no two nearby rows are alike.
constexpr int64_t kPeriod = int64_t{61} << 16;
constexpr int kLargestIndex = 63;

float value_of(const Pattern& pattern, uint32_t bits) {
  const float unit = static_cast<float>(bits >> 8) * 0x1p-23F - 1;
  if (pattern.dtype == DType::i32) return std::floor(std::abs(unit) * kLargestIndex);
  if (pattern.spread == Spread::positive || pattern.dtype == DType::e8m0)
    return std::ldexp(std::exp2(unit), pattern.exponent);
  const float value = std::ldexp(unit, pattern.exponent);
  if (pattern.dtype != DType::i8 || pattern.exponent > 0) return value;
  // Integers that small are mostly zeros, with the same mean square.
  return static_cast<float>(bits & 0xFF) / 256 < value * value ? std::copysign(1.0F, value) : 0;
}

std::vector<std::byte> one_period(const Pattern& pattern, uint32_t seed) {
  std::vector bytes(kPeriod, std::byte{0xFF});
  if (pattern.spread == Spread::unwritten) return bytes;
  std::vector<float> values(2 * kPeriod / bytes_of(pattern.dtype, 2));
  for (size_t i = 0; i < values.size(); ++i) values[i] = value_of(pattern, random_bits(seed, i));
  cpu::narrow(pattern.dtype, values.data(), std::ssize(values), bytes.data());
  return bytes;
}

[[noreturn]] void fail() { throw OutOfMemory("no memory for checking the GPU's kernels: {}", std::strerror(errno)); }

Pattern usual_pattern(DType dtype) {
  // A coded head starts with its length as a float32, and pixels may be anything.
  if (dtype == DType::u8) return {DType::f32, Spread::positive};
  return {dtype, Spread::around_zero, dtype == DType::i8 ? 7 : dtype == DType::e2m1 ? 3 : 0};
}

// The exponent of a pattern whose root mean square is about so much.
int exponent_for(double size) { return static_cast<int>(std::lround(std::log2(size * std::sqrt(3.0)))); }

// By instruction, whether a value near or below zero would make the program's results meaningless or unstable.
std::vector<bool> must_be_positive(const Program& program) {
  std::vector<bool> marked(program.code.size());
  for (const Program::Store& store : program.stores) {
    if (store.view.dtype == DType::e8m0) marked[store.value] = true;
  }
  for (size_t i = program.code.size(); i-- > 0;) {
    const Program::Instruction& each = program.code[i];
    if (each.kind == Kind::reduce && marked[i] && each.reduction == Reduction::sum) marked[each.a] = true;
    if (each.kind != Kind::apply) continue;
    if (marked[i] || each.fn == Fn::rsqrt || each.fn == Fn::log || each.fn == Fn::to_e8m0) marked[each.a] = true;
    if (each.b >= 0 && (marked[i] || each.fn == Fn::divide)) marked[each.b] = true;
  }
  return marked;
}

}  // namespace

std::shared_ptr<std::byte> Patterns::map(const Pattern& pattern, int64_t bytes, uint32_t seed) {
  std::shared_ptr<const int>& file = files_[pattern];
  if (!file) {
    const std::vector<std::byte> period = one_period(pattern, static_cast<uint32_t>(pattern.exponent));
    const std::shared_ptr<const int> created(new int(memfd_create("tachy", MFD_CLOEXEC)), [](const int* descriptor) {
      close(*descriptor);
      delete descriptor;
    });
    if (write(*created, period.data(), kPeriod) != kPeriod) fail();
    file = created;
  }
  const int64_t start = random_bits(1, seed) % (kPeriod / 256) * 256;
  const int64_t size = round_up(start + bytes + 1, kPeriod);
  void* reserved = mmap(nullptr, size, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
  if (reserved == MAP_FAILED) fail();
  std::shared_ptr<std::byte> all(static_cast<std::byte*>(reserved), [size](std::byte* at) { munmap(at, size); });
  for (int64_t at = 0; at < size; at += kPeriod) {
    constexpr int kFlags = MAP_PRIVATE | MAP_FIXED | MAP_NORESERVE;
    if (mmap(all.get() + at, kPeriod, PROT_READ | PROT_WRITE, kFlags, *file, 0) == MAP_FAILED) fail();
  }
  return {all, all.get() + start};
}

SyntheticData::SyntheticData(const Plan& plan, std::span<const Step> steps, int64_t padding, Patterns& patterns)
    : plan_(plan), patterns_(patterns) {
  // A buffer keeps the first pattern that it is given.
  for (const Step& step : steps) {
    std::visit([&](const auto& work) { fill_operands(work); }, step.work);
    for (const Program* program : programs(step)) fill_operands(*program);
    for (const View* view : reads(step)) fill(view->buffer, usual_pattern(view->dtype));
  }
  fill_lengths(steps, padding);
  for (const Step& step : steps) {
    for (const View* view : writes(step)) fill(view->buffer, {.spread = Spread::unwritten});
  }
}

void SyntheticData::fill(int buffer, const Pattern& pattern) {
  if (!buffers_.contains(buffer))
    buffers_[buffer] = {patterns_.map(pattern, plan_.buffers[buffer].bytes, buffers_.size())};
}

template <class T>
void SyntheticData::set(int buffer, int64_t first, const std::vector<T>& elements) {
  fill(buffer, usual_pattern(std::is_integral_v<T> ? DType::i32 : DType::f32));
  Filled& filled = buffers_.at(buffer);
  std::ranges::copy(elements, reinterpret_cast<T*>(filled.data.get()) + first);
  filled.repeats = false;
}

void SyntheticData::fill_operands(const Matmul& matmul) {
  const int64_t k = matmul.w.shape[1];
  if (matmul.w_scales && matmul.x_scales) {
    // Four-bit codes cannot be small, so their scales are.
    const int exponent = exponent_for(std::pow(k, -0.25) / (matmul.x.dtype == DType::e2m1 ? 8 : 1));
    for (const View& view : {*matmul.x_scales, *matmul.w_scales})
      fill(view.buffer, {view.dtype, Spread::positive, exponent});
  } else if (matmul.w_scales) {
    fill(matmul.x.buffer, {matmul.x.dtype, Spread::around_zero, exponent_for(1 / std::sqrt(k))});
  } else {
    // A sum of mostly zero integers needs more terms.
    const int exponent = exponent_for(std::pow(k, -0.25)) + (matmul.x.dtype == DType::i8 ? 1 : 0);
    for (const View* view : {&matmul.x, &matmul.w}) fill(view->buffer, {view->dtype, Spread::around_zero, exponent});
  }
  for (const std::optional<View>& scales : {matmul.x_scales, matmul.w_scales}) {
    if (scales) fill(scales->buffer, {scales->dtype, Spread::positive});
  }
  if (const std::optional<Matmul::Routing>& routing = matmul.routing) {
    const int64_t count = std::max<int64_t>(matmul.w.shape[0] / routing->stride, 1);
    std::vector<int32_t> groups(matmul.x.shape[0]);
    for (size_t row = 0; row < groups.size(); ++row) {
      groups[row] = static_cast<int32_t>(random_bits(2, row / routing->tile) % count);
    }
    set(routing->groups.buffer, routing->groups.offset, groups);
    if (routing->used)
      set(routing->used->counts, 0, std::vector{static_cast<int32_t>(groups.size() - routing->used->base)});
  }
}

void SyntheticData::fill_operands(const Attention& attention) {
  // Scores spread over a few units, so that it matters which keys a query sees.
  const double size = 3 / (attention.scale * std::sqrt(attention.head_dim()));
  fill(attention.queries.buffer, {attention.queries.dtype, Spread::around_zero, std::min(exponent_for(size), 2)});
  if (!attention.causal) return;
  for (const View& codebook : attention.causal->codebooks) fill_codebook(codebook);
}

void SyntheticData::fill_operands(const Resize& resize) {
  const int64_t count = resize.frames.shape[0];
  const int64_t pixels = element_count(resize.pixels.shape) / count / 3;
  const int64_t height = std::clamp<int64_t>(static_cast<int64_t>(std::sqrt(pixels / 2)), 1, 240);
  const int64_t width = std::min(pixels / height, height * 4 / 3);
  std::vector<int32_t> frames;
  for (int64_t i = 0; i < count; ++i) {
    const int64_t scaled_height = ceil_div(resize.images.shape[1] * 3, 4);
    for (const int64_t field : {i * height * width * 3, height, width, scaled_height, resize.images.shape[2]}) {
      frames.push_back(static_cast<int32_t>(field));
    }
  }
  set(resize.frames.buffer, resize.frames.offset, frames);
}

void SyntheticData::fill_operands(const RoutineCall& call) {
  if (call.routine == Routine::encode) fill_codebook(call.operands[1]);
  if (call.routine == Routine::sample)
    set(call.operands[1].buffer, call.operands[1].offset, std::vector{1.F, 40.F, 0.9F});
}

void SyntheticData::fill_operands(const Program& program) {
  const std::vector<bool> positive = must_be_positive(program);
  for (size_t i = 0; i < positive.size(); ++i) {
    if (!positive[i] || program.code[i].kind != Kind::load) continue;
    const View& view = program.loads[program.code[i].a].view;
    if (view.dtype != DType::u8) fill(view.buffer, {view.dtype, Spread::positive});
  }
  for (const Program::Store& store : program.stores) {
    if (store.saturated) fill(store.saturated->buffer, usual_pattern(DType::i32));
  }
}

void SyntheticData::fill_codebook(const View& view) {
  std::vector<float> centroids(view.shape[0]);
  const auto count = static_cast<float>(centroids.size());
  for (size_t i = 0; i < centroids.size(); ++i) centroids[i] = (static_cast<float>(2 * i + 1) - count) / count / 4;
  set(view.buffer, view.offset, centroids);
}

// One buffer may count the rows of several sequences, so it gets the most that all of them hold.
void SyntheticData::fill_lengths(std::span<const Step> steps, int64_t padding) {
  constexpr int64_t kLatestPosition = 1021;
  struct Limit {
    int64_t sequences = 1;
    int64_t most = INT32_MAX;
  };
  std::map<int, Limit> limits;
  const auto limit = [&](const std::optional<Length>& length, const Shape& shape, int64_t most) {
    if (!length) return;
    Limit& own = limits[length->counts];
    own = {std::max(own.sequences, shape[0]), std::clamp<int64_t>(most - length->base, 0, own.most)};
  };
  const auto limit_position = [&](const std::optional<Length>& position, const Shape& ring, const Shape& rows) {
    if (position) limit(position, ring, std::min(ring[1] - rows[1], kLatestPosition));
  };
  for (const Step& step : steps) {
    if (step.length) limit(step.length, rows_shape(step), rows_shape(step)[1]);
    for (const Program* program : programs(step)) {
      for (const Program::Store& store : program->stores)
        limit_position(store.position, store.view.shape, program->domain);
    }
    const auto* attention = std::get_if<Attention>(&step.work);
    if (!attention) continue;
    for (const Attention::Segment& segment : attention->segments) {
      limit(segment.length, segment.keys.shape, segment.keys.shape[1]);
      if (attention->causal) limit_position(attention->causal->position, segment.keys.shape, attention->queries.shape);
    }
  }
  for (const auto& [buffer, own] : limits) {
    set(buffer, 0, std::vector(own.sequences, static_cast<int32_t>(own.most - std::min(padding, own.most / 2))));
  }
}

std::vector<std::byte*> SyntheticData::places() const {
  std::vector<std::byte*> all(plan_.buffers.size());
  for (const auto& [buffer, filled] : buffers_) all[buffer] = filled.data.get();
  return all;
}

void SyntheticData::upload(int buffer, PlanOnGpu& on_gpu) const {
  const Filled& filled = buffers_.at(buffer);
  const int64_t bytes = plan_.buffers[buffer].bytes;
  std::byte* place = on_gpu.memory().address(buffer);
  int64_t done = filled.repeats ? std::min(bytes, kPeriod) : bytes;
  driver().copy(place, filled.data.get(), done, on_gpu.stream());
  for (; done < bytes; done *= 2) driver().copy(place + done, place, std::min(done, bytes - done), on_gpu.stream());
  on_gpu.launcher().finish();  // The CPU may write to its copy next.
}

const Shape& rows_shape(const Step& step) {
  if (const auto* call = std::get_if<RoutineCall>(&step.work)) return call->operands[0].shape;
  if (const auto* resize = std::get_if<Resize>(&step.work)) return resize->images.shape;
  return programs(step).front()->domain;
}

}  // namespace tachy::cuda
