// The messages of Isaac-GR00T's PolicyClient, as the service's own.
#pragma once

#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "engine/request/message.h"
#include "tasks/policy/policy_spec.h"

namespace tachy::serve::groot {

// One message from a client. Its bytes must outlive it. All of this throws an Error for a client's fault.
class Call {
 public:
  explicit Call(std::string_view bytes) : message_(bytes) {}

  [[nodiscard]] std::string endpoint() const;
  [[nodiscard]] std::string token() const;

  // Of get_action: a request for each row of its batch, as a websocket would bring it.
  [[nodiscard]] std::vector<std::string> requests(const PolicySpec& spec) const;
  // `chunks` is [batch, chunk, action_width]. It is keyed and encoded as the observation was.
  [[nodiscard]] std::string answer(std::span<const float> chunks, std::span<const std::string> warnings,
                                   const PolicySpec& spec) const;

 private:
  wire::Message message_;
};

// The answers of the other endpoints.
std::string modality_configs(const PolicySpec& spec);
std::string pong();
std::string reset_info();
std::string refusal(std::string_view error);

}  // namespace tachy::serve::groot
