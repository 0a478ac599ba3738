#include "backends/stand_in/emulator.h"

#include <fmt/core.h>
#include <unistd.h>

#include <array>

#include "backends/compare.h"
#include "backends/cpu/cpu.h"
#include "backends/cpu/interpreter.h"
#include "backends/cpu/vectors.h"
#include "backends/cuda/kernels/scale_tiles.cuh"
#include "backends/cuda/tuning/kernel_check.h"

namespace tachy::cuda {
namespace {

// The kernel after cuBLASLt, which finds the products at its first pointer.
void finish_products(const Plan& plan, const Step& step, const std::byte* products,
                     const std::vector<std::byte*>& places) {
  const auto& matmul = std::get<Matmul>(step.work);
  const cpu::Memory memory(plan, places, {});
  std::vector<float> row(matmul.w.shape[0]);
  for (const Matmul::Part& part : matmul.parts) {
    const cpu::TrueRows rows(part.epilogue.domain, step.length, memory);
    cpu::Interpreter epilogue(part.epilogue, memory, part.epilogue.domain.back());
    for (int64_t i = 0; i < rows.size(); ++i) {
      cpu::widen(DType::bf16, products + 2 * rows[i] * std::ssize(row), std::ssize(row), row.data());
      epilogue.run(rows[i], 0,
                   std::array<const float*, 2>{&row[part.first_rows.front()], &row[part.first_rows.back()]});
    }
  }
}

// As kernels/swizzle_scales.cuh, with its arithmetic of places.
void swizzle_scales(const std::string& source, const device::Args& args) {
  const auto constant = [&](const std::string& name) {
    return std::stoi(source.substr(source.find(name + " = ") + name.size() + 3));
  };
  const int words = constant("kWords");
  const int blocks = constant("kBlocks");
  const int stride = constant("kStride");
  for (int byte = 0; byte < 4 * words; ++byte) {
    const auto [row, first_block] = device::scale_word(byte / 4, blocks);
    const int block = first_block + byte % 4;
    const bool is_inside = row < args.rows[0].bound && block < blocks;
    static_cast<char*>(args.pointers[1])[byte] =
        is_inside ? static_cast<char*>(args.pointers[0])[row * stride + block] : '\0';
  }
}

}  // namespace

OnStandIn::OnStandIn() : cache_(std::filesystem::temp_directory_path() / fmt::format("tachy-stand-in-{}", getpid())) {
  setenv("TACHY_CACHE", cache_.c_str(), 1);
  for (const char* name : {"TACHY_CHECK_KERNELS", "TACHY_PLANT_FAULT", "STAND_IN_GPU"}) unsetenv(name);
  setenv("TACHY_TUNING_S", "3600", 1);  // So that no result depends on this machine's speed.
  stand_in::hooks() = {};
}

OnStandIn::~OnStandIn() { std::filesystem::remove_all(cache_); }

void OnStandIn::use_gpu(int capability, int multiprocessors) {
  setenv("STAND_IN_GPU", fmt::format("{} {}", capability, multiprocessors).c_str(), 1);
}

void Emulator::learn(const Plan& plan) {
  const Gpu gpu = cuda::gpu();
  const auto learn_step = [&](const Step& step) {
    const Task task{plan, step, gpu, Kernels::vendor};  // Which offers all kernels.
    for (const Candidate& candidate : candidates_and_fallbacks(task)) {
      Launch launch = candidate.write(task);
      known_.emplace(launch.source, Known{&plan, &step, launch});
    }
  };
  const auto learn_all = [&](const std::vector<Step>& steps) {
    for (const Step& step : steps) {
      learn_step(step);
      if (std::getenv("TACHY_PLANT_FAULT")) learn_step(faulty_steps_.emplace_back(with_fault(step)));
    }
  };
  learn_all(plan.setup);
  for (const EntryPoint& entry : plan.entries) learn_all(entry.steps);
  stand_in::hooks().kernel = [this](const std::string& source, const device::Args& args) { return run(source, args); };
}

// Steps that share a kernel differ only in their arguments.
bool Emulator::fits(const Launch& launch, const device::Args& args, Places& places) const {
  const auto agrees = [&](int buffer, const void* start) {
    auto* given = static_cast<std::byte*>(const_cast<void*>(start));
    const std::byte* before = std::exchange(places[buffer], given);
    return !before || before == given;
  };
  for (size_t i = 0; i < launch.pointers.size(); ++i) {
    const auto [buffer, byte] = launch.pointers[i];
    if (buffer >= 0 && !agrees(buffer, static_cast<std::byte*>(args.pointers[i]) - byte)) return false;
  }
  for (size_t i = 0; i < launch.rows.size(); ++i) {
    const auto& [length, bound] = launch.rows[i];
    const device::Rows& given = args.rows[i];
    if (given.bound != bound || length.has_value() != (given.counts != nullptr)) return false;
    if (length && (given.base != length->base || !agrees(length->counts, given.counts))) return false;
  }
  return std::ranges::all_of(launch.before, [&](const Launch& earlier) {
    return latest_.contains(earlier.source) && fits(earlier, latest_.at(earlier.source), places);
  });
}

void Emulator::compute(const Known& known, const device::Args& args, const Places& places) const {
  const Step& step = *known.step;
  const Fault own = fault(known.launch.name);
  if (own == Fault::no_effect) return;
  const auto* call = std::get_if<Launch::VendorMatmul>(&known.launch.vendor);
  if (call) return finish_products(*known.plan, step, static_cast<std::byte*>(args.pointers[0]), places);
  cpu::run_step(*known.plan, step, places);
  if (own == Fault::none) return;
  if (own == Fault::leaves_a_message) {
    const std::vector<Launch::Address>& pointers = known.launch.pointers;
    const auto mailbox = std::ranges::find(pointers, Launch::kMailbox, &Launch::Address::buffer);
    static_cast<int*>(args.pointers[mailbox - pointers.begin()])[1000] = 1;
    return;
  }
  const WrittenRows rows = written_rows(step, [&](int buffer) { return places[buffer]; }).front();
  const auto clear = [&](int64_t element, int64_t count) {
    std::fill_n(places[rows.view->buffer] + bytes_of(rows.view->dtype, element), bytes_of(rows.view->dtype, count),
                std::byte{});
  };
  if (own == Fault::no_last_row) return clear(rows.starts.back(), rows.view->shape.back());
  for (const int64_t start : rows.starts) clear(start + rows.view->shape.back() - 1, 1);
}

int64_t Emulator::run(const std::string& source, const device::Args& args) {
  latest_[source] = args;
  ++launches;
  if (source.find("tachy_swizzle_scales") != std::string::npos) swizzle_scales(source, args);
  for (auto [each, end] = known_.equal_range(source); each != end; ++each) {
    const Known& known = each->second;
    Places places(known.plan->buffers.size());
    if (!fits(known.launch, args, places)) continue;
    if (fault(known.launch.name) == Fault::crashes) return -1;
    if (fault(known.launch.name) == Fault::gives_up) return *args.timed_out = 1;
    if (stand_in::hooks().is_timing) {
      ++timed_launches;
    } else {
      compute(known, args, places);
    }
    return nanoseconds(known.launch.name);
  }
  return 0;  // A stamp, or the first of a step's two kernels.
}

}  // namespace tachy::cuda
