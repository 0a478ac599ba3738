// x w^T for any number of rows of bf16, FP8, INT8 or packed weights, on any GPU from sm_80 on.
//
// Pointers: Those of matmul_stage.cuh, and the mailbox at kMailboxAt.
// Requires: Rows of whole, aligned 16-byte pieces; kBlock % 32 == 0. With splits, one round.
// Bound:    With many rows, the tensor cores. With few, memory or latency: a block's weights are then in shared
//           memory before the previous kernel ends.
// Roles:    All warps fill a ring of kStages by cp.async, and multiply from it as warp_product.cuh says. kTeams sets of
//           warps divide each step of K, and kSplits neighbouring blocks divide the steps (split-K).
// Epilogue: The accumulators pass through the idle ring, in kRounds rounds. The tile's rows are dealt out to the
//           splits, which post each other their partial sums and add them up in a fixed order. If kEarly there are
//           registers to load the epilogue's operands before the products.
// Ordering: The first stages' weights load before the previous kernel ends, and L2 is asked for kPrefetched more.
#pragma once

#include "mailbox.cuh"
#include "tile_epilogue.cuh"
#include "warp_product.cuh"

namespace tachy::device {

template <class C, class P>
class MatmulMma {
  using Stage = MatmulStage<C, P>;
  using Product = WarpProduct<C, P>;
  static constexpr int kSteps = ceil_div(C::kTaps * Stage::kTapSteps, C::kSplits);
  static constexpr bool kRefills = kSteps > C::kStages;
  static constexpr int kAhead = kRefills ? C::kStages - 1 : kSteps;
  // A round takes so many groups of eight rows from each warp.
  static constexpr int kRoundNTiles = ceil_div(Product::kNTiles, C::kRounds);
  static constexpr int kRoundRows = C::kWarpsX * kRoundNTiles * 8;
  static constexpr int kOwnRows = ceil_div(kRoundRows, C::kSplits);
  static constexpr int kQuads = Stage::kWeightRows / 4;  // A message holds four floats.
  static constexpr int kOthers = C::kSplits - 1;

  template <class Part>
  using Epilogue = TileEpilogue<Part, kOwnRows, C::kOutputs, C::kThreads, P::template kRagged<C::kOutputs>>;

 public:
  // The padding spreads a warp's stores over all banks.
  using Staged = float[C::kTeams][kRoundRows][Stage::kWeightRows + 4];

  TACHY_DEVICE MatmulMma(const Args& args, u8* shared)
      : args_(args), ring_(shared_address(shared)), staged_(*reinterpret_cast<Staged*>(shared)) {}

  TACHY_DEVICE void run() {
    if (own_.first >= rows_) return wait_for_previous(args_);
    const Stage source(args_, own_.first, rows_, tile_.y);
    TACHY_UNROLL for (int step = 0; step < kAhead; ++step) source.load_w(stage(step), first_step() + step);
    if constexpr (C::kPrefetched > 0) source.template prefetch_w<C::kPrefetched>(first_step() + kAhead);

    Product product;
    if constexpr (C::kEarly) {
      visit([&]<class Part>(Part, int begin) {
        Epilogue<Part> epilogue = epilogue_of<Part>(begin, 0);
        epilogue.load_constants(args_);
        start_x(source);
        epilogue.load_values(args_);
        multiply(product, source);
        stage_acc(product, 0);
        finish(epilogue);
      });
    } else {
      visit([&]<class Part>(Part, int begin) { epilogue_of<Part>(begin, 0).prefetch_constants(args_); });
      start_x(source);
      multiply(product, source);
      visit([&]<class Part>(Part, int begin) {
        TACHY_UNROLL for (int round = 0; round < C::kRounds; ++round) {
          stage_acc(product, round);
          Epilogue<Part> epilogue = epilogue_of<Part>(begin, round);
          epilogue.load_constants(args_);
          epilogue.load_values(args_);
          finish(epilogue);
        }
      });
    }
  }

