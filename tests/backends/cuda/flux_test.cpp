// FLUX at its published widths, with SYNTHETIC weights. These tests need NVRTC, but no GPU.
#include <gmock/gmock.h>

#include "models/flux/pipeline.h"

namespace tachy::cuda {
namespace {

// Some first offers spill a few registers in their epilogues; `tachy tune` passes over those.
void compile_for_hopper(flux::Family family, Precision precision) {
  nn::RandomWeights weights(1, 1);
  flux::Config config = flux::published(family);
  config.transformer.double_blocks = config.transformer.single_blocks = 1;
  config.decoder.widths.resize(2);  // The later stages differ only in their sizes.
  const Graph graph = flux::Pipeline{weights, config}.graph();
  precompile(compile(graph, {.precision = precision}), {"", 90, 132}, {}, no_progress);
}

TEST(CompilesFlux, Flux1InBf16) { EXPECT_NO_THROW(compile_for_hopper(flux::Family::flux1, Precision::bf16)); }

TEST(CompilesFlux, KleinInFp8) { EXPECT_NO_THROW(compile_for_hopper(flux::Family::klein, Precision::fp8)); }

}  // namespace
}  // namespace tachy::cuda
