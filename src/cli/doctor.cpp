#include <fmt/core.h>

#include <algorithm>

#include "cli/commands.h"
#include "core/error.h"

namespace tachy::cli {

void doctor() {
  const std::vector<cuda::Finding> findings = cuda::diagnose();
  for (const cuda::Finding& finding : findings) fmt::print("{:<12}{}\n", finding.subject, finding.text);
  const auto problems = std::ranges::count_if(findings, &cuda::Finding::is_problem);
  if (problems > 0) throw Error("found {} problem{}", problems, problems > 1 ? "s" : "");
}

}  // namespace tachy::cli
