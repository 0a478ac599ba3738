// tokenizer_bench FILE PROMPTS: times a policy's tokenizer in CPU time, for bench/tokenizer.py. PROMPTS is a JSON list.
#include <fmt/format.h>
#include <fmt/ranges.h>

#include <ctime>

#include "io/json.h"
#include "tasks/policy/processing/policy_tokenizer.h"

namespace {

double cpu_seconds() { return static_cast<double>(std::clock()) / CLOCKS_PER_SEC; }

}  // namespace

int main(int count, char** arguments) try {
  if (count != 3) throw tachy::Error("usage: tokenizer_bench FILE PROMPTS");
  std::vector<std::string> prompts;
  for (const tachy::io::Json& prompt : tachy::io::Json::read(arguments[2]).items()) prompts.push_back(prompt.string());
  std::vector<std::vector<int32_t>> ids(prompts.size());

  const double start = cpu_seconds();
  const tachy::PolicyTokenizer tokenizer(arguments[1]);
  const double loaded = cpu_seconds();
  for (size_t i = 0; i < prompts.size(); ++i) ids[i] = tokenizer.encode(prompts[i]);
  const double each = (cpu_seconds() - loaded) / static_cast<double>(prompts.size());
  fmt::print("{{\"load_s\": {}, \"prompt_ms\": {}, \"ids\": {}}}\n", loaded - start, 1e3 * each, ids);
  return 0;
} catch (const std::exception& error) {
  fmt::print(stderr, "{}\n", error.what());
  return 1;
}
