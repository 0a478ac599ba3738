#include "plan/stage.h"

#include <algorithm>
#include <ranges>

#include "core/error.h"
#include "plan/passes.h"

namespace tachy {
namespace {

// Marks the buffers that an entry point touches.
void mark_buffers(const EntryPoint& entry, std::vector<bool>& used) {
  for (const auto* ports : {&entry.inputs, &entry.outputs}) {
    for (const auto& [name, view] : *ports) used[view.buffer] = true;
  }
  for (const Step& step : entry.steps) {
    for (const View* view : reads(step)) used[view->buffer] = true;
    for (const View* view : writes(step)) used[view->buffer] = true;
  }
}

}  // namespace

Plan stage_of(const Plan& whole, size_t first, size_t end) {
  Plan stage{.buffers = whole.buffers};
  std::vector<bool> used(whole.buffers.size());
  std::vector<bool> used_elsewhere(whole.buffers.size());
  for (size_t i = 0; i < whole.entries.size(); ++i) {
    const bool belongs = first <= i && i < end;
    mark_buffers(whole.entries[i], belongs ? used : used_elsewhere);
    stage.entries.push_back(belongs ? whole.entries[i] : EntryPoint{whole.entries[i].name});
  }
  for (const Step& step : std::views::reverse(whole.setup)) {
    const std::vector<const View*> results = writes(step);
    if (std::ranges::none_of(results, [&](const View* view) { return used[view->buffer]; })) continue;
    for (const View* view : results) used[view->buffer] = true;
    for (const View* view : reads(step)) used[view->buffer] = true;
    stage.setup.push_back(step);
  }
  std::ranges::reverse(stage.setup);

  for (size_t i = 0; i < used.size(); ++i) {
    Buffer& buffer = stage.buffers[i];
    if (buffer.region == Region::state && used[i] && used_elsewhere[i]) {
      throw Error("the stage that starts at '{}' shares state with another", whole.entries[first].name);
    }
    if (!used[i]) buffer = {.region = Region::setup};
    if (buffer.region == Region::constant) buffer.region = Region::setup;  // `place` keeps what entry points read.
  }
  place(stage, /*share=*/true);
  return stage;
}

Footprint footprint(const Plan& whole, std::span<const size_t> starts) {
  if (starts.empty()) return {whole.resident_bytes(), whole.resident_bytes() + whole.bytes(Region::setup)};
  Footprint most;
  for (size_t i = 0; i <= starts.size(); ++i) {
    const size_t end = i < starts.size() ? starts[i] : whole.entries.size();
    const Footprint own = footprint(stage_of(whole, i > 0 ? starts[i - 1] : 0, end));
    most = {std::max(most.resident, own.resident), std::max(most.loading, own.loading)};
  }
  return most;
}

}  // namespace tachy
