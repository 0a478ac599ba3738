// Runs programs by themselves, or as the epilogue of a vendor's kernel.
//
// Method: A row is cut into pieces of kPiece columns (whole spans, if there are reductions), and a Fragment takes one.
// Vendor: With kResults > 0, pointer 0 holds its results: Result [rows, kResultStride].
// Bound:  The latency of one load, so all loads start first. With kStreams, memory: each load then waits until it is
//         needed, which leaves registers for more blocks, and finds in L2 what was asked for kLead rows earlier.
// Order:  If kLead is negative, from the last row to the first.
#pragma once

#include "fragment.cuh"

namespace tachy::device {

template <class C, class P>
TACHY_DEVICE void rows(const Args& args) {
  using F = Fragment<C::kRun, C::kRuns, C::kLanes,
                     P::template kRagged<C::kPiece> || C::kRun * C::kRuns * C::kLanes != C::kPiece>;
  constexpr int kPieces = P::template kTiles<C::kPiece>;
  let_next_start(args);
  // With several parts, the host gives every warp a piece of its own, so that it visits only one.
  const u32 first = (C::kLead < 0 ? gridDim.x - 1 - blockIdx.x : blockIdx.x) * (C::kThreads / C::kLanes);
  const u32 unit = first + threadIdx.x / C::kLanes;
  const int row = unit / kPieces;
  const int rows = count(args.rows[0]);
  if (first / kPieces >= rows) return wait_for_previous(args);

  P::template visit<C::kPiece>(unit % kPieces, [&]<class Part>(Part, int begin) {
    const F fragment{min(row, rows - 1), row < rows, begin, min(begin + C::kPiece, Part::kWidth)};
    typename Part::template Program<F> program;
    if (!C::kStreams) program.load_constants(args, fragment);
    wait_for_previous(args);
    if (!C::kStreams) program.load_values(args, fragment);
    if constexpr (C::kLead != 0) {
      const int later = C::kLead > 0 ? min(row + C::kLead, rows - 1) : max(fragment.row + C::kLead, 0);
      program.prefetch_values(args, {later, false, begin, fragment.end});
    }
    float results[2][F::kSize];
    if constexpr (C::kResults > 0) {
      const auto* products = pointer<const typename C::Result>(args, 0) + i64{fragment.row} * C::kResultStride;
      fragment.template load<C::kResultAlign, 1, 1, 0>(results[0], products + Part::kFirstRow);
      if (C::kResults > 1) fragment.template load<C::kResultAlign, 1, 1, 0>(results[1], products + Part::kSecondRow);
    }
    program.template apply<C::kStreams>(args, fragment, results[0], results[1]);
  });
}

}  // namespace tachy::device
