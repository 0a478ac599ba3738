#include "tools/accuracy/report.h"

#include <fmt/core.h>

#include <algorithm>
#include <cmath>
#include <nlohmann/json.hpp>
#include <numeric>

#include "io/text/printable.h"

namespace tachy::accuracy {
namespace {

using Json = nlohmann::ordered_json;

std::string joints_text(const std::vector<Joint>& joints) {
  if (joints.empty()) return "";
  size_t width = 14;
  for (const Joint& joint : joints) width = std::max(width, io::printable(joint.name).size());
  std::string text = fmt::format("\n{:<{}}{:>12}{:>12}{:>16}{:>12}\n", "robot units", width, "mean error", "worst",
                                 "other noise", "worst");
  for (const auto& [name, error, noise, limit] : joints) {
    text += fmt::format("{:<{}}{:>12.3g}{:>12.3g}{:>16.3g}{:>12.3g}\n", io::printable(name), width, error.mean,
                        error.worst, noise.mean, noise.worst);
  }
  return text;
}

std::string worst_text(const Report& report) {
  std::string text = fmt::format("\n{:>9}  {}\n", "error", "the worst observations");
  for (const Report::Example& example : report.worst) {
    const Sample& sample = example.sample;
    const std::string prompt = sample.prompt.empty() ? "" : fmt::format(": {:.80}", io::printable(sample.prompt));
    text += fmt::format("{:>9.3g}  {}{}\n", example.error, io::printable(sample.name), prompt);
    if (!report.joints.empty())
      text += fmt::format("{:>11}{}\n", "", io::printable(report.largest_difference(example)));
  }
  return text;
}

Json example_json(const Report::Example& example, size_t joints) {
  Json json{{"name", example.sample.name}};
  for (const auto& [key, number] : example.sample.place) json[key] = number;
  json["prompt"] = example.sample.prompt;
  json["error"] = example.error;
  for (size_t at = 0; at < example.expected.size(); ++at) {
    json["expected"][at / joints].push_back(example.expected[at]);
    json["actual"][at / joints].push_back(example.actual[at]);
  }
  return json;
}

}  // namespace

std::vector<std::string> Report::failures() const {
  std::vector<std::string> all;
  if (!(error <= limit)) all.push_back(fmt::format("the relative error is {:.3g}, past the limit of {}", error, limit));
  for (const Joint& joint : joints) {
    if (!joint.limit || joint.error.worst <= *joint.limit) continue;
    all.push_back(
        fmt::format("{} is off by up to {:.3g}, past its limit of {}", joint.name, joint.error.worst, *joint.limit));
  }
  return all;
}

std::string Report::largest_difference(const Example& example) const {
  const auto difference = [&](size_t at) { return std::abs(example.actual[at] - example.expected[at]); };
  size_t largest = 0;
  for (size_t at = 1; at < example.actual.size(); ++at) {
    if (difference(at) > difference(largest)) largest = at;
  }
  return fmt::format("{} is off by {:.3g} at action {}: {:.4g} instead of {:.4g}", joints[largest % joints.size()].name,
                     difference(largest), largest / joints.size() + 1, example.actual[largest],
                     example.expected[largest]);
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
  std::string text = fmt::format("{} against {}, on {} observations of {}, on {}\n", report.candidate, report.reference,
                                 report.cases.size(), io::printable(report.data), report.answers.device);
  text += joints_text(report.joints) + worst_text(report);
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
  Json joints = Json::array();
  for (const Joint& joint : report.joints) {
    joints.push_back({{"name", joint.name},
                      {"mean", joint.error.mean},
                      {"worst", joint.error.worst},
                      {"noise_mean", joint.noise.mean},
                      {"noise_worst", joint.noise.worst}});
  }
  Json examples = Json::array();
  for (const Report::Example& example : report.worst) examples.push_back(example_json(example, report.joints.size()));
  Json matmuls = Json::array();
  for (const Contribution& matmul : report.matmuls) {
    matmuls.push_back({{"name", matmul.name}, {"error", matmul.error}, {"share", matmul.share}});
  }
  return Json{{"passed", report.failures().empty()},
              {"failures", report.failures()},
              {"warnings", report.warnings},
              {"data", report.data},
              {"precision", report.candidate},
              {"against", report.reference},
              {"device", report.answers.device},
              {"observations", report.cases.size()},
              {"error", report.error},
              {"max_error", report.limit},
              {"noise_error", report.noise_error},
              {"saturated", report.answers.saturated},
              {"joints", joints},
              {"worst", examples},
              {"matmuls", matmuls}}
             .dump(2, ' ', false, Json::error_handler_t::replace) +
         "\n";
}

}  // namespace tachy::accuracy
