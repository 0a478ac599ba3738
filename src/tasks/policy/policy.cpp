#include "tasks/policy/policy.h"

#include <future>

#include "engine/checkpoint.h"
#include "engine/sampling.h"
#include "tasks/policy/formats/tokenizer_source.h"
#include "tasks/policy/identity.h"
#include "tasks/policy/metadata.h"
#include "tasks/policy/processing/processing.h"
#include "tasks/policy/request.h"

namespace tachy {
namespace {

constexpr auto kRtcMode = Option::choice("rtc_mode", "Real-time chunking (default: the policy's)", kChunkingModes);
constexpr auto kRtcSchedule = Option::choice("rtc_schedule", "How real-time chunking's guidance fades", kSchedules);
constexpr auto kRtcMaxGuidance = Option::number("rtc_max_guidance", "The largest gain of that guidance", 1e-30, 1e30);

// A token table may be padded to a round size.
constexpr int64_t kMaxSpareRows = 512;

void check_vocabulary(const Processor& processor, int64_t vocabulary) {
  const PolicySpec& spec = processor.spec();
  if (!spec.has_prompt()) return;
  const int64_t pieces = processor.tokenizer().size();
  if (pieces <= vocabulary && (spec.own_tokenizer || vocabulary - pieces <= kMaxSpareRows)) return;
  const std::string cause = fmt::format(
      "the tokenizer has {} pieces, but the model's vocabulary is {}; use the one it was trained with, not {}", pieces,
      vocabulary, spec.tokenizer.string());
  if (pieces > vocabulary) throw Error("{}", cause);
  refuse_unless_allowed(Risk::smaller_tokenizer, spec.allowed, cause);
}

// An outcome for each row, with nothing but the error that `work` threw for it, if any.
std::vector<Outcome> try_each(size_t rows, bool in_parallel, const std::function<void(size_t row)>& work) {
  std::vector<Outcome> outcomes(rows);
#pragma omp parallel for if (in_parallel && rows > 1)
  for (size_t row = 0; row < rows; ++row) {
    try {
      work(row);
    } catch (const std::exception& error) {
      outcomes[row].error = error.what();
    }
  }
  return outcomes;
}

void refuse_failed_row(const std::vector<Outcome>& outcomes) {
  for (size_t row = 0; row < outcomes.size(); ++row) {
    if (!outcomes[row].error.empty()) throw Error("row {}: {}", row, outcomes[row].error);
  }
}

}  // namespace

PolicyModel::PolicyModel(PolicySpec spec, const Options& options)
    : Model(options), spec_(std::move(spec)), max_batch_(options.integer(policy::kMaxBatchOption).value_or(1)) {
  if (!spec_.weights.empty()) choose_tokenizer(spec_, options.text(policy::kTokenizer));
  set_chunking(spec_.chunking);
}

void PolicyModel::set_chunking(ChunkingSettings chunking) {
  for (const Option& option : {kRtcMode, kRtcSchedule, kRtcMaxGuidance}) {
    if (!spec_.settings.continues && options_.has(option)) {
      throw Error("{} is given, but {} has no real-time chunking; leave it out", option.name, spec_.title);
    }
  }
  const auto mode = options_.choice<ChunkingSettings::Mode>(kRtcMode);
  if (mode == ChunkingSettings::Mode::trained && spec_.trained_delay == 0) {
    throw Error("rtc_mode is 'trained'; expected guided: the policy was not trained with an rtc_training_max_delay");
  }
  chunking.mode = mode.value_or(chunking.mode);
  chunking.schedule = options_.choice<ChunkingSettings::Schedule>(kRtcSchedule).value_or(chunking.schedule);
  chunking.max_guidance = static_cast<float>(options_.number(kRtcMaxGuidance).value_or(chunking.max_guidance));
  spec_.chunking = chunking;
  processor_.reset();
}

Result PolicyModel::run(Fields request, Runner& runner) {
  const Request read(request, spec_);
  Outcome outcome = Policy(*this, runner, {.max_batch = max_batch_}).answer(read.observation());
  log_warnings(read, outcome, runner.reporter);
  return {{float_field("actions", {spec_.settings.chunk, spec_.action_width}, std::move(outcome.actions))}};
}

std::vector<float> PolicyModel::run_batch(std::span<const Fields> requests, Runner& runner) {
  std::vector<std::optional<Request>> read(requests.size());
  std::vector<Observation> observations(requests.size());
  // Reading converts or decodes the frames, which is most of the host's work.
  refuse_failed_row(try_each(requests.size(), /*in_parallel=*/true, [&](size_t row) {
    observations[row] = read[row].emplace(requests[row], spec_).observation();
  }));
  const std::vector<Outcome> outcomes = Policy(*this, runner, {.max_batch = max_batch_}).act_together(observations);
  refuse_failed_row(outcomes);
  std::vector<float> actions;
  for (size_t row = 0; row < outcomes.size(); ++row) {
    log_warnings(*read[row], outcomes[row], runner.reporter);
    actions.insert(actions.end(), outcomes[row].actions.begin(), outcomes[row].actions.end());
  }
  return actions;
}

void PolicyModel::log_warnings(const Request& request, const Outcome& outcome, const Reporter& reporter) {
  const Observation& observation = request.observation();
  for (const std::vector<std::string>& warnings :
       {request.warnings(), processor().warnings(observation),
        processor().limits_reached(outcome.actions, observation.state, observation.continuation), outcome.warnings()}) {
    reporter.log_all("warning", warnings);
  }
}

std::string PolicyModel::prepare(Runner& runner) {
  const Policy policy(*this, runner, {.max_batch = max_batch_, .with_identity = true});
  runner.reporter.log("using", summary_of(spec_));
  runner.reporter.log_all("warning", spec_.warnings);
  return describe_policy(spec_, policy.identity());
}

std::string PolicyModel::metadata() const { return describe_policy(spec_); }

std::vector<std::string> PolicyModel::describe(const Reporter& reporter) {
  reporter.log_all("warning", spec_.warnings);
  std::vector<std::string> lines = network().lines;
  lines.insert(lines.begin(), fmt::format("model      {}, {}", spec_.title, spec_.weights.string()));
  std::ranges::move(describe_requests(spec_, network().vocabulary), std::back_inserter(lines));
  return lines;
}

Processor& PolicyModel::processor() {
  return processor_ ? *processor_ : processor_.emplace(spec_, options_.text(policy::kTokenizer));
}

const PolicyModel::Network& PolicyModel::network() {
  if (network_) return *network_;
  network_ = open_network();
  if (auto* checkpoint = dynamic_cast<Checkpoint*>(network_->weights.get());
      checkpoint && spec_.has_prompt() && spec_.own_tokenizer) {
    const std::filesystem::path home = checkpoint->extras.folder.lexically_normal();
    const std::filesystem::path folder = spec_.tokenizer.lexically_normal().lexically_relative(home).parent_path();
    if (!folder.empty() && *folder.begin() != "..") checkpoint->extras.subfolders.push_back(folder);
  }
  return *network_;
}

RequestRange PolicyModel::every_request(int64_t max_batch) const {
  const int64_t cameras = std::ssize(spec_.cameras);
  return {.min_cameras = spec_.settings.needs_every_camera ? cameras : 1,
          .max_cameras = cameras,
          .token_limit = spec_.token_limit,
          .min_tokens = spec_.has_prompt() ? 1 : 0,
          .max_batch = max_batch,
          .chunking = spec_.chunking};
}

Blueprint PolicyModel::blueprint_for(const RequestRange& range) {
  const auto write = [this, range] {
    Graph graph;
    for (const auto& [name, bounds] : entry_points(range)) add_entry(graph, name, bounds);
    return graph;
  };
  return {
      network().weights.get(), write,
      fmt::format("{} {} {} {} {} {} {} {}", range.min_cameras, range.max_cameras, range.token_limit, range.min_tokens,
                  range.max_tokens, range.max_batch, range.chunking.pins_rows(), range.chunking.max_guidance),
      network().wide};
}

ActionModel PolicyModel::action_model(const RequestRange& range) {
  return {spec_.settings, network().vocabulary, range, std::bind_front(&PolicyModel::launch, this)};
}

ActionModel PolicyModel::load(const RequestRange& range, Runner& runner) {
  runner.load(blueprint_for(range));
  return action_model(range);
}

std::vector<Outcome> PolicyModel::launch(std::span<const ActionRequest> batch, size_t entry, Runner& runner) {
  std::vector<Outcome> outcomes(batch.size(), {.saturated = runner.run_and_watch(entry)});
  const Ports ports = runner.ports(entry);
  const View& output = ports.entry.outputs.at("actions");
  for (int64_t slot = 0; slot < std::ssize(batch); ++slot) {
    std::vector<float>& actions = outcomes[slot].actions;
    actions.resize(spec_.settings.chunk * spec_.settings.action_width);
    ports.executor.read(output.buffer, (output.offset + slot * output.strides.front()) * size_of(output.dtype),
                        std::as_writable_bytes(std::span(actions)));
  }
  return outcomes;
}

Policy::Policy(PolicyModel& model, Runner& runner, const PolicyOptions& ready_for)
    : processor_(model.processor()), runner_(runner) {
  const PolicyModel::Network& network = model.network();
  check_vocabulary(processor_, network.vocabulary);
  // Loading finds the fingerprint too, to check a calibration. The checkpoint has them take turns.
  std::future<std::string> fingerprint;
  if (ready_for.with_identity)
    fingerprint = std::async(std::launch::async, [&] { return network.weights->fingerprint(); });
  actions_ = model.load(model.every_request(ready_for.max_batch), runner);
  if (ready_for.with_identity) identity_ = identity_of(fingerprint.get() + network.identity, processor_.spec(), runner);
}

Outcome Policy::answer(const Observation& observation) {
  Outcome outcome = actions_.answer(processor_.prepare(observation), runner_);
  finish(outcome, observation);
  return outcome;
}

std::vector<Outcome> Policy::act_together(std::span<const Observation> observations) {
  std::vector<ActionRequest> prepared(observations.size());
  // Only scaling the frames on the host is worth waking other threads for.
  std::vector<Outcome> outcomes = try_each(observations.size(), /*in_parallel=*/processor_.spec().antialias,
                                           [&](size_t i) { prepared[i] = processor_.prepare(observations[i]); });
  std::vector<ActionRequest> requests;
  std::vector<size_t> origins;
  for (size_t i = 0; i < observations.size(); ++i) {
    if (!outcomes[i].error.empty()) continue;
    requests.push_back(std::move(prepared[i]));
    origins.push_back(i);
  }
  std::vector<Outcome> normalized = actions_.act_together(requests, runner_);
  for (size_t i = 0; i < origins.size(); ++i) {
    Outcome& outcome = outcomes[origins[i]] = std::move(normalized[i]);
    // A launch reports clipping for all of its requests together, and none may fail for another's values.
    if (!outcome.saturated.empty() && outcome.batch > 1 && !processor_.spec().allowed.contains(Risk::clipping)) {
      outcome = std::move(actions_.act_together({&requests[i], 1}, runner_).front());
    }
    if (outcome.actions.empty()) continue;
    try {
      finish(outcome, observations[origins[i]]);
    } catch (const Error& error) {
      outcome.actions.clear();
      outcome.error = error.what();
    }
  }
  return outcomes;
}

void Policy::warm_up() {
  Processor lenient = processor_;
  lenient.allow_every_risk();
  const PolicySpec& spec = lenient.spec();
  Observation observation{.state = std::vector<float>(spec.state_width),
                          .prompt = "go",
                          .noise = seeded_noise(0, spec.settings.noise_size()),
                          .environment = std::vector<float>(spec.settings.environment_width),
                          .tick = 0,
                          .is_made_up = true};
  for (const Camera& camera : spec.cameras) {
    const int64_t side = spec.settings.image_size;
    io::Image grey{side > 0 ? side : camera.height, side > 0 ? side : camera.width};
    grey.rgb.assign(grey.height * grey.width * 3, 128);
    observation.images.emplace_back(camera.names.front(), frame_of(std::move(grey)));
  }
  for (size_t i = 0; i < observation.state.size(); ++i) observation.state[i] = spec.state.unnormalize(0, i);
  try {
    std::ignore = lenient.finish(actions_.answer(lenient.prepare(observation), runner_).actions, observation);
  } catch (const Error& error) {
    throw Error("the policy fails on its warm-up request: {}", error.what());
  }
}

void Policy::finish(Outcome& outcome, const Observation& observation) const {
  if (!outcome.saturated.empty()) {
    refuse_unless_allowed(Risk::clipping, processor_.spec().allowed,
                          fmt::format("at {}, {}", outcome.saturated.front(), kClipped));
  }
  outcome.actions = processor_.finish(outcome.actions, observation);
}

const Task policy::kTask{
    .name = "policy",
    .noun = "a robot policy",
    .command = "act",
    .summary = "Turn camera images, a state and a prompt into actions",
    .options = OptionTable{kRobot, kTokenizer, kRtcMode, kRtcSchedule, kRtcMaxGuidance, kMaxBatchOption, kRecord} +
               workload_options()};

}  // namespace tachy
