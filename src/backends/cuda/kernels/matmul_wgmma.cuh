// x w^T for many rows of bf16, FP8, INT8 or packed weights, on Hopper.
//
// Maps:     x, and w unless it is packed. Pointer 2: x's scales if kBlock, or w's if kWeightBlock.
// Requires: kBlock % 128 == 0. Blocks share no packed weights. A convolution has one split.
//           kSkew < kStages, and a tile with a skew has more steps than the ring.
// Taps:     A convolution loads x from other rows for each. TMA fills in the zeros past x's ends, and past its last
//           column, where w has the next tap's.
// Bound:    The tensor cores with large tiles, L2 with small ones.
// Roles:    kGroups warpgroups multiply 64 rows each; one more thread fills a ring of kStages by TMA. Packed weights
//           are instead expanded into the ring by those warpgroups, kLead steps ahead, while their products run.
// Layout:   hopper.cuh's, with x's rows as the accumulators' rows.
// Clusters: kShareW blocks with the same columns load a part of w each, for all; kShareX with the same rows, of x.
//           kSplits such sets split K, and each finishes some of the tile's rows.
// Epilogue: Its fragments have kPiece columns. A block takes tile after tile and finishes each from its registers,
//           while the ring fills for the next; w's rows are loaded in an order that leaves a thread runs of kRun
//           columns. If kStaged it takes one tile, and passes the accumulators through the idle ring.
// Skew:     Warpgroups take a tile's last kSkew steps in turn, so that one's epilogue overlaps another's products.
// Scales:   Accumulators are in units of the current block's scale, which needs no second set of registers.
//           INT8's cannot be, and have one.
// L2:       If kStreamsWeights, all blocks that need a weight load it at about the same time. It then leaves L2 first,
//           so that the activations stay.
// Ordering: The first stages' weights load before the previous kernel ends.
#pragma once

#include "fragment.cuh"
#include "hopper.cuh"
#include "packed.cuh"
#include "row_tile.cuh"

namespace tachy::device {

template <class C, class P>
class MatmulWgmma {
  static constexpr int kRows = 64 * C::kGroups;
  static constexpr int kWeightRows = C::kOutputs * C::kResults;
  static constexpr int kStageBytes = (kRows + kWeightRows) * kRowBytes;
  static constexpr int kTapBytes = C::kK * sizeof(typename C::X);
  static constexpr int kTapSteps = ceil_div(kTapBytes, kRowBytes);
  static constexpr int kSteps = ceil_div(C::kTaps * kTapSteps, C::kSplits);
  static constexpr int kSharers = C::kShareW * C::kShareX;
  static constexpr int kCluster = kSharers * C::kSplits;
  static constexpr int kColumnTiles = P::template kTiles<C::kOutputs>;
  static constexpr int kAcross = ceil_div(kColumnTiles, C::kShareX);
  static constexpr bool kRagged = P::template kRagged<C::kOutputs> || kColumnTiles % C::kShareX != 0;
  static constexpr int kPitch = ceil_div(kWeightRows, 16) * 16 + 8;  // Of a staged row; it spreads the banks.
  static constexpr int kPieces = C::kOutputs / C::kPiece;
  static constexpr bool kPacked = C::kWeightBlock > 0;
  static constexpr int kLead = C::kStages > 3 ? 2 : 1;
  static constexpr bool kIntegerBlocks = kSame<typename C::X, i8> && C::kBlock > 0;
  using Products = AccOf<typename C::X>[kWeightRows / 2];
  using Acc = Either<kIntegerBlocks, float[kWeightRows / 2], Products>;

 public:
  TACHY_DEVICE MatmulWgmma(const Args& args, u32 shared)
      : args_(args),
        ring_(shared),
        full_{shared + C::kStages * kStageBytes},
        empty_(full_[C::kStages]),
        rank_(kCluster > 1 ? cluster_rank() : 0),
        rows_(count(args.rows[0])),
        row_tiles_(ceil_div(rows_, kRows * C::kShareW)) {}

