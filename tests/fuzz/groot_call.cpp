// A message of GR00T's protocol, as far as the service's own requests.
#include "fuzz/fuzz.h"
#include "serve/groot/protocol.h"

void tachy::fuzz::read(std::string_view input) {
  static const PolicySpec spec{.settings = {.frame_ages = {15, 0}},
                               .cameras = {{"outside", {"outside"}}, {"hand", {"hand"}, true}},
                               .state_width = 12,
                               .state_groups = {{"joints", 3}, {"eef", 9}}};
  const serve::groot::Call call(input);
  std::ignore = call.endpoint() + call.token();
  for (const std::string& request : call.requests(spec)) require(!wire::Message(request).fields().empty());
}
