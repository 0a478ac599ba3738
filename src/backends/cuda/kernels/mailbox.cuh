// How blocks that share no cluster pass partial results: through global memory that is zero between kernels.
//
// No word of a message is zero, so its reader polls the message itself. That is one trip through L2, where data, a
// fence and a flag would be three. Each message has one reader, which puts the zeros back.
//
// Requires: Blocks that exchange messages are neighbours in the grid, and few enough for the GPU to hold them together.
#pragma once

#include "common.cuh"

namespace tachy::device {

template <int kWords>
struct Message {
  static_assert(kWords == 2 || kWords == 4);
  using Words = Pack<u32, kWords>;

  Words* slot;
  bool exists;  // If not, posting it does nothing, and it reads as zeros.

  // The words are floats or pairs of bf16. They travel inverted; the one NaN that would be zero becomes another.
  TACHY_DEVICE void post(Words words) const {
    TACHY_UNROLL for (u32& word : words.at) word = max(~word, 1U);
    write(words);
  }

  // Waits for `message(0)` to `message(kCount - 1)`.
  template <int kCount, class MessageAt>
  static TACHY_DEVICE void collect(const Args& args, Words (&contents)[kCount], MessageAt message) {
    TACHY_UNROLL for (int i = 0; i < kCount * kWords; ++i) contents[i / kWords].at[i % kWords] = ~0U;
    wait_until(args, [&] {
      TACHY_UNROLL for (int i = 0; i < kCount; ++i) message(i).read(contents[i]);
      u32 smallest[kWords];
      TACHY_UNROLL for (int i = 0; i < kCount * kWords; ++i) {
        const u32 word = contents[i / kWords].at[i % kWords];
        smallest[i % kWords] = i < kWords ? word : min(smallest[i % kWords], word);
      }
      return min(min(smallest[0], smallest[1]), min(smallest[kWords - 2], smallest[kWords - 1])) != 0;
    });
    TACHY_UNROLL for (int i = 0; i < kCount; ++i) {
      message(i).write({});
      TACHY_UNROLL for (u32& word : contents[i].at) word = ~word;
    }
  }

  // These two are predicated, since a branch for each message would put their latencies one after another.
  TACHY_DEVICE void write(const Words& words) const {
    if constexpr (kWords == 4) {
      asm volatile("{ .reg .pred p; setp.ne.u32 p, %0, 0; @p st.relaxed.gpu.global.v4.u32 [%1], {%2, %3, %4, %5}; }"
                   :
                   : "r"(u32{exists}), "l"(slot), "r"(words.at[0]), "r"(words.at[1]), "r"(words.at[2]),
                     "r"(words.at[3]));
    } else {
      asm volatile("{ .reg .pred p; setp.ne.u32 p, %0, 0; @p st.relaxed.gpu.global.v2.u32 [%1], {%2, %3}; }"
                   :
                   : "r"(u32{exists}), "l"(slot), "r"(words.at[0]), "r"(words.at[1]));
    }
  }

  TACHY_DEVICE void read(Words& words) const {
    if constexpr (kWords == 4) {
      asm volatile("{ .reg .pred p; setp.ne.u32 p, %4, 0; @p ld.relaxed.gpu.global.v4.u32 {%0, %1, %2, %3}, [%5]; }"
                   : "+r"(words.at[0]), "+r"(words.at[1]), "+r"(words.at[2]), "+r"(words.at[3])
                   : "r"(u32{exists}), "l"(slot));
    } else {
      asm volatile("{ .reg .pred p; setp.ne.u32 p, %2, 0; @p ld.relaxed.gpu.global.v2.u32 {%0, %1}, [%3]; }"
                   : "+r"(words.at[0]), "+r"(words.at[1])
                   : "r"(u32{exists}), "l"(slot));
    }
  }
};

}  // namespace tachy::device
