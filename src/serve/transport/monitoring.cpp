#include "serve/transport/monitoring.h"

#include <fmt/core.h>

#include <algorithm>

#include "io/text/printable.h"

namespace tachy::serve {

Page health_page(const std::string& trouble) {
  return trouble.empty() ? Page{200, "OK\n"} : Page{503, io::printable(trouble) + "\n"};
}

Page metrics_page(std::string metrics) { return {200, std::move(metrics), "text/plain; version=0.0.4"}; }

std::string heading(std::string_view name, std::string_view type, std::string_view help) {
  return fmt::format("# HELP {0} {1}\n# TYPE {0} {2}\n", name, help, type);
}

std::string gauge(std::string_view name, int64_t value, std::string_view help) {
  return fmt::format("{}{} {}\n", heading(name, "gauge", help), name, value);
}

std::string counter(std::string_view name, int64_t value, std::string_view help) {
  return fmt::format("{}{} {}\n", heading(name, "counter", help), name, value);
}

void Histogram::add(double value) {
  ++counts_[std::ranges::lower_bound(bounds_, value) - bounds_.begin()];
  sum_ += value;
}

std::string Histogram::text(std::string_view name, std::string_view help) const {
  std::string text = heading(name, "histogram", help);
  int64_t count = 0;
  for (size_t i = 0; i < counts_.size(); ++i) {
    count += counts_[i];
    const std::string bound = i < bounds_.size() ? fmt::format("{}", bounds_[i]) : "+Inf";
    text += fmt::format("{}_bucket{{le=\"{}\"}} {}\n", name, bound, count);
  }
  return text + fmt::format("{0}_sum {1}\n{0}_count {2}\n", name, sum_, count);
}

std::string RequestCounts::text() const {
  constexpr std::array kStatuses{"answered", "refused", "failed", "abandoned"};
  std::string text = heading("tachy_requests_total", "counter", "Requests, by how they ended.");
  for (size_t i = 0; i < counts_.size(); ++i) {
    text += fmt::format("tachy_requests_total{{status=\"{}\"}} {}\n", kStatuses[i], counts_[i]);
  }
  return text;
}

}  // namespace tachy::serve
