// A recording as the samples of `tachy check` and `tachy calibrate`.
#include "engine/checks.h"
#include "engine/sampling.h"
#include "tasks/policy/metadata.h"
#include "tasks/policy/policy.h"
#include "tasks/policy/processing/cameras.h"
#include "tasks/policy/recording/recording.h"

namespace tachy {
namespace {

constexpr size_t kUsualRecords = 200;
constexpr size_t kUsualProbes = 4;

std::vector<float> without_padding(std::span<const float> normalized, const PolicySpec& spec) {
  std::vector<float> kept;
  for (auto row = normalized.begin(); row != normalized.end(); row += spec.settings.action_width) {
    kept.insert(kept.end(), row, row + spec.action_width);
  }
  return kept;
}

NamedImages images_of(const Observation& observation, const PolicySpec& spec) {
  NamedImages images;
  const std::vector<const Frame*> bound = bind_cameras(observation.images, spec);
  for (size_t i = 0; i < bound.size(); ++i) {
    if (bound[i] == nullptr) continue;
    const Frame seen = frame_for_model(*bound[i], spec.cameras[i], spec);
    images.emplace_back(spec.cameras[i].key, io::Image{seen.height, seen.width, {seen.rgb.begin(), seen.rgb.end()}});
  }
  return images;
}

// Only the sample that was last used is in memory.
class LastSample {
 public:
  struct Loaded {
    Observation given;
    ActionRequest prepared;
  };

  const Loaded& load(const std::shared_ptr<const RecordingReader>& place, const Processor& processor) {
    if (place == place_) return loaded_;
    const Observation given = RecordingReader(*place).next().value().observation;
    loaded_ = {given, processor.prepare(given)};
    place_ = place;
    return loaded_;
  }

 private:
  std::shared_ptr<const RecordingReader> place_;
  Loaded loaded_;
};

Sample sample_of(const std::string& name, const RecordingReader& reader, const Record& record, PolicyModel& model,
                 const std::shared_ptr<LastSample>& last) {
  const Processor& processor = model.processor();
  std::ignore = processor.prepare(record.observation);  // A bad record is refused before any weight loads.
  const auto fetch = [&processor, last, place = std::make_shared<const RecordingReader>(reader)]() -> const auto& {
    return last->load(place, processor);
  };
  const auto run = [&model, &processor, fetch](Runner& runner, const Variation& variation) {
    const auto& [given, prepared] = fetch();
    ActionRequest request = prepared;
    if (variation.seed) request.noise = seeded_noise(*variation.seed, std::ssize(request.noise));
    const std::vector<float> actions = model.load(model.every_request(1), runner).answer(request, runner).actions;
    return Output{without_padding(actions, model.spec()), processor.finish(actions, given)};
  };
  const auto recorded = [&processor, actions = record.actions, state = record.observation.state](Output own) {
    const auto theirs = without_padding(processor.normalize_actions(actions, state), processor.spec());
    const auto ours = without_padding(processor.normalize_actions(own.sent, state), processor.spec());
    for (size_t at = 0; at < ours.size(); ++at) own.normalized[at] += theirs[at] - ours[at];
    return Output{own.normalized, actions};
  };
  const auto images = [&processor, fetch] { return images_of(fetch().given, processor.spec()); };
  return {record.name.empty() ? "record " + name : record.name,
          run,
          record.observation.prompt,
          recorded,
          images,
          record.place,
          fetch};
}

}  // namespace

Samples PolicyModel::samples(const std::filesystem::path& data, const Reporter& reporter) {
  if (exists(data / "meta/info.json")) {
    throw Error(
        "{} is a LeRobot data set, which only the Python package's `tachy` command reads. Install the package "
        "with its `check` extra where LeRobot is installed, and run the command there",
        data.string());
  }
  const std::vector<std::filesystem::path> files = run_files(data);
  size_t total = 0;
  // All samples run in one plan, which has the settings of the first that continues a chunk.
  std::optional<RecordedRun> continued;
  for_each_record(files, Reporter().log,
                  [&](const std::string& /*name*/, const RecordingReader& reader, const Record& record) {
                    ++total;
                    if (!continued && record.observation.continuation) continued = reader.run();
                  });
  const ChunkingSettings own = spec_.chunking;
  if (continued) set_chunking(continued->chunking(own));
  processor().allow_every_risk();
  reporter.log("using", summary_of(spec_));
  const std::vector<size_t> chosen = spread(sample_count(kUsualRecords), total);
  Samples samples{.joints = spec_.action_width,
                  .has_noise = spec_.settings.noise_size() > 0,
                  .probes = kUsualProbes,
                  .joint_names = spec_.action_names};
  const auto last = std::make_shared<LastSample>();
  size_t index = 0;
  for_each_record(files, reporter.log,
                  [&](const std::string& name, const RecordingReader& reader, const Record& record) {
                    if (!std::ranges::binary_search(chosen, index++)) return;
                    const RecordedRun& run = reader.run();
                    if (files.size() == 1) samples.source = run.source;
                    samples.cases.push_back(sample_of(name, reader, record, *this, last));
                    const std::string served = chunking_flags(run.chunking(own));
                    if (record.observation.continuation && served != chunking_flags(spec_.chunking)) {
                      reporter.log("warning", fmt::format("some records were served with {}, and are run with {}",
                                                          served, chunking_flags(spec_.chunking)));
                    }
                    if (record.action_width() != spec_.action_width || record.chunk != spec_.settings.chunk ||
                        !all_finite(record.actions)) {
                      throw Error("its actions are not [{}, {}] finite numbers, as this policy's are",
                                  spec_.settings.chunk, spec_.action_width);
                    }
                    reporter.log_all("warning", processor().warnings(record.observation));
                  });
  samples.blueprint = blueprint();
  return samples;
}

}  // namespace tachy
