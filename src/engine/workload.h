// The requests that a model gives to the tools: made-up ones to plan, time, tune and verify, and samples of a user's
// data to check and calibrate.
#pragma once

#include <chrono>
#include <filesystem>
#include <functional>
#include <optional>
#include <string>
#include <variant>
#include <vector>

#include "engine/options.h"
#include "engine/runner.h"

namespace tachy {

// An answer as numbers that can be compared with another's.
struct Output {
  std::vector<float> normalized;  // As the model gave them, so that all weigh alike and no limit hides an error.
  std::vector<float> sent;        // Of actions: [chunk, joints] in robot units.
};

// Its levels, from -1 to 1.
Output output_of(const io::Image& image);

struct Variation {
  std::optional<uint64_t> seed;  // Of noise in place of the request's own.
  bool exact = false;            // Whether to leave out batching, step caching and any other shortcut.
};

// A request that has been checked, and can run any number of times.
using Job = std::function<Output(Runner&, const Variation&)>;

// In RGB, each with a name, such as its camera's.
using NamedImages = std::vector<std::pair<std::string, io::Image>>;

struct Sample {
  std::string name;  // Tells the user where to find it, such as "line 3" or "episode 2, frame 40".
  Job run;
  std::string prompt;
  // The answer that the data holds, if it holds one. It is normalised by how far it lies from the model's `own`.
  std::function<Output(Output own)> recorded;
  // Reads its images, if it has any. Only the few samples that a report shows are asked.
  std::function<NamedImages()> images;
  // Its place as numbers, for programs, such as {{"episode", 2}, {"frame", 40}}.
  std::vector<std::pair<std::string, int64_t>> place;
  // Of a sample that is not kept in memory: reads it ahead of `run`, which can then be timed.
  std::function<void()> fetch = [] {};
};

struct Samples {
  Blueprint blueprint;
  std::optional<Blueprint> exact;  // If the first takes a shortcut,
  std::string shortcut;            // such as " at steps 0,14,29".
  std::vector<Sample> cases;
  int64_t joints = 0;      // The width of an action, if the answers are actions.
  bool has_noise = false;  // Whether a seed changes an answer.
  size_t probes = 0;       // On how many to rank the matmuls by default. That takes a run for each matmul.
  std::vector<std::string> joint_names;  // Empty if they are not known.
  std::string source;                    // If the data is a copy, the name of what it was taken from.
};

inline constexpr auto kSamples = Option::integer(
    "samples", "The most samples to use (default: 200 for a policy, fewer for other models)", 1, 100'000);

// `count` of the numbers below `total`, one from each of as many equal stretches; or all of them, if there are no more.
// Its place in the stretch varies, or of two robots that take turns only one would be seen.
std::vector<size_t> spread(size_t count, size_t total);
// Such a choice among the lines of a text file that are not blank, each with a name such as "line 3".
std::vector<std::pair<std::string, std::string>> choose_lines(const std::filesystem::path& file, size_t count);

using Clock = std::chrono::steady_clock;
inline double ms_since(Clock::time_point start) {
  return std::chrono::duration<double, std::milli>(Clock::now() - start).count();
}

// Fields of the result of `tachy bench`.
using Figures = std::vector<std::pair<std::string_view, std::variant<bool, int64_t, double, std::string>>>;

inline constexpr auto kRequests =
    Option::integer("requests", "How many to time, or tokens to decode (default: 200; 5 of slow models)", 1, 100'000);

// Made-up requests that cost what real ones do. They all differ, and are the same in every run.
class Workload {
 public:
  enum class Purpose : uint8_t { tour, timing, sweep };

  Workload() = default;
  Workload(const Workload&) = delete;
  Workload& operator=(const Workload&) = delete;
  virtual ~Workload() = default;

  // Launches each entry point that the requests reach, first at its largest sizes, and no more often than it must.
  virtual void tour(Runner& runner) { next()(runner, {}); }
  // The one of those that matters most.
  [[nodiscard]] virtual size_t main_entry(const Runner& /*runner*/) const { return 0; }
  // How many positions the caches hold when the tour first launches an entry point.
  [[nodiscard]] virtual int64_t positions(size_t /*entry*/) const { return INT64_MAX; }

  // A benchmark calls `restart` before its warm-up and before the timed requests, and then gives `figures` their times.
  virtual Job next() = 0;
  virtual void restart(Runner& /*runner*/) {}
  virtual Figures figures(const std::vector<double>& sorted_ms, Runner& runner) = 0;

  // A request of every size that the graph serves.
  virtual std::vector<Sample> sweep() { throw Error("--all-lengths is only for a robot policy; leave it out"); }

  Blueprint blueprint;
  int64_t requests = 200;       // How many to time by default.
  bool reports_stages = false;  // Whether a benchmark profiles it unasked, which takes many more launches.
  int64_t batch = 1;            // How many one job answers.
};

}  // namespace tachy
