// Kernels without tensor cores: programs by themselves, the tail of a vendor's matmul, and resizing.
#include <algorithm>
#include <bit>
#include <numeric>

#include "backends/cuda/families/matmul_task.h"
#include "backends/cuda/kernels/scale_tiles.cuh"
#include "backends/cuda/libraries/cublaslt.h"

namespace tachy::cuda {
namespace {

constexpr int kWarp = 32;
constexpr int kThreads = 128;
constexpr int kUsualRun = 4;
constexpr int64_t kFewElements = 1 << 15;

// Whether it is so large that it is bound by memory.
bool streams(const Program& program) { return element_count(program.domain) >= int64_t{1} << 22; }

// How the threads share a row.
struct Pieces {
  int64_t columns;
  int lanes = kWarp;
  int run = kUsualRun;
  bool streams = false;
  int64_t lead = 0;
};

int64_t piece_of(const Program& program, bool is_streamed = false) {
  const bool is_free = program.span == 0 || is_short_span(program.span);
  return std::min(is_free ? (is_streamed ? 1024 : 256) : program.span, program.domain.back());
}

KernelWriter rows_writer(const Task& task, const Shape& domain, const Pieces& pieces, int64_t count) {
  Launch launch{.threads = pieces.lanes > kWarp ? pieces.lanes : kThreads, .rows = {task.rows_of(domain)}};
  launch.grid[0] = ceil_div(row_count(domain) * count, launch.threads / pieces.lanes);
  launch.pointers.resize(std::holds_alternative<Program>(task.step.work) ? 0 : 1);
  KernelWriter writer(task.plan, task.step, std::move(launch));
  writer.set({{"kPiece", pieces.columns},
              {"kRun", pieces.run},
              {"kRuns", ceil_div(pieces.columns, pieces.run * pieces.lanes)},
              {"kLanes", pieces.lanes},
              {"kStreams", pieces.streams},
              {"kLead", pieces.lead}});
  return writer;
}

bool stores_nibbles(const Program& program) {
  return std::ranges::any_of(program.stores,
                             [](const Program::Store& store) { return store.view.dtype == DType::e2m1; });
}

// Beside four bits a value, instructions are the limit. Each run works out its block's scale, so those runs are long.
// So are a rotation's, which takes a shuffle for each doubling beyond a run.
std::vector<int> runs_of(const Program& program) {
  if (!streams(program)) return rotates(program) ? std::vector{kUsualRun, 8, 16} : std::vector{kUsualRun};
  if (stores_nibbles(program)) return {program.span == 32 && program.domain.back() > 32 ? 32 : 16};
  return rotates(program) ? std::vector{16, 8} : std::vector{8};
}

// For the same reason a simple such program, of 32 values a thread, is better off with more warps than the compiler
// would leave room for. On older GPUs it would spill.
int resident_threads(const Program& program) {
  const auto reductions =
      std::ranges::count(program.code, Program::Instruction::Kind::reduce, &Program::Instruction::kind);
  return stores_nibbles(program) && count_operands(program).by_element <= 1 && reductions <= 3 ? 1024 : 0;
}

// How many rows ahead to prefetch: enough to hide memory's latency. Four times as many would leave L2 before their use.
// A negative lead runs the rows backwards: L2 still holds the last rows of the step before, and the next step needs the
// first. Programs that store nibbles cannot spare the few instructions which that order takes.
int64_t lead_of(const Program& program) {
  constexpr int64_t kLeadBytes = 2 << 20;
  const Operands operands = count_operands(program);
  if (operands.by_element > 4) return 0;  // So many leave no registers for more addresses.
  const int64_t row_bytes = std::max<int64_t>(operands.column_bytes, 2) * program.domain.back();
  return (stores_nibbles(program) ? kLeadBytes : -kLeadBytes) / row_bytes;
}

// Tiling: the lanes that share a piece; and the columns of a run, unless those are four.
Offers offer_rows(const Task& task) {
  const auto& program = std::get<Program>(task.step.work);
  // Kernels count rows and columns in an int, and elements in 64 bits.
  if (std::max(row_count(program.domain), program.domain.back()) > 1 << 30) return {};
  // A few rows are done soonest by many threads.
  const bool is_few = element_count(program.domain) <= kFewElements;
  Offers offers;
  for (const int run : runs_of(program)) {
    const int64_t runs = ceil_div(piece_of(program, streams(program)), run);
    for (const int each : run >= 16 ? std::vector{32 / run}
                          : is_few  ? std::vector{1, 2, 4, 3}
                                    : std::vector{4, 2, 1, 3, 8}) {
      const auto wanted = static_cast<unsigned>(std::min<int64_t>(ceil_div(runs, runs <= kWarp ? 1 : each), 1024));
      const Tiling tiling{static_cast<int>(wanted <= kWarp ? std::bit_ceil(wanted) : round_up(wanted, kWarp)),
                          run == kUsualRun ? 0 : run};
      if (std::ranges::find(offers, tiling, &Offer::tiling) == offers.end()) offers.push_back({tiling});
    }
  }
  return offers;
}

Launch write_rows(const Task& task, const Tiling& tiling) {
  const auto& program = std::get<Program>(task.step.work);
  const bool is_streamed = streams(program);
  const Pieces pieces{piece_of(program, is_streamed), tiling[0], tiling[1] > 0 ? tiling[1] : kUsualRun, is_streamed,
                      is_streamed ? lead_of(program) : 0};
  KernelWriter writer = rows_writer(task, program.domain, pieces, ceil_div(program.domain.back(), pieces.columns));
  writer.set({{"kResults", 0}});
  writer.add_part(program, pieces.columns);
  const bool is_capped = is_streamed && task.architecture().wgmma;
  const int resident = is_capped ? resident_threads(program) / std::max(pieces.lanes, kThreads) : 0;
  return std::move(writer).finish("rows", std::max(resident, 1));
}

// Tiling: the columns of a piece.
Offers offer_vendor(const MatmulTask& task) {
  if (task.matmul.routing || task.convolves) return {};
  const bool is_plain = task.suits_tensor_cores() && !task.is_packed && !task.is_integer && task.block == 0;
  // No kernel of tachy's own multiplies two block formats.
  const bool suits = task.matmul.x_scales && task.matmul.w_scales ? task.architecture().block_scaled
                                                                  : is_plain && task.kernels == Kernels::vendor;
  if (!suits || task.matmul.w.shape[0] % 16 != 0) return {};
  for (const int piece : {256, 128, 64, 32}) {
    if (task.suits_fragments_of(piece)) return {{{piece}}};
  }
  return {};
}

// Makes the launch start by laying x's scales out as cuBLASLt takes them, in its own memory.
void add_swizzle(const Task& task, const View& scales, Launch& launch) {
  const int words = device::scale_words(static_cast<int>(scales.shape[0]), static_cast<int>(scales.shape[1]));
  KernelWriter writer(task.plan, task.step,
                      {.grid = {ceil_div(words, kThreads), 1},
                       .threads = kThreads,
                       .pointers = {address_of(scales), {Launch::kOwn, launch.own_bytes}},
                       .rows = launch.rows});
  writer.set({{"kWords", words}, {"kBlocks", scales.shape[1]}});
  writer.set_strides({{"kStride", scales.strides[0]}});
  launch.before.push_back(std::move(writer).finish("swizzle_scales"));
  launch.own_bytes += words * size_of(DType::i32);
}

Launch write_vendor(const MatmulTask& task, const Tiling& tiling) {
  int64_t aligned = 8;
  for (const Matmul::Part& part : task.matmul.parts) {
    aligned = std::gcd(aligned, part.epilogue.domain.back());
    for (const int64_t row : part.first_rows) aligned = std::gcd(aligned, row);
  }
  KernelWriter writer = rows_writer(task, task.domain(), {tiling[0]}, task.column_tiles(tiling[0]));
  writer.set({{"kResults", task.results}, {"kResultAlign", aligned}});
  writer.set_strides({{"kResultStride", task.matmul.w.shape[0]}});
  writer.set_type("Result", DType::bf16);
  writer.add_parts(task.matmul);
  Launch launch = std::move(writer).finish("rows");
  launch.vendor = &task.matmul;
  launch.own_bytes = products_bytes(task.matmul);
  if (task.matmul.x_scales) add_swizzle(task, *task.matmul.x_scales, launch);
  return launch;
}

Launch write_resize(const Task& task, const Tiling& /*tiling*/) {
  const auto& [pixels, frames, images, border, centred] = std::get<Resize>(task.step.work);
  KernelWriter writer(task.plan, task.step,
                      {.grid = {ceil_div(images.shape[1] * images.shape[2], kThreads), images.shape[0]},
                       .threads = kThreads,
                       .pointers = {address_of(pixels), address_of(frames), address_of(images)}});
  writer.set({{"kHeight", images.shape[1]}, {"kWidth", images.shape[2]}, {"kSides", centred ? 2 : 1}});
  writer.set_float("kBorder", border);
  return std::move(writer).finish("resize");
}

}  // namespace

Launch write_vendor_epilogue(const Task& task, const Program& epilogue) {
  const int64_t width = epilogue.domain.back();
  const int64_t piece = epilogue.span > 0 ? epilogue.span : piece_of(epilogue);
  KernelWriter writer = rows_writer(task, epilogue.domain, {piece}, ceil_div(width, piece));
  writer.set({{"kResults", 1}, {"kResultAlign", std::gcd(std::gcd(width, piece), 8)}});
  writer.set_strides({{"kResultStride", width}});
  writer.set_type("Result", DType::bf16);
  writer.add_part(epilogue, piece);
  return std::move(writer).finish("rows");
}

const Family kRows = make_family<Program, offer_rows, write_rows>("rows");
const Family kMatmulVendor = make_family<Matmul, offer_vendor, write_vendor>("cublaslt");
const Family kResize = make_family<Resize, only_tiling, write_resize>("resize");

}  // namespace tachy::cuda
