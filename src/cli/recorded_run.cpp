#include "cli/recorded_run.h"

#include <fmt/format.h>
#include <hwy/targets.h>
#include <link.h>
#include <xxhash.h>

#include <algorithm>
#include <array>
#include <filesystem>
#include <nlohmann/json.hpp>
#include <set>

#include "backends/cuda/cache.h"
#include "io/file.h"
#include "tasks/policy/metadata.h"

namespace tachy::cli {
namespace {

namespace fs = std::filesystem;
using Parts = std::set<std::string>;

std::string digest(std::string_view bytes) { return fmt::format("{:016x}", XXH3_64bits(bytes.data(), bytes.size())); }

// NVIDIA's are too large to read, and their size tells two releases apart.
int add_library(dl_phdr_info* library, size_t /*size*/, void* parts) {
  constexpr std::array kComputing{"libm.so", "libnvrtc.so", "libcublasLt.so", "libcudnn.so"};
  const std::string name = fs::path(library->dlpi_name).filename();
  if (std::ranges::any_of(kComputing, [&](const char* start) { return name.starts_with(start); })) {
    std::error_code gone;
    static_cast<Parts*>(parts)->insert(fmt::format("{} {}", name, fs::file_size(library->dlpi_name, gone)));
  }
  return 0;
}

// Of what decides the last bits of an answer, beside the model, the options and the device's name: this program, the
// libraries that compute for it, the processor's vector instructions, and the kernels that tuning and first loads
// chose.
std::string build_digest() {
  Parts parts{digest(io::map_file("/proc/self/exe").bytes()), std::to_string(hwy::SupportedTargets())};
  dl_iterate_phdr(add_library, &parts);
  std::error_code absent;
  for (const char* choices : {"tuning", "checks"}) {
    for (const fs::path& file : fs::directory_iterator(cuda::cache_folder() / choices, absent)) {
      parts.insert(digest(cuda::read_cached(file)));
    }
  }
  return digest(fmt::format("{}", fmt::join(parts, ";")));
}

// What its clients are told, and the order of each camera's channels: all that an export needs in place of the model.
std::string recorded_policy(const PolicySpec& spec, const std::string& identity) {
  auto policy = nlohmann::json::parse(describe_policy(spec, identity)).at("tachy");
  for (size_t i = 0; i < spec.cameras.size(); ++i) policy["cameras"][i]["bgr"] = spec.cameras[i].bgr;
  return policy.dump();
}

}  // namespace

RecordedRun describe_run(const std::string& model, const PolicySpec& spec, const Options& given, const Runner& runner,
                         int64_t max_batch, const std::string& identity) {
  RecordedRun run = describe_run(model, runner, max_batch);
  run.policy = recorded_policy(spec, identity);
  if (given.has({.name = "rtc_mode"})) run.rtc_mode = spec.chunking.mode;
  if (given.has({.name = "rtc_schedule"})) run.rtc_schedule = spec.chunking.schedule;
  if (given.has({.name = "rtc_max_guidance"})) run.rtc_max_guidance = spec.chunking.max_guidance;
  return run;
}

RecordedRun describe_run(const std::string& model, const Runner& runner, int64_t max_batch) {
  const Engine& engine = runner.engine();
  const EngineOptions& options = runner.options();
  return {.version = TACHY_VERSION,
          .model = model,
          .device = engine.executor().usage().device,
          .precision = std::string(precision_name(engine.precision())) + overrides_text(options.overrides),
          .kernels = std::string(kKernelsNames.at(static_cast<size_t>(options.cuda.kernels))),
          .max_batch = max_batch,
          .calibration = options.calibration ? digest_of(*options.calibration) : "",
          .build = build_digest()};
}

std::string server_of(const RecordedRun& run) {
  const auto policy = nlohmann::json::parse(run.policy, nullptr, /*allow_exceptions=*/false);
  const auto identity = policy.find("identity");
  if (identity == policy.end() || !identity->is_string()) return run.model;
  return fmt::format("{} (policy {})", run.model, identity->get<std::string>());
}

}  // namespace tachy::cli
