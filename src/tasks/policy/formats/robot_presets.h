// Robot files for openpi's published configurations, under openpi's names for them.
#pragma once

#include <optional>
#include <string>

#include "io/json.h"

namespace tachy {

struct Preset {
  io::Json settings;
  std::string origin;  // "preset NAME"
};

// A name without its policy, such as "libero", stands for that of the `policy`, such as "pi05". Throws if it fits
// several that act differently, or if it names a configuration of openpi's that cannot run.
std::optional<Preset> find_preset(const std::string& name, const std::string& policy);

// By its whole name.
bool is_preset_for(const std::string& name, const std::string& policy);

// With commas between them.
std::string preset_names();

}  // namespace tachy
