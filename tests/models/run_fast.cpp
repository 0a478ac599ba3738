// Runs a π0-FAST on requests, and keeps each step's logits. One changed token changes a whole chunk, so those are what
// can be compared with a reference. It is built with the tests, and not installed.
//
// Reads a JSON list of {"images": {CAMERA: FILE}, "state", "task", "reply"}, and writes N.npy for each. The tokens of
// "reply", which may be empty, are fed back in place of the model's own.
#include <array>

#include "cli/parser.h"
#include "io/json.h"
#include "io/tensors/npy.h"
#include "models/pi0_fast/steps.h"
#include "registry/registry.h"
#include "tasks/policy/policy.h"
#include "tasks/policy/processing/processing.h"

namespace tachy {
namespace {

constexpr auto kFolder = Option::path("folder", "").mandatory().spelt("FOLDER");
constexpr auto kCases = Option::path("cases", "").mandatory().spelt("CASES");
constexpr auto kOut = Option::output("out", "").mandatory().spelt("OUT");

class Watcher final : public Runner {
 public:
  using Runner::Runner;
  std::vector<io::Json> reply;
  std::vector<std::vector<float>> logits;

 private:
  void launch(size_t entry) override {
    if (entries()[entry].name != pi0_fast::kDecode) return Runner::launch(entry);
    if (!logits.empty() && logits.size() <= reply.size()) {
      ports(entry).write("token", std::array{static_cast<int32_t>(reply[logits.size() - 1].integer(0, INT32_MAX))});
    }
    Runner::launch(entry);
    logits.push_back(ports(entry).floats("logits"));
  }
};

Observation read_observation(const io::Json& given) {
  Observation observation{.prompt = given["task"].string()};
  for (const auto& [key, file] : given["images"].members()) {
    observation.images.emplace_back(key, frame_of(io::read_image(file.string())));
  }
  for (const io::Json& value : given["state"].items()) observation.state.push_back(static_cast<float>(value.number()));
  return observation;
}

void run(const Invocation& call) {
  const std::filesystem::path out = *call.options.text(kOut);
  const auto model = find_source(*call.options.text(kFolder)).open_as<PolicyModel>(call.options);
  Watcher runner(call.engine());
  Policy policy(*model, runner);
  for (int index = 0; const io::Json& given : io::Json::read(*call.options.text(kCases)).items()) {
    runner.reply = given["reply"].items();
    const Outcome outcome = policy.act_together(std::array{read_observation(given)}).front();
    if (runner.logits.empty()) throw Error("{}", outcome.error);
    std::vector<float> all;
    for (const std::vector<float>& step : runner.logits) all.insert(all.end(), step.begin(), step.end());
    io::write_npy(out / fmt::format("{}.npy", index++), all, std::ssize(runner.logits.front()));
    runner.logits.clear();
  }
}

Command command() {
  return {"run", "Keeps π0-FAST's logits.", run,
          OptionTable{kFolder, kCases, kOut, policy::kRobot} + all_engine_options()};
}

}  // namespace
}  // namespace tachy

int main(int argc, char** argv) {
  std::vector<std::string> arguments(argv, argv + argc);
  arguments.front() = "run";
  return tachy::cli::run_program({tachy::command()}, arguments);
}
