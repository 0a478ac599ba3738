// Window attention at published sizes. These tests need NVRTC, but no GPU.
#include "nn/transformer/local_attention.h"

#include <gmock/gmock.h>

#include "engine/engine.h"

namespace tachy::cuda {
namespace {

Plan window_plan(int64_t rows, int64_t heads, int64_t kv_heads, int64_t head_dim, int64_t reach) {
  Graph graph;
  graph.begin_entry("attend");
  const auto input = [&](const char* name, int64_t count) {
    return graph.input(name, DType::f32, {1, rows, count * head_dim});
  };
  const Value queries = input("queries", heads);
  const KeyValues own{input("keys", kv_heads), input("values", kv_heads)};
  graph.output("mixed", nn::local_attention(queries, own, head_dim, reach));
  return compile(graph, {.precision = Precision::bf16});
}

TEST(CompilesLocalAttention, OfAceStepWithoutSpills) {
  EXPECT_THAT(precompile(window_plan(1500, 32, 8, 128, 128), {"", 90, 132}, {}, no_progress), testing::IsEmpty());
}

TEST(CompilesLocalAttention, OfStableAudioWithoutSpills) {
  EXPECT_THAT(precompile(window_plan(7378, 24, 24, 64, 17), {"", 90, 132}, {}, no_progress), testing::IsEmpty());
}

}  // namespace
}  // namespace tachy::cuda
