// The one argument of every kernel; the host includes this file too. What is the same for every launch of a kernel
// (widths, strides, tile sizes) is compiled into it instead.
#pragma once

#ifndef TACHY_POINTERS
#define TACHY_POINTERS 256  // A kernel declares as many as it uses, and only those are copied.
#endif

namespace tachy::device {

struct alignas(64) TensorMap {
  unsigned long long opaque[16];
};

// Sequence b has `base + counts[b]` rows, and at most `bound`; without `counts`, exactly `bound`.
struct Rows {
  const int* counts;
  int base;
  int bound;
};

struct Args {
  TensorMap maps[2];
  Rows rows[3];               // Of the result; then, for attention, of each segment.
  unsigned long long* stamp;  // If set, receives the time at which the step could start.
  unsigned* timed_out;        // Set by a wait that gives up.
  unsigned patience_us;
  unsigned holds_next;  // Whether the next kernel may start only once the previous one has ended.
  void* pointers[TACHY_POINTERS];
};

}  // namespace tachy::device