  TACHY_DEVICE void run() {
    if (threadIdx.x < C::kStages) {
      full_[threadIdx.x].init(kPacked ? 1 + 128 * C::kGroups : 1);
      empty_[threadIdx.x].init(4 * C::kGroups * kSharers);
    }
    if (threadIdx.x == 128 * C::kGroups) {
      prefetch_map(args_.maps[0]);
      if (!kPacked) prefetch_map(args_.maps[1]);
    }
    publish_barriers<(kCluster > 1)>();

    if (warp_index() >= 4 * C::kGroups) {
      give_up_registers<C::kRegisters, C::kGroups>();
      if (threadIdx.x == 128 * C::kGroups) produce();
      __syncwarp();
      for (int i = 0; C::kSplits > 1 && blockIdx.x / kCluster < tiles() && i < 2; ++i) {
        arrive_in_cluster();
        wait_for_cluster();
      }
    } else {
      take_registers<C::kRegisters>();
      if constexpr (kPacked) {
        load_packed();
        for (int step = 0; step < kLead; ++step) expand_packed();
      }
      wait_for_previous(args_);
      int turn = 0;
      for (int tile = blockIdx.x / kCluster; tile < tiles(); tile += gridDim.x / kCluster) {
        P::template visit<C::kOutputs>(column_tile(tile), [&]<class Part>(Part, int begin) {
          if constexpr (C::kStaged) {
            consume_only_tile<Part>(first_row(tile), begin);
          } else {
            consume<Part>(first_row(tile), begin, turn);
          }
        });
        turn += kSteps;
        if (C::kStaged) break;
      }
    }
  }

 private:
  // Clusters take a band of kBand tiles down the rows, column by column, so that the band's x stays in L2 and those
  // running together share weights. With a kBand of 0, all rows are one band.
  TACHY_DEVICE int tiles() const { return row_tiles_ * kAcross; }
  TACHY_DEVICE int2 place(int tile) const {
    const int top = C::kBand > 0 ? tile / max(C::kBand * kAcross, 1) * C::kBand : 0;
    const int height = C::kBand == 1 ? 1 : C::kBand > 0 ? min(C::kBand, row_tiles_ - top) : row_tiles_;
    return {(tile - top * kAcross) / height, top + (tile - top * kAcross) % height};
  }
  TACHY_DEVICE int first_row(int tile) const { return (place(tile).y * C::kShareW + rank_ % C::kShareW) * kRows; }
  TACHY_DEVICE int column_tile(int tile) const { return place(tile).x * C::kShareX + rank_ % kSharers / C::kShareW; }
  TACHY_DEVICE int weight_row(int tile, int result) const {
    return weight_shift<C>(args_, first_row(tile)) + P::template weight_row<C::kOutputs>(column_tile(tile), result);
  }
  TACHY_DEVICE int split() const { return rank_ / kSharers; }

  TACHY_DEVICE void produce() const {
    const int down = rank_ % C::kShareW;
    const int across = rank_ % kSharers / C::kShareW;
    const u16 same_columns = ((1 << C::kShareW) - 1) << (rank_ - down);
    const u16 same_rows = ((1 << kSharers) - 1) / ((1 << C::kShareW) - 1) << (rank_ - across * C::kShareW);

    int turn = 0;
    for (int tile = blockIdx.x / kCluster; tile < tiles(); tile += gridDim.x / kCluster) {
      const int x_row = first_row(tile);
      const int w_rows[2] = {weight_row(tile, 0), weight_row(tile, 1)};
      // A block loads its share of `rows` rows for every block in `blocks`.
      const auto load = [&](int stage, int step, int map, int at, int row, int sharers, int share, u16 blocks) {
        const u32 to = ring_ + stage * kStageBytes + (at + share) * kRowBytes;
        int byte = (split() * kSteps + step) * kRowBytes;
        if constexpr (C::kConvolves) {
          const int tap = step / kTapSteps;
          byte = step % kTapSteps * kRowBytes + (map == 1 ? tap * kTapBytes : 0);
          if (map == 0) row += C::tap(tap);
        }
        const Box from{args_.maps[map], row + share, byte};
        const Keep keep = map == 1 && C::kStreamsWeights ? Keep::briefly : Keep::normally;
        if (C::kRun > 2 && map == 1) {
          return sharers > 1 ? load_permuted_tile<C::kRun>(to, full_[stage], from, keep, blocks)
                             : load_permuted_tile<C::kRun>(to, full_[stage], from, keep);
        }
        sharers > 1 ? load_tile(to, full_[stage], from, keep, blocks) : load_tile(to, full_[stage], from, keep);
      };
      const auto load_w = [&](int stage, int step) {
        full_[stage].arrive_expecting(kPacked ? kRows * kRowBytes : kStageBytes);
        TACHY_UNROLL for (int i = 0; !kPacked && i < C::kResults; ++i) {
          load(stage, step, 1, kRows + i * C::kOutputs, w_rows[i], C::kShareW, down * (C::kOutputs / C::kShareW),
               same_columns);
        }
      };
      const auto load_x = [&](int stage, int step) {
        load(stage, step, 0, 0, x_row, C::kShareX, across * (kRows / C::kShareX), same_rows);
      };

      int step = 0;
      if (turn == 0) {
        turn = step = least(C::kStages, kSteps);
        for (int ahead = 0; ahead < step; ++ahead) load_w(ahead, ahead);
        wait_for_previous(args_);
        for (int ahead = 0; ahead < step; ++ahead) load_x(ahead, ahead);
      }
      for (; step < kSteps; ++step, ++turn) {
        const int stage = turn % C::kStages;
        empty_[stage].wait(args_, turn / C::kStages + 1);
        load_w(stage, step);
        load_x(stage, step);
      }
    }
    // The block must not end while others still signal its barriers.
    for (int last = max(turn - C::kStages, 0); kSharers > 1 && last < turn; ++last) {
      empty_[last % C::kStages].wait(args_, last / C::kStages);
    }
  }

