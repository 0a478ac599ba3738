// The routines, each of which has one kernel of its name. Their pointers are the operands, then the result.
#include "backends/cuda/families/family.h"
#include "backends/cuda/families/kernel_writer.h"
#include "graph/routines.h"

namespace tachy::cuda {
namespace {

constexpr int kWarps = 4;

Launch write(const Task& task, const Tiling& /*tiling*/) {
  const auto& call = std::get<RoutineCall>(task.step.work);
  const View& x = call.operands[0];
  const int64_t columns = x.shape.back();
  const bool by_head = call.routine == Routine::hadamard || call.routine == Routine::encode;
  const int64_t width = by_head ? call.sizes.head_dim : columns;

  // A warp takes a head or a row; the other two routines are the work of one large block.
  Launch launch{.threads = 1024, .rows = {task.rows_of(x.shape)}};
  if (by_head || call.routine == Routine::top_k) {
    launch.grid[0] = ceil_div(element_count(x.shape) / width, kWarps);
    launch.threads = 32 * kWarps;
  }
  if (call.routine == Routine::group) launch.shared_bytes = 34 * call.sizes.groups * size_of(DType::i32);
  for (const View& operand : call.operands) launch.pointers.push_back(address_of(operand));
  launch.pointers.push_back(address_of(call.result));

  KernelWriter writer(task.plan, task.step, std::move(launch));
  writer.set({{"kColumns", columns}, {"kWidth", width}, {"kResultColumns", call.result.shape.back()}});
  writer.set_strides({{"kStride", x.shape.size() > 1 ? x.strides.end()[-2] : 0}});
  if (call.routine == Routine::encode) writer.set({{"kBits", code_bits(call.operands[1].shape[0])}});
  if (call.routine == Routine::sample) writer.set_float("kRange", kSampledRange);
  if (call.routine == Routine::group) {
    const GroupLayout layout{element_count(x.shape), call.sizes.groups, call.sizes.tile};
    writer.set({{"kCount", layout.count},
                {"kTile", layout.tile},
                {"kSlots", layout.slots},
                {"kSources", layout.sources},
                {"kGroups", layout.groups}});
  }
  return std::move(writer).finish(kRoutineNames.at(static_cast<size_t>(call.routine)));
}

}  // namespace

const Family kRoutine = make_family<RoutineCall, only_tiling, write>("routine");

}  // namespace tachy::cuda
