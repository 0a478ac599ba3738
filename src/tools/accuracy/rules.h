// Chooses each site's scale rules, by how much its rounding changes its own products.
#pragma once

#include "tools/accuracy/trial.h"

namespace tachy::accuracy {

// Tries changes on all open sites at once, in one load, and keeps each where it pays.
class RuleSearch {
 public:
  // `open` are the indices of the sites that it may change, and `probes` those of the observations to measure on.
  RuleSearch(Trial& trial, std::vector<Site> sites, std::vector<size_t> open, std::vector<size_t> probes);

  // Smoothing, outlier columns, the weights' rule and a simulation's rule for its input, in that order.
  void choose_rules();
  // Static ranges, one for each site, where they cost little.
  void choose_ranges(const std::vector<std::optional<float>>& ranges);

  [[nodiscard]] const std::vector<Site>& sites() const { return sites_; }

 private:
  // Keeps a change if the squared error after it is below `ratio` times that before.
  void attempt(double ratio, const std::function<void(Site&, size_t)>& change);

  Trial& trial_;
  std::vector<Site> sites_;
  std::vector<size_t> open_;
  std::vector<size_t> probes_;
  std::vector<double> errors_;
};

}  // namespace tachy::accuracy