  // Starts loading the packed weights of the turn `expanded_`, which may be the next tile's.
  TACHY_DEVICE void load_packed() {
    const int step = static_cast<u32>(expanded_) % kSteps;
    if (step == 0) {
      const int tile = blockIdx.x / kCluster + expanded_ / kSteps * (gridDim.x / kCluster);
      if (tile >= tiles()) {
        expanded_ = -1;
        return;
      }
      TACHY_UNROLL for (int i = 0; i < C::kResults; ++i) packed_rows_[i] = weight_row(tile, i);
    }
    packed_ = {args_, threadIdx.x, split() * kSteps + step, [&](int j) {
                 return min((j < C::kOutputs ? packed_rows_[0] : packed_rows_[C::kResults - 1]) + j % C::kOutputs,
                            C::kAllWeightRows - 1);
               }};
  }

  TACHY_DEVICE void expand_packed() {
    if (expanded_ < 0) return;
    const int stage = static_cast<u32>(expanded_) % C::kStages;
    empty_[stage].wait(args_, static_cast<u32>(expanded_) / C::kStages + 1);
    packed_.expand(threadIdx.x, [&](int j, int piece) {
      return __cvta_shared_to_generic(ring_ + stage * kStageBytes + (kRows + j) * kRowBytes + (piece ^ j % 8) * 16);
    });
    fence_shared();
    full_[stage].arrive();
    ++expanded_;
    load_packed();
  }

  TACHY_DEVICE void release(int turn) const {
    const Barrier empty = empty_[turn % C::kStages];
    if (threadIdx.x % 32 >= kSharers) return;
    kSharers > 1 ? empty.arrive_in_block(split() * kSharers + threadIdx.x % 32) : empty.arrive();
  }

