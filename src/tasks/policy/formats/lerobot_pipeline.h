#pragma once

#include <filesystem>
#include <map>
#include <optional>
#include <set>
#include <span>
#include <string>
#include <string_view>

#include "io/json.h"
#include "tasks/policy/formats/lerobot_statistics.h"

namespace tachy {

// One of LeRobot's two processor files: the policy's steps in their usual order, with their settings and statistics.
class LerobotPipeline {
 public:
  struct Expected {
    std::string_view name;
    bool required = false;
    bool on_text_alone = false;  // Then its place matters only among such steps.
  };

  // Throws unless the file has only such steps, in this order.
  LerobotPipeline(std::filesystem::path file, std::span<const Expected> order);
  static LerobotPipeline postprocessor(const std::filesystem::path& folder);

  [[nodiscard]] std::string file() const { return file_.string(); }
  // Even if the step does nothing.
  [[nodiscard]] bool lists(const std::string& step) const { return listed_.contains(step); }
  // Nothing if the step or its setting is absent.
  [[nodiscard]] std::optional<io::Json> setting(const std::string& step, const std::string& key) const;
  // Where a step has saved the value of a setting in the checkpoint, if it has.
  [[nodiscard]] std::optional<std::filesystem::path> artifact(const std::string& step, const std::string& key) const;
  // A step that is switched off, or that only moves data, counts as absent.
  [[nodiscard]] bool has(const std::string& step) const { return steps_.contains(step); }

  // Of a step that the pipeline has.
  [[nodiscard]] std::optional<Statistics> statistics(const std::string& step) const;
  // All those of its normaliser or unnormaliser, if it has any.
  [[nodiscard]] io::Tensors all_statistics() const;

  // Of the preprocessor.
  [[nodiscard]] Normalizer observation_normalizer(const std::string& key) const;
  void check_unnormalized(const std::string& camera) const;
  // Of the postprocessor.
  [[nodiscard]] Normalizer action_normalizer() const;

 private:
  // The entry of `norm_map` that applies to an observation, if one does.
  [[nodiscard]] std::optional<io::Json> observation_mode(const std::string& key) const;
  [[nodiscard]] Normalizer read_normalizer(const std::string& step, const std::string& key,
                                           const std::optional<io::Json>& mode) const;

  std::filesystem::path file_;
  std::map<std::string, io::Json> steps_;
  std::set<std::string> listed_;
};

// A switch of a step, which Python also takes as a number.
bool is_on(const io::Json& flag);

}  // namespace tachy
