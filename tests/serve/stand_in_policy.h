#pragma once

#include "registry/registry.h"
#include "serve/openpi/served_policy.h"
#include "support/files.h"

namespace tachy::serve {

// It takes the requests of the oracle's template, and has no weights.
inline LoadedPolicy stand_in_policy(const std::string& identity, Act act) {
  static const Source source = find_source(test::repository() / "tools/oracle/template");
  static const Processor processor = source.open_as<PolicyModel>({})->processor();
  return {source.family, processor, identity, std::move(act)};
}

}  // namespace tachy::serve
