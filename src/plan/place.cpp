#include <algorithm>
#include <map>
#include <unordered_map>

#include "plan/passes.h"

namespace tachy {
namespace {

constexpr int64_t kAlignment = 256;

// Hands out the lowest gap that fits.
class Arena {
 public:
  Arena(Plan& plan, Region region) : high_water_(plan.region_bytes.at(static_cast<size_t>(region))) {}

  void take(Buffer& buffer) {
    const int64_t bytes = round_up(buffer.bytes, kAlignment);
    buffer.offset = 0;
    for (const auto& [begin, end] : taken_) {
      if (begin - buffer.offset >= bytes) break;
      buffer.offset = end;
    }
    taken_[buffer.offset] = buffer.offset + bytes;
    high_water_ = std::max(high_water_, buffer.offset + bytes);
  }

  void give_back(const Buffer& buffer) { taken_.erase(buffer.offset); }

 private:
  std::map<int64_t, int64_t> taken_;
  int64_t& high_water_;
};

// A buffer of `region` lives from the first step that touches it to the last.
void place_by_lifetime(Plan& plan, const std::vector<Step>& steps, Region region, bool share) {
  std::vector<std::vector<int>> first_used(steps.size());
  std::unordered_map<int, size_t> last_use;
  for (size_t step = 0; step < steps.size(); ++step) {
    for (const auto& views : {reads(steps[step]), writes(steps[step])}) {
      for (const View* view : views) {
        if (plan.buffers[view->buffer].region != region) continue;
        const auto [use, is_first] = last_use.insert_or_assign(view->buffer, step);
        if (is_first) first_used[step].push_back(view->buffer);
      }
    }
  }
  std::multimap<size_t, int> live;
  Arena arena(plan, region);
  for (size_t step = 0; step < steps.size(); ++step) {
    for (const int buffer : first_used[step]) {
      arena.take(plan.buffers[buffer]);
      live.emplace(last_use[buffer], buffer);
    }
    for (; share && !live.empty() && live.begin()->first == step; live.erase(live.begin())) {
      arena.give_back(plan.buffers[live.begin()->second]);
    }
  }
}

// Small buffers first: a request then fills one short run at the start of the region.
void place_ports(Plan& plan, const std::map<std::string, View>& ports, Region region) {
  std::vector<int> buffers;
  for (const auto& [name, view] : ports) {
    if (std::ranges::find(buffers, view.buffer) == buffers.end()) buffers.push_back(view.buffer);
  }
  std::ranges::stable_sort(buffers, {}, [&](int buffer) { return plan.buffers[buffer].bytes; });
  Arena arena(plan, region);
  for (const int buffer : buffers) arena.take(plan.buffers[buffer]);
}

void append(Plan& plan, Buffer& buffer) {
  int64_t& size = plan.region_bytes.at(static_cast<size_t>(buffer.region));
  buffer.offset = size;
  size += round_up(buffer.bytes, kAlignment);
}

}  // namespace

void place(Plan& plan, bool share) {
  for (const EntryPoint& entry : plan.entries) {
    place_ports(plan, entry.inputs, Region::input);
    place_ports(plan, entry.outputs, Region::output);
    place_by_lifetime(plan, entry.steps, Region::scratch, share);
    // Constants lie in the order of their first use.
    for (const Step& step : entry.steps) {
      for (const View* view : reads(step)) {
        Buffer& buffer = plan.buffers[view->buffer];
        if (buffer.region != Region::setup) continue;
        buffer.region = Region::constant;
        append(plan, buffer);
      }
    }
  }
  place_by_lifetime(plan, plan.setup, Region::setup, share);
  for (Buffer& buffer : plan.buffers) {
    if (buffer.region == Region::state) append(plan, buffer);
  }
}

}  // namespace tachy
