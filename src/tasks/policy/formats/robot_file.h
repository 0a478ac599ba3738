// What a checkpoint does not say about its robot and its training. docs/reference/robot-file.md describes the format.
#pragma once

#include <filesystem>
#include <optional>
#include <string>
#include <vector>

#include "io/json.h"

namespace tachy {

// Settings in layers: a user's file, the preset that it builds on, that preset's own, and at last the defaults.
class RobotFile {
 public:
  // `name` is a preset or a file; without one there are only defaults. A short preset's name follows the `policy`.
  RobotFile(const std::optional<std::string>& name, const std::string& policy);

  // Adds a layer below the others: the text of a JSON object.
  void add_defaults(const std::string& settings, const std::string& origin);

  [[nodiscard]] std::optional<io::Json> find(const std::string& key) const;
  // Throws if no layer has it.
  io::Json operator[](const std::string& key) const;
  // Whether a preset gives it, and not the user's file. Ask before adding defaults.
  [[nodiscard]] bool is_from_preset(const std::string& key) const;
  // Where the user's file is, for the paths in it.
  [[nodiscard]] const std::filesystem::path& folder() const { return folder_; }
  // "KEY: VALUE (ORIGIN)" for each setting in force.
  [[nodiscard]] std::vector<std::string> choices() const;

 private:
  struct Layer {
    io::Json settings;
    std::string origin;
  };

  void add(const io::Json& settings, const std::string& origin);

  std::vector<Layer> layers_;
  std::optional<io::Json> file_;  // The user's.
  std::filesystem::path folder_;
};

}  // namespace tachy
