// What `tachy check` finds, and the three ways to show it.
#pragma once

#include <string>
#include <vector>

#include "tools/accuracy/trial.h"

namespace tachy::accuracy {

// Of absolute differences, in robot units, over every action of every chunk.
struct Deviation {
  double mean = 0;
  double worst = 0;
};

struct Joint {
  std::string name;  // Such as "gripper.pos", or "joint 3" if the model has no names.
  Deviation error;
  Deviation noise;  // Between two answers in fp32 that differ only in their noise.
  std::optional<double> limit;
};

struct Contribution {
  std::string name;
  double error = 0;  // If it alone is rounded.
  double share = 0;  // Of the sum of all such errors' squares.
};

struct Report {
  std::string model;  // These two as the user named them.
  std::string data;
  std::string candidate;  // Such as "fp8".
  std::string reference;  // Such as "fp32".
  Answers answers;
  bool calibrated = false;
  std::vector<std::string> warnings;  // About the checkpoint and the observations.

  double error = 0;
  bool has_noise = true;
  double noise_error = 0;
  double limit = 0;
  std::vector<Joint> joints;          // None, unless the answers are actions.
  std::vector<Contribution> matmuls;  // The largest first.

  struct Case {
    double error = 0;
    double noise_error = 0;
  };
  std::vector<Case> cases;

  struct Example {
    Sample sample;  // It reads its images from the model's data, so the model must outlive the report.
    double error = 0;
    std::vector<float> expected, actual, with_other_noise;  // [chunk, joints]
  };
  std::vector<Example> worst;  // The few cases with the largest errors, the largest first.

  // Each limit that is passed, as a sentence.
  [[nodiscard]] std::vector<std::string> failures() const;
  // Where its actions differ most in robot units, such as "gripper is off by 0.1 at action 3: 0.4 instead of 0.5".
  [[nodiscard]] std::string largest_difference(const Example& example) const;
};

// For each joint.
std::vector<Deviation> deviations(const Outputs& actual, const Outputs& expected, size_t joints);
std::vector<Contribution> contributions(const std::vector<Site>& sites, const std::vector<double>& errors);

// The first needs no `matmuls`, which take long to find.
std::string errors_text(const Report& report);
std::string matmuls_text(const Report& report);
std::string to_json(const Report& report);
// A page that needs no other file, and runs no script.
std::string to_html(const Report& report);

}  // namespace tachy::accuracy
