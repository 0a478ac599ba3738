// Gives the stand-in driver's kernels their effect. It recognises a launch as one of a plan's steps and candidates, and
// runs that step with the CPU back end at the addresses that the launch was given.
#pragma once

#include <gtest/gtest.h>

#include <deque>
#include <filesystem>
#include <map>

#include "backends/cuda/families/family.h"
#include "backends/stand_in/libraries/stand_in.h"

namespace tachy::cuda {

// Has an empty cache, and a stand-in GPU that runs nothing.
class OnStandIn : public testing::Test {
 protected:
  OnStandIn();
  ~OnStandIn() override;

  static void use_gpu(int capability, int multiprocessors);

  std::filesystem::path cache_;
};

class Emulator {
 public:
  enum class Fault : uint8_t { none, wrong_column, no_last_row, no_effect, leaves_a_message, gives_up, crashes };

  // For the present stand-in GPU, until it is destroyed.
  explicit Emulator(const Plan& plan) { learn(plan); }
  Emulator(const Emulator&) = delete;
  Emulator& operator=(const Emulator&) = delete;
  ~Emulator() { stand_in::hooks().kernel = nullptr; }

  // It also knows an equal plan's launches.
  void learn(const Plan& plan);

  // By a candidate's name.
  std::function<int64_t(const std::string&)> nanoseconds = [](const std::string&) { return 10'000; };
  std::function<Fault(const std::string&)> fault = [](const std::string&) { return Fault::none; };
  int64_t launches = 0;
  int64_t timed_launches = 0;

 private:
  struct Known {
    const Plan* plan;
    const Step* step;
    Launch launch;
  };
  using Places = std::vector<std::byte*>;

  int64_t run(const std::string& source, const device::Args& args);
  [[nodiscard]] bool fits(const Launch& launch, const device::Args& args, Places& places) const;
  void compute(const Known& known, const device::Args& args, const Places& places) const;

  std::deque<Step> faulty_steps_;
  std::multimap<std::string, Known> known_;     // By source.
  std::map<std::string, device::Args> latest_;  // What each kernel was last given.
};

}  // namespace tachy::cuda
