#include "tools/accuracy/report.h"

#include <fmt/core.h>

#include <algorithm>
#include <cmath>
#include <nlohmann/json.hpp>
#include <numeric>

namespace tachy::accuracy {

std::vector<std::string> Report::failures() const {
  std::vector<std::string> all;
  if (!(error <= limit)) all.push_back(fmt::format("the relative error is {:.3g}, past the limit of {}", error, limit));
  for (size_t i = 0; i < joints.size(); ++i) {
    const Joint& joint = joints[i];
    if (!joint.limit || joint.error.worst <= *joint.limit) continue;
    all.push_back(
        fmt::format("joint {} is off by up to {:.3g}, past its limit of {}", i, joint.error.worst, *joint.limit));
  }
  return all;
}

std::vector<Deviation> deviations(const Outputs& actual, const Outputs& expected, size_t joints) {
  std::vector<Deviation> all(joints);
  if (joints == 0) return all;
  const size_t actions = expected.size() * expected.front().sent.size() / joints;
  for (size_t chunk = 0; chunk < expected.size(); ++chunk) {
    for (size_t i = 0; i < expected[chunk].sent.size(); ++i) {
      const double difference = std::abs(double{actual[chunk].sent[i]} - expected[chunk].sent[i]);
      all[i % joints].mean += difference / static_cast<double>(actions);
      all[i % joints].worst = std::max(all[i % joints].worst, difference);
    }
  }
  return all;
}

std::vector<Contribution> contributions(const std::vector<Site>& sites, const std::vector<double>& errors) {
  const double squares = std::inner_product(errors.begin(), errors.end(), errors.begin(), 0.0);
  std::vector<Contribution> all;
  for (size_t i = 0; i < errors.size(); ++i) {
    if (errors[i] > 0) all.push_back({short_name(sites[i]), errors[i], errors[i] * errors[i] / squares});
  }
  std::ranges::stable_sort(all, std::greater(), &Contribution::error);
  return all;
}

std::string errors_text(const Report& report) {
  std::string text = fmt::format("{} against {}, on {} observations, on {}\n", report.candidate, report.reference,
                                 report.cases.size(), report.answers.device);
  if (!report.joints.empty())
    text +=
        fmt::format("\n{:<14}{:>12}{:>12}{:>16}{:>12}\n", "robot units", "mean error", "worst", "other noise", "worst");
  for (size_t i = 0; i < report.joints.size(); ++i) {
    const Joint& joint = report.joints[i];
    text += fmt::format("joint {:<8}{:>12.3g}{:>12.3g}{:>16.3g}{:>12.3g}\n", i, joint.error.mean, joint.error.worst,
                        joint.noise.mean, joint.noise.worst);
  }
  text += fmt::format("\nrelative error {:.3g} (limit {})", report.error, report.limit);
  text += report.has_noise ? fmt::format("; other noise alone gives {:.3g}\n", report.noise_error) : "\n";
  if (!report.calibrated) return text;
  return text +
         fmt::format("static scales saturated in {} of {} requests\n", report.answers.saturated, report.cases.size());
}

std::string matmuls_text(const Report& report) {
  constexpr size_t kShown = 8;
  if (report.matmuls.empty()) return "";
  std::string text = fmt::format("\n{:>6}{:>13}  {}\n", "share", "error alone", "matmul, on the worst observations");
  for (const Contribution& matmul : std::span(report.matmuls).first(std::min(kShown, report.matmuls.size()))) {
    text += fmt::format("{:>5.0f}%{:>13.3g}  {}\n", 100 * matmul.share, matmul.error, matmul.name);
  }
  return text;
}

std::string to_json(const Report& report) {
  using Json = nlohmann::ordered_json;
  Json joints = Json::array();
  for (const Joint& joint : report.joints) {
    joints.push_back({{"mean", joint.error.mean},
                      {"worst", joint.error.worst},
                      {"noise_mean", joint.noise.mean},
                      {"noise_worst", joint.noise.worst}});
  }
  Json matmuls = Json::array();
  for (const Contribution& matmul : report.matmuls) {
    matmuls.push_back({{"name", matmul.name}, {"error", matmul.error}, {"share", matmul.share}});
  }
  return Json{{"passed", report.failures().empty()},
              {"failures", report.failures()},
              {"warnings", report.warnings},
              {"precision", report.candidate},
              {"against", report.reference},
              {"device", report.answers.device},
              {"observations", report.cases.size()},
              {"error", report.error},
              {"max_error", report.limit},
              {"noise_error", report.noise_error},
              {"saturated", report.answers.saturated},
              {"joints", joints},
              {"matmuls", matmuls}}
             .dump(2, ' ', false, Json::error_handler_t::replace) +
         "\n";
}

}  // namespace tachy::accuracy
