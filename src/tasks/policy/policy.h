// Robot policies: camera frames, a state and a prompt in, a chunk of actions out.
#pragma once

#include <memory>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "engine/model.h"
#include "tasks/policy/action_model.h"
#include "tasks/policy/processing/processor.h"

namespace tachy {
namespace policy {

extern const Task kTask;

inline constexpr auto kRobot =
    Option::path("robot", "What the checkpoint does not record: a preset, or a robot file", "NAME|FILE");
inline constexpr auto kTokenizer =
    Option::path("tokenizer", "A tokenizer.model or .json, if the checkpoint has none", "FILE");

inline constexpr auto kMaxBatchOption =
    Option::integer("max_batch", "The most requests that run together (default: 8)", 1, kMaxBatch)
        .in(Option::Use::server);
inline constexpr auto kRecord =
    Option::path("record", "Keep the answers and requests here", "DIR").in(Option::Use::server);

// The flags of made-up requests.
OptionTable workload_options();
// Gives the spec of a preset the cameras, the chunk and the token limit that those ask for. `frame` is the usual width
// and height.
void fit_to_workload(PolicySpec& spec, const Options& options, std::pair<int64_t, int64_t> frame = {640, 480});

}  // namespace policy

class Request;

// What a policy family derives from. It supplies a spec, its weights, and the forward pass of an entry point.
class PolicyModel : public Model {
 public:
  struct Network {
    std::unique_ptr<nn::WeightSource> weights;
    int64_t vocabulary = 0;
    std::vector<std::string> lines;  // For `tachy inspect`.
    std::string identity;            // Every setting that changes an action, and that is not in the spec.
    std::vector<std::string> wide;   // As a blueprint's.
  };

  PolicyModel(PolicySpec spec, const Options& options);

  // The request's keys are those of request.h, and of the policy's cameras and state.
  Result run(Fields request, Runner& runner) final;
  // [requests, chunk, action_width], from launches of up to the `max_batch` option. An error names its request's row.
  std::vector<float> run_batch(std::span<const Fields> requests, Runner& runner);
  std::string prepare(Runner& runner) final;
  [[nodiscard]] std::string metadata() const final;
  Blueprint blueprint() final { return blueprint_for(every_request(1)); }
  std::vector<std::string> describe(const Reporter& reporter) final;
  std::unique_ptr<Workload> workload(Workload::Purpose purpose) final;
  // `data` is a recording.
  Samples samples(const std::filesystem::path& data, const Reporter& reporter) final;

  [[nodiscard]] const PolicySpec& spec() const { return spec_; }
  // In place of the checkpoint's, except where an option says otherwise. Call it while nothing uses `processor()`.
  void set_chunking(ChunkingSettings chunking);
  // These two read their files on the first call, so that what needs neither works without them.
  Processor& processor();
  const Network& network();
  // Every camera count and prompt length that the policy allows. A family may narrow it.
  [[nodiscard]] virtual RequestRange every_request(int64_t max_batch) const;
  Blueprint blueprint_for(const RequestRange& range);
  ActionModel action_model(const RequestRange& range);
  // Has the runner load that.
  ActionModel load(const RequestRange& range, Runner& runner);

 protected:
  // Runs the entry point, whose usual inputs have been written, and reads its actions. A family may write inputs of its
  // own first, or run further entry points.
  virtual std::vector<Outcome> launch(std::span<const ActionRequest> batch, size_t entry, Runner& runner);

 private:
  virtual Network open_network() = 0;
  // It may add further entry points, under other names.
  virtual void add_entry(Graph& graph, const std::string& name, const EntryBounds& bounds) = 0;
  void log_warnings(const Request& request, const Outcome& outcome, const Reporter& reporter);

  PolicySpec spec_;
  int64_t max_batch_;
  std::optional<Processor> processor_;
  std::optional<Network> network_;
};

// What a policy must be ready for, besides single observations.
struct PolicyOptions {
  int64_t max_batch = 1;
  bool with_identity = false;  // It takes reading every weight once more, on another thread.
};

// A policy on a device, ready for any observation: the typed path, for latency. One thread uses it at a time.
class Policy {
 public:
  // Both must outlive it.
  Policy(PolicyModel& model, Runner& runner, const PolicyOptions& ready_for = {});

  // [chunk, action_width] in robot units, with what else is known of them.
  Outcome answer(const Observation& observation);
  // In launches of up to `max_batch`. Each observation gets the result that it would get alone, within the precision's
  // limit, or else its own error. Only a DeviceError is thrown.
  std::vector<Outcome> act_together(std::span<const Observation> observations);
  // Runs a made-up request, so that no real one is the slow one. Throws if the model fails.
  void warm_up();

  // See identity.h. It is empty unless the options asked for it.
  [[nodiscard]] const std::string& identity() const { return identity_; }

 private:
  // From the model's outcome to the robot's. Throws if its actions must not reach the robot.
  void finish(Outcome& outcome, const Observation& observation) const;

  const Processor& processor_;
  Runner& runner_;
  ActionModel actions_;
  std::string identity_;
};

}  // namespace tachy
