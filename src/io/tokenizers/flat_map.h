// A hash map without a node for each entry. With a vocabulary's hundreds of thousands, nodes take most of a load.
#pragma once

#include <cstdint>
#include <functional>
#include <utility>
#include <vector>

namespace tachy::io {

// Entries stay in the order in which they were added. `View` is what a key is sought by, such as a string_view.
template <class Key, class Value, class View = Key>
class FlatMap {
 public:
  // Null if it is absent.
  [[nodiscard]] const Value* find(View key) const {
    const uint32_t entry = slots_[slot_of(key)];
    return entry == kEmpty ? nullptr : &entries_[entry].second;
  }

  void set(View key, Value value) {
    reserve(entries_.size() + 1);
    uint32_t& entry = slots_[slot_of(key)];
    if (entry != kEmpty) {
      entries_[entry].second = std::move(value);
    } else {
      entry = static_cast<uint32_t>(entries_.size());
      entries_.emplace_back(key, std::move(value));
    }
  }

  void reserve(size_t count) {
    if (2 * count <= slots_.size()) return;
    while (2 * count > size_t{1} << bits_) ++bits_;
    slots_.assign(size_t{1} << bits_, kEmpty);
    entries_.reserve(slots_.size() / 2);
    for (uint32_t entry = 0; entry < entries_.size(); ++entry) slots_[slot_of(entries_[entry].first)] = entry;
  }

  [[nodiscard]] size_t size() const { return entries_.size(); }
  [[nodiscard]] auto begin() const { return entries_.begin(); }
  [[nodiscard]] auto end() const { return entries_.end(); }

 private:
  static constexpr uint32_t kEmpty = UINT32_MAX;

  // The key's slot, or else the empty one that it would take.
  [[nodiscard]] size_t slot_of(View key) const {
    constexpr uint64_t kGoldenRatio = 0x9E3779B97F4A7C15;  // Spreads integers, whose hash is their own value.
    size_t slot = std::hash<View>()(key) * kGoldenRatio >> (64 - bits_);
    while (slots_[slot] != kEmpty && entries_[slots_[slot]].first != key) slot = (slot + 1) & (slots_.size() - 1);
    return slot;
  }

  std::vector<std::pair<Key, Value>> entries_;
  int bits_ = 1;
  std::vector<uint32_t> slots_{kEmpty, kEmpty};  // 2^bits_ places in `entries_`, at most half of them in use.
};

}  // namespace tachy::io
