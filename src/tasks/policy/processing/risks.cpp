#include "tasks/policy/processing/risks.h"

#include "core/error.h"

namespace tachy {

Risks every_risk() {
  Risks all{Risk::absent_camera};
  for (size_t i = 0; i < kRiskNames.size(); ++i) all.insert(static_cast<Risk>(i));
  return all;
}

void refuse_unless_allowed(Risk risk, const Risks& allowed, std::string_view cause) {
  if (allowed.contains(risk)) return;
  if (risk == Risk::absent_camera) {
    throw Error(R"({}. To act without a camera, give it "presence": "optional" in a robot file)", cause);
  }
  throw Error(R"({}. To act all the same, put "allow": ["{}"] in a robot file)", cause,
              kRiskNames.at(static_cast<size_t>(risk)));
}

}  // namespace tachy
