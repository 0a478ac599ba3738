#include "plan/plan.h"

#include <algorithm>
#include <numeric>

namespace tachy {

int64_t Plan::resident_bytes() const {
  return std::accumulate(region_bytes.begin(), region_bytes.end(), -bytes(Region::setup));
}

bool rotates(const Program& program) {
  return std::ranges::any_of(program.code, [](const Program::Instruction& each) {
    return each.kind == Program::Instruction::Kind::apply && each.fn == Fn::rotate;
  });
}

std::vector<const Program*> programs(const Step& step) {
  if (const auto* program = std::get_if<Program>(&step.work)) return {program};
  if (const auto* attention = std::get_if<Attention>(&step.work)) return {&attention->epilogue};
  std::vector<const Program*> epilogues;
  if (const auto* matmul = std::get_if<Matmul>(&step.work)) {
    for (const Matmul::Part& part : matmul->parts) epilogues.push_back(&part.epilogue);
  }
  return epilogues;
}

std::vector<const View*> reads(const Step& step) {
  std::vector<const View*> views;
  const auto add_all = [&](const std::vector<View>& more) {
    for (const View& view : more) views.push_back(&view);
  };
  if (const auto* matmul = std::get_if<Matmul>(&step.work)) {
    views = {&matmul->x, &matmul->w};
    if (matmul->x_scales) views.push_back(&*matmul->x_scales);
    if (matmul->w_scales) views.push_back(&*matmul->w_scales);
    if (matmul->routing) views.push_back(&matmul->routing->groups);
  } else if (const auto* attention = std::get_if<Attention>(&step.work)) {
    views = {&attention->queries};
    for (const Attention::Segment& segment : attention->segments) {
      views.insert(views.end(), {&segment.keys, &segment.values});
    }
    if (attention->causal) add_all(attention->causal->codebooks);
    if (attention->bias) views.push_back(&*attention->bias);
  } else if (const auto* call = std::get_if<RoutineCall>(&step.work)) {
    add_all(call->operands);
  } else if (const auto* resize = std::get_if<Resize>(&step.work)) {
    views = {&resize->pixels, &resize->frames};
  }
  for (const Program* program : programs(step)) {
    for (const Program::Load& load : program->loads) {
      views.push_back(&load.view);
      if (load.indices) views.push_back(&*load.indices);
    }
  }
  return views;
}

std::vector<const View*> writes(const Step& step) {
  if (const auto* resize = std::get_if<Resize>(&step.work)) return {&resize->images};
  if (const auto* call = std::get_if<RoutineCall>(&step.work)) return {&call->result};
  std::vector<const View*> views;
  for (const Program* program : programs(step)) {
    for (const Program::Store& store : program->stores) views.push_back(&store.view);
  }
  return views;
}

}  // namespace tachy