 private:
  // Blocks take a band of kBand tiles down the rows, column by column, so that those running together share x as well
  // as weights. With a kBand of 0, all rows are one band.
  static TACHY_DEVICE uint2 place() {
    if constexpr (C::kBand == 0) {
      return {blockIdx.x / C::kSplits, blockIdx.y};
    } else {
      const u32 row_tiles = gridDim.x / C::kSplits;
      const u32 top = tile_number() / (C::kBand * gridDim.y) * C::kBand;
      const u32 height = min(u32{C::kBand}, row_tiles - top);
      const u32 within = tile_number() - top * gridDim.y;
      return {top + within % height, within / height};
    }
  }
  static TACHY_DEVICE u32 tile_number() { return blockIdx.y * (gridDim.x / C::kSplits) + blockIdx.x / C::kSplits; }
  static TACHY_DEVICE int split() { return blockIdx.x % C::kSplits; }
  static TACHY_DEVICE int first_step() { return split() * kSteps; }
  TACHY_DEVICE u32 stage(u32 step) const { return ring_ + step % C::kStages * C::kStageBytes; }

  template <class Body>
  TACHY_DEVICE void visit(Body body) const {
    P::template visit<C::kOutputs>(tile_.y, body);
  }

  // The result's row that staged row i of a round stands for; `rows_` or more if there is none.
  TACHY_DEVICE int row_of(int i, int round = 0) const {
    const int in_warp = round * kRoundNTiles * 8 + i % (kRoundNTiles * 8);
    const bool exists = i < kRoundRows && in_warp < Product::kNTiles * 8;
    return exists ? own_.first + i / (kRoundNTiles * 8) * Product::kNTiles * 8 + in_warp : rows_;
  }

  template <class Part>
  TACHY_DEVICE Epilogue<Part> epilogue_of(int begin, int round) const {
    return {static_cast<int>(threadIdx.x), begin, rows_,
            [&](int i) { return row_of(i * C::kSplits + split(), round); }};
  }

  TACHY_DEVICE void start_x(const Stage& source) const {
    wait_for_previous(args_);
    TACHY_UNROLL for (int step = 0; step < kAhead; ++step) {
      source.load_x(stage(step), first_step() + step);
      commit_copies();
    }
  }

  TACHY_DEVICE void multiply(Product& product, const Stage& source) const {
#pragma unroll 1
    for (int step = 0; step < kSteps; ++step) {
      wait_for_copies<kAhead - 1>();
      __syncthreads();
      const int later = step + kAhead;
      product.add(source, stage(step), first_step() + step, [&](int half) {
        if (kRefills && half == 0) source.load_w(stage(later), first_step() + later, later < kSteps);
        if (kRefills && half == 1) source.load_x(stage(later), first_step() + later, later < kSteps);
        if (half == 1) commit_copies();
      });
    }
    wait_for_copies<0>();
  }

  TACHY_DEVICE void stage_acc(const Product& product, int round) const {
    __syncthreads();
    const int first_row = Product::row_group() * kRoundNTiles * 8 + threadIdx.x % 4 * 2;
    const int first_column = Product::first_weight_row() + threadIdx.x % 32 / 4;
    TACHY_UNROLL for (int n = 0; n < kRoundNTiles; ++n) {
      if (round * kRoundNTiles + n >= Product::kNTiles) break;
      TACHY_UNROLL for (int i = 0; i < Product::kMTiles * 4; ++i) {
        staged_[Product::team()][first_row + n * 8 + i % 2][first_column + i / 2 * 8] =
            product.sum(i / 4, round * kRoundNTiles + n, i % 4);
      }
    }
  }

  template <class Finisher>
  TACHY_DEVICE void finish(Finisher& epilogue) const {
    __syncthreads();
    if constexpr (C::kSplits > 1) {
      post_partials();
      collect_partials();
      __syncthreads();
    }
    epilogue.template apply<C::kResults>(args_, [&](int i, int j) {
      if constexpr (C::kSplits > 1) return staged_[0][min(i * C::kSplits + split(), kRoundRows - 1)][j];
      float total = staged_[0][i][j];
      TACHY_UNROLL for (int team = 1; team < C::kTeams; ++team) total += staged_[team][i][j];
      return total;
    });
  }

