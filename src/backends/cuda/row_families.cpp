// Kernels without tensor cores: programs by themselves, the tail of a vendor's matmul, and resizing.
#include <algorithm>
#include <bit>
#include <numeric>

#include "backends/cuda/family.h"
#include "backends/cuda/matmul_shape.h"

namespace tachy::cuda {
namespace {

constexpr int kRun = 4;
constexpr int kWarp = 32;
constexpr int kThreads = 128;

// The columns that one fragment takes.
int64_t piece_of(const Program& program) {
  return std::min(program.span > 0 ? program.span : 256, program.domain.back());
}

KernelWriter rows_writer(const Task& task, const Shape& domain, int64_t piece, int64_t pieces, int lanes) {
  Launch launch{.threads = lanes > kWarp ? lanes : kThreads, .rows = {task.rows(domain)}};
  launch.grid[0] = ceil_div(row_count(domain) * pieces, launch.threads / lanes);
  launch.pointers.resize(std::holds_alternative<Program>(task.step.work) ? 0 : 1);
  KernelWriter writer(task.plan, task.step, std::move(launch));
  writer.set({{"kPiece", piece}, {"kRun", kRun}, {"kRuns", ceil_div(piece, kRun * lanes)}, {"kLanes", lanes}});
  return writer;
}

// Tiling: the lanes that share a piece.
std::vector<Offer> offer_rows(const Task& task) {
  const auto* program = std::get_if<Program>(&task.step.work);
  if (!program) return {};
  const int64_t runs = ceil_div(piece_of(*program), kRun);
  std::vector<Offer> offers;
  for (const int each : {4, 2, 1, 3, 8}) {
    const auto wanted = static_cast<unsigned>(std::min<int64_t>(ceil_div(runs, runs <= kWarp ? 1 : each), 1024));
    const Tiling tiling{static_cast<int>(wanted <= kWarp ? std::bit_ceil(wanted) : round_up(wanted, kWarp))};
    if (std::ranges::find(offers, tiling, &Offer::tiling) == offers.end()) offers.push_back({tiling});
  }
  return offers;
}

Launch write_rows(const Task& task, const Tiling& tiling) {
  const auto& program = std::get<Program>(task.step.work);
  const int64_t piece = piece_of(program);
  KernelWriter writer = rows_writer(task, program.domain, piece, ceil_div(program.domain.back(), piece), tiling[0]);
  writer.set({{"kResults", 0}});
  writer.add_part(program, piece);
  return std::move(writer).finish("rows");
}

// Tiling: the columns of a piece.
std::vector<Offer> offer_vendor(const Task& task) {
  const auto* matmul = std::get_if<Matmul>(&task.step.work);
  if (!matmul || task.kernels != Kernels::vendor) return {};
  const MatmulShape shape(*matmul);
  if (!shape.suits_tensor_cores() || shape.block > 0 || matmul->w.shape[0] % 16 != 0) return {};
  for (const int piece : {256, 128, 64, 32}) {
    if (shape.suits_fragments_of(piece)) return {{{piece}}};
  }
  return {};
}

Launch write_vendor(const Task& task, const Tiling& tiling) {
  const MatmulShape shape(std::get<Matmul>(task.step.work));
  int64_t aligned = 8;
  for (const Matmul::Part& part : shape.matmul.parts) {
    aligned = std::gcd(aligned, part.epilogue.domain.back());
    for (const int64_t row : part.first_rows) aligned = std::gcd(aligned, row);
  }
  KernelWriter writer = rows_writer(task, shape.domain(), tiling[0], shape.column_tiles(tiling[0]), kWarp);
  writer.set({{"kResults", shape.results}, {"kResultAlign", aligned}});
  writer.set_strides({{"kResultStride", shape.matmul.w.shape[0]}});
  writer.set_type("Result", DType::bf16);
  writer.add_parts(shape.matmul);
  Launch launch = std::move(writer).finish("rows");
  launch.vendor = &shape.matmul;
  launch.own_bytes = shape.rows * shape.matmul.w.shape[0] * size_of(DType::bf16);
  return launch;
}

std::vector<Offer> offer_resize(const Task& task) {
  return std::vector<Offer>(std::holds_alternative<Resize>(task.step.work) ? 1 : 0);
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
  const int64_t piece = piece_of(epilogue);
  KernelWriter writer = rows_writer(task, epilogue.domain, piece, ceil_div(width, piece), kWarp);
  writer.set({{"kResults", 1}, {"kResultAlign", std::gcd(std::gcd(width, piece), 8)}});
  writer.set_strides({{"kResultStride", width}});
  writer.set_type("Result", DType::bf16);
  writer.add_part(epilogue, piece);
  return std::move(writer).finish("rows");
}

const Family kRows{"rows", offer_rows, write_rows};
const Family kMatmulVendor{"cublaslt", offer_vendor, write_vendor};
const Family kResize{"resize", offer_resize, write_resize};

}  // namespace tachy::cuda
