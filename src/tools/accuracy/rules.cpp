#include "tools/accuracy/rules.h"

#include <algorithm>
#include <cmath>
#include <numeric>

#include "core/percentile.h"
#include "graph/quantize.h"

namespace tachy::accuracy {
namespace {

// What each must leave of the squared error. Smoothing costs a multiplication, and a side path two steps; a static
// range saves a reduction.
constexpr double kWorthARule = 0.99;
constexpr double kWorthSmoothing = 0.95;
constexpr double kWorthASidePath = 0.5;
constexpr double kWorthARange = 1.5;

// Times the largest magnitude that a column of blocks was seen to hold.
constexpr double kStaticMargin = 1.25;
constexpr double kCap = 0.75;

constexpr float kOutlier = 4;  // Times the median column's magnitude.

// Three digits keep the file short.
float shortened(double value) {
  const double unit = std::pow(10, std::floor(std::log10(value)) - 2);
  return static_cast<float>(std::round(value / unit) * unit);
}

// AWQ's: with a `strength` of 1 the input's columns become equally large, and with 0 the weights' do.
std::vector<float> smoothing_of(const Trial::Columns& columns, double strength) {
  // A column that was quiet in these observations need not stay so.
  const double quietest = std::max(percentile(columns.inputs, 50) / 8.0, kSmallestStaticRange);
  std::vector<double> factors(columns.inputs.size());
  for (size_t i = 0; i < factors.size(); ++i) {
    factors[i] = std::pow(std::max<double>(columns.weights[i], kSmallestStaticRange), 1 - strength) /
                 std::pow(std::max<double>(columns.inputs[i], quietest), strength);
  }
  const double median = percentile(factors, 50);
  std::vector<float> smoothing(factors.size());
  std::ranges::transform(factors, smoothing.begin(), [&](double factor) {
    return shortened(std::clamp(factor / median, 10 * kSmallestStaticRange, kLargestStaticRange / 10));
  });
  return smoothing;
}

// As many as one pass of the tensor cores takes.
std::vector<int64_t> outliers_of(const std::vector<float>& magnitudes) {
  const float bar = kOutlier * percentile(magnitudes, 50);
  std::vector<int64_t> columns(magnitudes.size());
  std::iota(columns.begin(), columns.end(), 0);
  std::erase_if(columns, [&](int64_t column) { return magnitudes[column] <= bar; });
  std::ranges::stable_sort(columns, std::greater(), [&](int64_t column) { return magnitudes[column]; });
  columns.resize(std::min<size_t>(columns.size(), kMultipleOfK));
  std::ranges::sort(columns);
  return columns;
}

// The largest magnitude in each block of what the site quantises, times `factor`.
std::vector<float> block_ranges_of(const Site& site, std::vector<float> columns, int64_t block, double factor) {
  for (size_t i = 0; i < site.smoothing.size(); ++i) columns[i] *= site.smoothing[i];
  for (const int64_t column : site.outliers) columns[column] = 0;
  std::vector<float> ranges(ceil_div(std::ssize(columns), block));
  for (size_t i = 0; i < columns.size(); ++i) ranges[i / block] = std::max(ranges[i / block], columns[i]);
  for (float& range : ranges) {
    range = shortened(std::clamp(range * factor, 10 * kSmallestStaticRange, kLargestStaticRange / 10));
  }
  return ranges;
}

}  // namespace

RuleSearch::RuleSearch(Trial& trial, std::vector<Site> sites, std::vector<size_t> open, std::vector<size_t> probes)
    : trial_(trial), sites_(std::move(sites)), open_(std::move(open)), probes_(std::move(probes)) {}

void RuleSearch::choose_rules() {
  const std::vector<Trial::Columns> columns = trial_.measure_columns(sites_, probes_);
  for (const double strength : {0.5, 0.9}) {
    attempt(kWorthSmoothing, [&](Site& site, size_t i) {
      if (!columns[i].inputs.empty()) site.smoothing = smoothing_of(columns[i], strength);
    });
  }
  attempt(kWorthASidePath, [&](Site& site, size_t i) {
    if (!columns[i].inputs.empty()) site.outliers = outliers_of(columns[i].inputs);
  });
  const FormatTraits& format = traits(format_of(trial_.precision()).value());
  const Rule unusual = format.codes == DType::e2m1 ? Rule::max : Rule::search;
  for (const Rule rule : {Rule::floor, Rule::second, unusual}) {
    if (rule != Rule::floor || format.scales == DType::e8m0)
      attempt(kWorthARule, [&](Site& site, size_t /*i*/) { site.rule = rule; });
  }
  if (!is_simulated(trial_.precision())) return;
  for (const InputRule rule : {InputRule::fixed, InputRule::clipped, InputRule::second, InputRule::search}) {
    attempt(kWorthARule, [&](Site& site, size_t i) {
      if (columns[i].inputs.empty()) return;
      site.input_rule = rule;
      site.block_ranges.clear();
      if (rule < InputRule::fixed) return;
      site.block_ranges =
          block_ranges_of(site, columns[i].inputs, format.block, rule == InputRule::fixed ? kStaticMargin : kCap);
    });
  }
}

void RuleSearch::choose_ranges(const std::vector<std::optional<float>>& ranges) {
  const auto fix = [&](Site& site, size_t i) { site.range = ranges[i]; };
  // One scale for all rows costs integers their precision, and a floating format next to nothing.
  if (trial_.precision() == Precision::int8) return attempt(kWorthARange, fix);
  for (const size_t i : open_) fix(sites_[i], i);
}

void RuleSearch::attempt(double ratio, const std::function<void(Site&, size_t)>& change) {
  std::vector<Site> changed = sites_;
  for (const size_t i : open_) change(changed[i], i);
  if (changed == sites_) return;
  if (errors_.empty()) errors_ = trial_.local_errors(sites_, probes_);
  const std::vector<double> errors = trial_.local_errors(changed, probes_);
  for (const size_t i : open_) {
    if (errors[i] < ratio * errors_[i]) std::tie(sites_[i], errors_[i]) = std::pair(changed[i], errors[i]);
  }
}

}  // namespace tachy::accuracy
