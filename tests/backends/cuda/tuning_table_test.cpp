// A user's table from a release; see tests/fixtures/released. Needs no GPU.
#include "backends/cuda/tuning/tuning_table.h"

#include <set>
#include <sstream>

#include "backends/cuda/cache.h"
#include "plan/compile.h"
#include "support/files.h"
#include "support/pi05.h"

namespace tachy::cuda {
namespace {

TEST(TuningTable, OfVersion1ChoosesItsKernelsAndIsWrittenAlike) {
  const std::string text = read_cached(test::repository() / "tests/fixtures/released/tuning_table.txt");
  const test::TemporaryFolder cache;
  const std::string usual_cache = cache_folder();
  setenv("TACHY_CACHE", cache.path().c_str(), 1);
  const Gpu gpu{"", 90, 130};  // No table ships for it, so only the user's can choose.
  write_cached(cache.path() / "tuning/sm90x130.txt", text);
  const TuningTable table(gpu);
  setenv("TACHY_CACHE", usual_cache.c_str(), 1);
  EXPECT_EQ(read_cached(table.save()), text);

  pi05::Config config{.chunk = 10, .steps = 2};
  config.vision.depth = config.language.depth = config.expert.depth = 3;
  const Graph graph =
      test::pi05_graph(config, {.min_cameras = 2, .max_cameras = 2, .min_tokens = 48, .max_tokens = 48});
  const Plan plan = compile(graph, {.precision = Precision::bf16});
  std::set<std::string> chosen;
  for (const Step& step : plan.entries[0].steps) {
    const Task task{plan, step, gpu, Kernels::best};
    chosen.insert(signature(task) + " = " + table.choose(task).name());
  }
  std::istringstream lines(text.substr(text.find('\n') + 1));
  // Some tilings have gained numbers at their ends.
  for (std::string line; std::getline(lines, line);) {
    EXPECT_THAT(chosen, testing::Contains(testing::AnyOf(line, testing::StartsWith(line + " "))));
  }
}

TEST(TuningTable, NamesFindTheNearestTilingAndKeepTheirStart) {
  const Candidates all{{&kMatmulWgmma, {{2, 64, 1, 1, 1, 8}}},
                       {&kMatmulWgmma, {{2, 64, 1, 2, 1, 4}}},
                       {&kMatmulWgmma, {{2, 64, 1, 2, 1, 6}}}};
  const auto found = [&](std::string_view name) {
    const std::optional<Candidate> named = find_named(all, name);
    return named ? named->name() : "";
  };
  EXPECT_EQ(found("matmul_wgmma 2 64 1 2 1 6 late"), "matmul_wgmma 2 64 1 2 1 6 late");
  EXPECT_EQ(found("matmul_wgmma 2 64 1 2 1 60 spread"), "matmul_wgmma 2 64 1 2 1 4 spread");
  EXPECT_EQ(found("matmul_wgmma 2 64 1"), "matmul_wgmma 2 64 1 1 1 8");
  EXPECT_EQ(found("matmul_wgmma 2 64 2 1 1 8"), "");
  EXPECT_EQ(found("matmul_mma 2 64 1 1 1 8"), "");
}

}  // namespace
}  // namespace tachy::cuda
