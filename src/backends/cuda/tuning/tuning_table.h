// Which candidate runs each kind of step on one model of GPU. The user's table overrides the one that ships, and a
// step that neither lists takes the first candidate.
#pragma once

#include <filesystem>
#include <map>
#include <string>

#include "backends/cuda/families/family.h"

namespace tachy::cuda {

// Steps with one signature share a line of the table.
std::string signature(const Task& task);

class TuningTable {
 public:
  explicit TuningTable(const Gpu& gpu);

  // Whether tachy has been run and tuned on this model of GPU.
  [[nodiscard]] bool is_shipped() const { return !shipped_.empty(); }
  // The candidate that the user's table names for exactly this signature.
  [[nodiscard]] std::optional<std::string> users_choice(const std::string& signature) const;

  [[nodiscard]] Candidate choose(const Task& task) const;
  void set(const std::string& signature, const std::string& candidate) { user_[signature] = candidate; }
  // Writes the user's table, and returns its path.
  [[nodiscard]] std::filesystem::path save() const;

 private:
  std::filesystem::path path_;
  std::map<std::string, std::string> shipped_;
  std::map<std::string, std::string> user_;
};

}  // namespace tachy::cuda
