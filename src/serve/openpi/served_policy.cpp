#include "serve/openpi/served_policy.h"

#include <nlohmann/json.hpp>

#include "serve/transport/bodies.h"
#include "tasks/policy/metadata.h"

namespace tachy::serve {
namespace {

constexpr int kProtocol = 1;

nlohmann::ordered_json described(const LoadedPolicy& policy) {
  return nlohmann::ordered_json::parse(describe_policy(policy.processor.spec(), policy.identity));
}

}  // namespace

ServedPolicy::ServedPolicy(LoadedPolicy loaded, int64_t max_batch, bool can_be_replaced)
    : LoadedPolicy(std::move(loaded)) {
  nlohmann::ordered_json all = described(*this);
  all["tachy"].update({{"protocol", kProtocol},
                       {"version", TACHY_VERSION},
                       {"max_batch", max_batch},
                       {"max_message_bytes", kMaxMessageBytes},
                       {"replaceable", can_be_replaced}});
  nlohmann::ordered_json::to_msgpack(all, metadata);
  description = family.description(all.dump());
}

void check_same_robot(const LoadedPolicy& serving, const LoadedPolicy& next) {
  nlohmann::ordered_json expected = described(serving)["tachy"];
  nlohmann::ordered_json found = described(next)["tachy"];
  for (const char* key : {"state_width", "action_width", "state_names", "action_names"}) {
    const bool are_known = !expected[key].empty() && !found[key].empty();
    if (!are_known || expected[key] == found[key]) continue;
    throw Error("its {} is {}; expected {}, as the robots have now. To serve another robot, restart the server", key,
                dump(found[key]), dump(expected[key]));
  }
}

}  // namespace tachy::serve
