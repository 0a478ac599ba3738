#include "cli/samples.h"

#include <algorithm>

#include "accuracy/clip_subject.h"
#include "accuracy/policy_subject.h"
#include "cli/records.h"
#include "cli/terminal.h"
#include "core/error.h"
#include "engine/checks.h"
#include "io/hub.h"
#include "runtime/model_kind.h"
#include "tasks/policy/metadata.h"

namespace tachy::cli {
namespace {

constexpr size_t kUsualRecords = 200;
// A window takes a second or more in FP8, and 300 MB.
constexpr size_t kUsualWindows = 4;
constexpr size_t kMostWindows = 32;

void warn(Samples& samples, const std::vector<std::string>& warnings) {
  for (const std::string& warning : warnings) {
    if (std::ranges::count(samples.warnings, warning) == 0) notify("warning", samples.warnings.emplace_back(warning));
  }
}

Samples read_records(const DataArguments& data) {
  if (data.has_video_flags) throw Error("{} is no Cosmos3 pipeline; leave out the flags for videos", data.model);
  Processor processor = open_policy(data.model, data.source);
  processor.allow_every_risk();
  notify("using", summary_of(processor.spec()));
  const std::vector<std::filesystem::path> files = serve::run_files(data.data);
  size_t total = 0;
  for (const std::filesystem::path& file : files) {
    for (serve::RecordingReader reader(file); reader.next();) ++total;
  }
  const std::vector<size_t> chosen = accuracy::spread(data.samples.value_or(kUsualRecords), total);
  Samples samples{.joints = processor.spec().action_width};
  std::vector<Observation> observations;
  std::vector<std::vector<float>> actions;
  size_t index = 0;
  for_each_record(files, [&](const std::string& name, const serve::Run& /*run*/, const serve::Record& record) {
    if (!std::ranges::binary_search(chosen, index++)) return;
    std::ignore = processor.prepare(record.observation);
    if (record.action_width() != samples.joints || !all_finite(record.actions)) {
      throw Error("its actions are not [{}, {}] finite numbers, as this policy's are", processor.spec().settings.chunk,
                  samples.joints);
    }
    warn(samples, processor.warnings(record.observation));
    samples.names.push_back(name);
    samples.prompts.push_back(record.observation.prompt);
    observations.push_back(record.observation);
    actions.push_back(record.actions);
  });
  auto subject = std::make_unique<accuracy::PolicySubject>(processor, std::move(observations));
  samples.recorded = [policy = subject.get(), actions](const accuracy::Chunks& own) {
    return policy->adopt(actions, own);
  };
  samples.subject = std::move(subject);
  return samples;
}

Samples read_windows(const std::filesystem::path& folder, const DataArguments& data) {
  if (data.source.robot || data.source.tokenizer)
    throw Error("--robot and --tokenizer are not for Cosmos3; leave them out");
  if (data.samples > kMostWindows)
    throw Error("--samples is {}; expected at most {} windows", *data.samples, kMostWindows);
  ClipWindows windows(CaptionTokenizer(folder), data.video, {std::filesystem::path(data.data), data.prompt});
  for (const std::string& choice : windows.choices()) notify("using", choice);
  Samples samples{.joints = windows.task().domain.width};
  warn(samples, windows.warnings());
  const std::vector<size_t> chosen = accuracy::spread(data.samples.value_or(kUsualWindows), windows.count());
  std::vector<ClipRequest> requests;
  ClipRequest request;
  for (size_t index = 0; windows.next(request); ++index) {
    show_progress("Decoding", static_cast<int64_t>(index) + 1, windows.count());
    if (!std::ranges::binary_search(chosen, index)) continue;
    samples.names.push_back(fmt::format("window {}", index + 1));
    samples.prompts.push_back(data.prompt.value_or(""));
    requests.push_back(request);
  }
  samples.subject = std::make_unique<accuracy::ClipSubject>(folder, windows.task(), std::move(requests));
  return samples;
}

}  // namespace

Samples read_samples(const DataArguments& data) {
  const std::optional<std::filesystem::path> folder = io::find_model(data.model);
  return folder && kind_of(*folder) == ModelKind::video ? read_windows(*folder, data) : read_records(data);
}

}  // namespace tachy::cli
