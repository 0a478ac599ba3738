// What /healthz and /metrics are made of. Metrics are in Prometheus's text format.
#pragma once

#include <array>
#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

#include "serve/transport/common.h"

namespace tachy::serve {

struct Page {
  int status = 200;
  std::string body;
  const char* type = "text/plain; charset=utf-8";
};

// `trouble` is why requests cannot be answered now, or empty.
Page health_page(const std::string& trouble);
Page metrics_page(std::string metrics);

std::string heading(std::string_view name, std::string_view type, std::string_view help);
std::string gauge(std::string_view name, int64_t value, std::string_view help);
std::string counter(std::string_view name, int64_t value, std::string_view help);

class Histogram {
 public:
  explicit Histogram(std::vector<double> bounds) : bounds_(std::move(bounds)), counts_(bounds_.size() + 1) {}

  void add(double value);
  void add(Clock::duration time) { add(std::chrono::duration<double>(time).count()); }
  [[nodiscard]] std::string text(std::string_view name, std::string_view help) const;

 private:
  std::vector<double> bounds_;
  std::vector<int64_t> counts_;  // The last is of the values above every bound.
  double sum_ = 0;
};

class RequestCounts {
 public:
  void add(Status status) { ++counts_[static_cast<size_t>(status)]; }
  [[nodiscard]] std::string text() const;

 private:
  std::array<int64_t, 4> counts_{};
};

}  // namespace tachy::serve
