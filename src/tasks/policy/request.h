// From a request as a client writes it, in named fields, to an observation. Every front door comes through here.
#pragma once

#include <span>
#include <string>
#include <vector>

#include "engine/request/fields.h"
#include "tasks/policy/processing/processor.h"
#include "tasks/policy/request_keys.h"

namespace tachy {

// An observation, and whatever had to be converted for it. Row-major uint8 [height, width, 3] frames are not copied,
// so the fields' memory must outlive it.
class Request {
 public:
  // Throws if a field that the policy reads is missing or malformed. `Processor::prepare` checks the values.
  Request(std::span<const Field> fields, const PolicySpec& spec);

  [[nodiscard]] const Observation& observation() const { return observation_; }
  // What was left unread but looks as if it was meant to be read.
  [[nodiscard]] const std::vector<std::string>& warnings() const { return warnings_; }

 private:
  void read_present(std::span<const Field> fields, const PolicySpec& spec);
  NamedFrames read_images(std::span<const Field> fields, const PolicySpec& spec);
  void read_history(std::span<const Field> fields, const PolicySpec& spec);
  void read_continuation(std::span<const Field> fields, const PolicySpec& spec);

  Observation observation_;
  std::vector<std::string> warnings_;
};

}  // namespace tachy