  // Four neighbouring sums of a staged row, added up over the teams.
  TACHY_DEVICE Pack<u32, 4> own_partials(int i, int quad) const {
    Pack<float, 4> total = reinterpret_cast<const Pack<float, 4>*>(staged_[0][i])[quad];
    TACHY_UNROLL for (int team = 1; team < C::kTeams; ++team) {
      const Pack<float, 4> more = reinterpret_cast<const Pack<float, 4>*>(staged_[team][i])[quad];
      TACHY_UNROLL for (int j = 0; j < 4; ++j) total.at[j] += more.at[j];
    }
    return reinterpret_cast<Pack<u32, 4>&>(total);
  }

  // The mailbox is [tiles][kRoundRows][the splits but the row's own][kQuads] messages. This is the first split's.
  TACHY_DEVICE Pack<u32, 4>* slots(int i, int quad) const {
    return pointer<Pack<u32, 4>>(args_, C::kMailboxAt) + (tile_number() * kRoundRows * kOthers * kQuads + quad) +
           i * kOthers * kQuads;
  }

  TACHY_DEVICE bool is_true_row(int i) const { return i < min(kRoundRows, rows_ - own_.first); }

  TACHY_DEVICE void post_partials() const {
    const int quad = threadIdx.x % kQuads;
#pragma unroll 8
    for (int first = 0; first < kRoundRows; first += C::kThreads / kQuads) {
      const u32 i = first + threadIdx.x / kQuads;
      const int owner = i % C::kSplits;
      const Message<4> message{slots(i, quad) + (split() - (split() > owner)) * kQuads,
                               is_true_row(i) && owner != split()};
      // Without a message it reads a row of another split, which no thread of this block writes any more.
      message.post(own_partials(message.exists ? i : (split() + 1) % C::kSplits, quad));
    }
  }

  // Leaves the totals of this split's rows in place of the first team's sums.
  TACHY_DEVICE void collect_partials() const {
    constexpr int kPasses = ceil_div(kOwnRows * kQuads, C::kThreads);
    const int quad = threadIdx.x % kQuads;
    const auto row = [&](int pass) {
      return (pass * (C::kThreads / kQuads) + threadIdx.x / kQuads) * C::kSplits + split();
    };
    if (!is_true_row(row(0))) return;
    Pack<u32, 4> theirs[kPasses * kOthers];
    Message<4>::collect(args_, theirs, [&](int i) {
      const int pass = i / kOthers;
      return Message<4>{slots(row(0), quad) + ((row(pass) - row(0)) * kOthers + i % kOthers) * kQuads,
                        pass == 0 || is_true_row(row(pass))};
    });
    TACHY_UNROLL for (int pass = 0; pass < kPasses; ++pass) {
      const int i = is_true_row(row(pass)) ? row(pass) : row(0);
      Pack<u32, 4> total = own_partials(i, quad);
      TACHY_UNROLL for (int j = 0; j < kOthers * 4; ++j) {
        u32& sum = total.at[j % 4];
        sum = __float_as_uint(__uint_as_float(sum) + __uint_as_float(theirs[pass * kOthers + j / 4].at[j % 4]));
      }
      if (is_true_row(row(pass))) reinterpret_cast<Pack<u32, 4>*>(staged_[0][i])[quad] = total;
    }
  }

  const Args& args_;
  u32 ring_;
  Staged& staged_;
  uint2 tile_ = place();
  RowTile<C> own_{args_, tile_.x};
  int rows_ = own_.end();
};

template <class C, class P>
TACHY_DEVICE void matmul_mma(const Args& args) {
  using Kernel = MatmulMma<C, P>;
  static_assert(sizeof(typename Kernel::Staged) <= C::kSharedBytes && C::kStages * C::kStageBytes <= C::kSharedBytes);
  static_assert(C::kRounds == 1 || (C::kSplits == 1 && !C::kEarly));
  extern __shared__ __align__(1024) u8 shared[];
  let_next_start(args);
  Kernel(args, shared).run();
}

}  // namespace tachy::device