  // `row` is the first of this thread's two.
  TACHY_DEVICE void multiply(Acc& acc, int row, int turn) {
    // The unit of the accumulators during a step; after the last step, 1.
    const auto unit = [&](int step, int i) {
      const int block = min((split() * kSteps + step) * kRowBytes, C::kK - 1) / max(C::kBlock, 1);
      const float* scales = pointer<const float>(args_, 2) + min(row + 8 * i, rows_ - 1) * C::kScaleStride;
      return C::kBlock > 0 && step < kSteps ? scales[block] : 1;
    };
    const auto starts_block = [&](u32 step) { return (split() * kSteps + step) * kRowBytes % max(C::kBlock, 1) == 0; };
    float units[2][2] = {{unit(0, 0), unit(0, 1)}, {unit(1, 0), unit(1, 1)}};  // This step's and the next one's.

    Products integers;
    if constexpr (kIntegerBlocks) zero(acc);
    Products& products = either<kIntegerBlocks>(integers, acc);

#pragma unroll 1
    for (int step = 0; step < kSteps; ++step, ++turn) {
      const u32 stage = ring_ + turn % C::kStages * kStageBytes;
      const int group = warp_index() / 4;
      const u64 x = describe_tile(stage + group * 64 * kRowBytes);
      const u64 w = describe_tile(stage + kRows * kRowBytes);
      if (C::kSkew > 0 && step == kSteps - C::kSkew && group > 0) sync_threads<256>(1 + group);
      full_[turn % C::kStages].wait(args_, turn / C::kStages);
      const bool goes_on = step > 0 && (!kIntegerBlocks || !starts_block(step));
      pin(products);
      begin_wgmmas();
      TACHY_UNROLL for (int k = 0; k < 4; ++k) wgmma(products, x + 2 * k, w + 2 * k, goes_on || k > 0);
      commit_wgmmas();
      if (C::kSkew > 0 && step == kSteps - 1 && group + 1 < C::kGroups) signal_threads<256>(2 + group);
      if constexpr (C::kBlock > 0) {
        float factors[2];
        TACHY_UNROLL for (int i = 0; i < 2; ++i) {
          factors[i] = kIntegerBlocks ? units[0][i] : __fdividef(units[0][i], units[1][i]);
          units[0][i] = units[1][i];
          units[1][i] = unit(step + 2, i);
        }
        wait_for_wgmmas<0>();
        pin(products);
        release(turn);
        if (!starts_block(step + 1) && step < kSteps - 1) continue;
        if constexpr (kIntegerBlocks) {
          TACHY_UNROLL for (int i = 0; i < kWeightRows / 2; ++i) acc[i] += widen(products[i]) * factors[i / 2 % 2];
        } else {
          TACHY_UNROLL for (int i = 0; i < kWeightRows / 2; ++i) acc[i] *= factors[i / 2 % 2];
        }
      } else {
        wait_for_wgmmas<1>();
        if (step > 0) release(turn - 1);
        if constexpr (kPacked) expand_packed();
      }
    }
    if constexpr (C::kBlock == 0) {
      wait_for_wgmmas<0>();
      pin(acc);
      release(turn - 1);
    }
  }

  template <class Part>
  TACHY_DEVICE void consume(int first_row, int begin, int turn) {
    using F = Fragment<C::kRun, C::kPiece / (4 * C::kRun), 4, kRagged>;
    const int row = first_row + threadIdx.x / 32 * 16 + threadIdx.x % 32 / 4;
    const auto fragment = [&](int i, int piece) {
      return F{min(row + 8 * i, rows_ - 1), row + 8 * i < rows_, begin + piece * C::kPiece, Part::kWidth};
    };
    typename Part::template Program<F> program;
    TACHY_UNROLL for (int piece = 0; piece < kPieces; ++piece) program.prefetch_constants(args_, fragment(0, piece));

    Acc acc;
    multiply(acc, row, turn);
    TACHY_UNROLL for (int pass = 0; pass < 2 * kPieces; ++pass) {
      const int i = pass / kPieces;
      const int piece = pass % kPieces;
      float results[2][F::kSize];
      TACHY_UNROLL for (int j = 0; j < C::kResults * F::kSize; ++j) {
        const int pair = (j / F::kSize * kPieces + piece) * F::kSize / 2 + j % F::kSize / 2;
        results[j / F::kSize][j % F::kSize] = widen(acc[4 * pair + 2 * i + j % 2]) * kShortfall<C>;
      }
      program.template apply<true>(args_, fragment(i, piece), results[0], results[1]);
    }
  }

  // Four sums of a row, added up over the splits.
  TACHY_DEVICE void load_totals(float* totals, int row, int column) const {
    TACHY_UNROLL for (int source = 0; source < C::kSplits; ++source) {
      const u32 address = ring_ + (row * kPitch + column) * sizeof(float);
      const auto four = C::kSplits > 1 && source != split()
                            ? receive(source * kSharers + rank_ % kSharers, address)
                            : *static_cast<const Pack<float, 4>*>(__cvta_shared_to_generic(address));
      TACHY_UNROLL for (int i = 0; i < 4; ++i) totals[i] = source == 0 ? four.at[i] : totals[i] + four.at[i];
    }
  }

