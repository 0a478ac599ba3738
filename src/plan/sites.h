// The places at which a plan's precision can be chosen one by one.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "graph/graph.h"
#include "plan/cost.h"
#include "quant/precision.h"

namespace tachy {

// How a simulation finds the ranges of its input's blocks. The last two take them from `Site::block_ranges`.
enum class InputRule : uint8_t { max, second, search, fixed, clipped };
inline constexpr auto kInputRuleNames =
    std::to_array<std::string_view>({"max", "second", "search", "static", "clipped"});

// Large matmuls that share an input, and so its rounding: in every entry point and at every denoising step.
struct Site {
  std::vector<std::string> weights;    // The names of their tensors.
  bool before_norm = false;            // Whether that input still lacks its norm's row factor; see `defer_norms`.
  std::optional<Precision> precision;  // Instead of the plan's.
  // The magnitude that the input's largest code stands for, in place of scales found at run time. It does not hold in
  // an entry point whose input is on the other side of the norm.
  std::optional<float> range;
  std::optional<Rule> rule;       // For the weights' scales, instead of their format's usual one.
  std::vector<float> smoothing;   // If any, a factor for each column of the input, by which the weights' is divided.
  std::vector<int64_t> outliers;  // Columns that are not quantised, but take a side path in bf16.
  InputRule input_rule = InputRule::max;
  std::vector<float> block_ranges;  // One for each block of columns. They hold where `range` would.

  bool operator==(const Site&) const = default;
  [[nodiscard]] bool can_saturate() const { return range || input_rule == InputRule::fixed; }
  // For the weights.
  [[nodiscard]] bool has_rules() const { return rule || !smoothing.empty() || !outliers.empty(); }
};

// A precision for the weights whose whole names match a glob.
struct Override {
  std::string pattern;
  Precision precision{};
};

// Whether the node is a request's matmul, and too large to be left in float32.
bool is_large_matmul(const Graph& graph, NodeId id);
// The name of such a matmul's tensor, if it has one.
std::optional<std::string> weight_of(const Graph& graph, NodeId id);
// Tensor cores take K in pieces of 16 bytes.
inline constexpr int64_t kMultipleOfK = 16;

// A matmul's place in a list of sites.
struct SiteUse {
  size_t site = 0;
  bool as_measured = false;  // Whether its input is on the site's side of the norm.
};

// These take a graph whose norms are deferred.
// Every site, in the order of the forward pass, with nothing chosen.
std::vector<Site> find_sites(const Graph& graph);
// Matched weights leave their sites, which keep their places even if emptied, for new ones at the end. The last match
// wins. Throws if a pattern matches nothing.
std::vector<Site> with_overrides(const Graph& graph, std::vector<Site> sites, const std::vector<Override>& overrides);
// An override for each weight that one of these matches, and that no site lists.
std::vector<Override> unless_listed(const Graph& graph, const std::vector<Override>& overrides,
                                    const std::vector<Site>& sites);
// For each node. Throws if a site names a weight that no large matmul has or that another site has, or the wrong
// columns.
std::vector<std::optional<SiteUse>> find_uses(const Graph& graph, const std::vector<Site>& sites);

// What a site could gain from FP8, by `floor_ms`, summed over the entry points; 0 if its K rules FP8 out.
std::vector<double> fp8_savings_ms(const Graph& graph, const std::vector<Site>& sites, const Peaks& peaks);

}  // namespace tachy