  template <class Part>
  TACHY_DEVICE void consume_only_tile(int first_row, int begin) {
    // A warp's 16 rows are dealt out to the splits in fours, and a pass takes one piece of such a four.
    using F = Fragment<4, ceil_div(C::kPiece, 32), 8, kRagged || C::kPiece % 32 != 0>;
    constexpr int kPasses = ceil_div(4, C::kSplits) * kPieces;
    const auto four_of = [&](int pass) { return pass / kPieces * C::kSplits + split(); };
    const auto row_of = [&](int pass) { return threadIdx.x / 32 * 16 + four_of(pass) * 4 + threadIdx.x % 32 / 8; };
    const auto fragment = [&](int pass) {
      const int row = first_row + row_of(pass);
      const int first = begin + pass % kPieces * C::kPiece;
      return F{min(row, rows_ - 1), row < rows_, first, min(first + C::kPiece, Part::kWidth)};
    };
    // The operands load as early as the registers allow: before the products, after them, or as they are needed.
    typename Part::template Program<F> programs[kPasses];
    const auto load_operands = [&] {
      TACHY_UNROLL for (int pass = 0; pass < kPasses; ++pass) {
        programs[pass].load_constants(args_, fragment(pass), pass < kPieces ? nullptr : &programs[pass % kPieces]);
      }
      TACHY_UNROLL for (int pass = 0; pass < kPasses; ++pass) programs[pass].load_values(args_, fragment(pass));
    };
    if (C::kLoadsAt == 0) load_operands();
    if (C::kLoadsAt > 0) programs[0].prefetch_constants(args_, fragment(0));

    const int row = threadIdx.x / 32 * 16 + threadIdx.x % 32 / 4;
    Acc acc;
    multiply(acc, first_row + row, 0);
    sync_threads<128 * C::kGroups>(1);
    auto* staged = static_cast<float*>(__cvta_shared_to_generic(ring_)) + row * kPitch + threadIdx.x % 4 * 2;
    TACHY_UNROLL for (int i = 0; i < kWeightRows / 2; i += 2) {
      *reinterpret_cast<float2*>(staged + i / 2 % 2 * 8 * kPitch + i / 4 * 8) = {widen(acc[i]) * kShortfall<C>,
                                                                                 widen(acc[i + 1]) * kShortfall<C>};
    }
    C::kSplits > 1 ? arrive_in_cluster() : __syncwarp();
    if (C::kLoadsAt == 1) load_operands();
    if (C::kSplits > 1) wait_for_cluster();

    const auto exists = [&](int pass) { return 4 % C::kSplits == 0 || four_of(pass) < 4; };
    float results[kPasses][2][F::kSize];
    const auto load_results = [&](int pass) {
      TACHY_UNROLL for (int i = 0; i < C::kResults * F::kSize; i += 4) {
        // Past the piece lies another warp's row.
        const int column = min(fragment(0).column(i % F::kSize) - begin, C::kPiece - 4);
        load_totals(&results[pass][i / F::kSize][i % F::kSize], row_of(pass),
                    i / F::kSize * C::kOutputs + pass % kPieces * C::kPiece + column);
      }
    };
    // The block must not end while others still read its tile. They read first, as an arrival waits for writes too.
    if constexpr (C::kSplits > 1) {
      TACHY_UNROLL for (int pass = 0; pass < kPasses; ++pass) {
        if (exists(pass)) load_results(pass);
      }
      arrive_in_cluster();
    }
    TACHY_UNROLL for (int pass = 0; pass < kPasses; ++pass) {
      if (!exists(pass)) break;
      if (C::kSplits == 1) load_results(pass);
      programs[pass].template apply<C::kLoadsAt == 2>(args_, fragment(pass), results[pass][0], results[pass][1]);
    }
    if (C::kSplits > 1) wait_for_cluster();
  }

  const Args& args_;
  u32 ring_;
  Barrier full_;
  Barrier empty_;
  int rank_;
  int rows_;
  int row_tiles_;

  struct Nothing {};
  Either<kPacked, PackedTile<C, kWeightRows, kRowBytes / 2, 128 * C::kGroups>, Nothing> packed_;
  int packed_rows_[C::kResults];
  int expanded_ = 0;  // The turns so far; -1 after the last.
};

template <class C, class P>
TACHY_DEVICE void matmul_wgmma(const Args& args) {
  extern __shared__ __align__(1024) u8 shared[];
  let_next_start(args);
  MatmulWgmma<C, P>(args, shared_address(shared)).run();
}

}  // namespace tachy::device
