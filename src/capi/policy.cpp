#include "tasks/policy/policy.h"

#include <algorithm>
#include <mutex>

#include "capi/call.h"
#include "capi/fields.h"
#include "capi/notices.h"
#include "capi/options.h"
#include "core/error.h"
#include "tasks/policy/metadata.h"

using namespace tachy;
using namespace tachy::capi;

struct tachy_policy {
 public:
  tachy_policy(PolicySpec spec, const PolicyLoadOptions& options)
      : policy_(Processor(std::move(spec), options.source.tokenizer), options.engine, no_progress,
                {.with_identity = true}),
        metadata_(describe_policy(this->spec(), policy_.identity())),
        notices_(options.quiet) {
    notices_.show("using", {summary_of(this->spec())});
    notices_.show("warning", warnings());
  }

  Warnings act(std::span<const Field> fields, std::span<float> out) {
    if (const auto needed = spec().settings.chunk * spec().action_width; std::ssize(out) < needed) {
      throw Error("there is room for {} floats; expected {}, the chunk size times the action width", out.size(),
                  needed);
    }
    const Request request(fields, spec());
    const Observation& observation = request.observation();
    const std::lock_guard turn(mutex_);
    const Outcome outcome = policy_.answer(observation);
    const std::vector<float>& actions = outcome.actions;
    Warnings warnings = request.warnings();
    for (const Warnings& more :
         {policy_.processor().warnings(observation),
          policy_.processor().limits_reached(actions, observation.state, observation.continuation),
          outcome.warnings()}) {
      warnings.insert(warnings.end(), more.begin(), more.end());
    }
    notices_.show("warning", warnings);
    std::ranges::copy(actions, out.begin());
    return warnings;
  }

  [[nodiscard]] const PolicySpec& spec() const { return policy_.processor().spec(); }
  [[nodiscard]] Warnings warnings() const { return policy_.warnings(); }
  [[nodiscard]] const std::string& metadata() const { return metadata_; }

 private:
  Policy policy_;
  std::string metadata_;
  Notices notices_;
  std::mutex mutex_;
};

namespace {

PolicySpec read_spec(const char* model, const PolicyLoadOptions& chosen) {
  PolicySpec spec = read_policy(model, chosen.source);
  if (chosen.rtc_mode == ChunkingSettings::Mode::trained && spec.trained_delay == 0) {
    throw Error("rtc_mode is 'trained'; expected guided: the policy was not trained with an rtc_training_max_delay");
  }
  spec.chunking.mode = chosen.rtc_mode.value_or(spec.chunking.mode);
  spec.chunking.schedule = chosen.rtc_schedule.value_or(spec.chunking.schedule);
  spec.chunking.max_guidance = chosen.rtc_max_guidance.value_or(spec.chunking.max_guidance);
  return spec;
}

}  // namespace

tachy_status tachy_policy_load(const char* model, const char* const* options, tachy_policy** policy) {
  return call([&] {
    require(static_cast<const void*>(policy), "policy");
    *policy = nullptr;
    require(model, "model");
    const PolicyLoadOptions chosen = read_policy_options(options);
    *policy = new tachy_policy(read_spec(model, chosen), chosen);
    return (*policy)->warnings();
  });
}

tachy_status tachy_policy_describe(const char* model, const char* const* options, const char** metadata) {
  thread_local std::string last_metadata;
  return call([&] {
    require(static_cast<const void*>(metadata), "metadata");
    *metadata = nullptr;
    require(model, "model");
    const PolicySpec spec = read_spec(model, read_policy_options(options));
    last_metadata = describe_policy(spec);
    *metadata = last_metadata.c_str();
    return spec.warnings;
  });
}

void tachy_policy_free(tachy_policy* policy) {
  if (!is_forked()) delete policy;
}

const char* tachy_policy_metadata(const tachy_policy* policy) {
  return policy != nullptr ? policy->metadata().c_str() : "{}";
}

size_t tachy_policy_chunk_size(const tachy_policy* policy) {
  return policy != nullptr ? policy->spec().settings.chunk : 0;
}

size_t tachy_policy_action_width(const tachy_policy* policy) {
  return policy != nullptr ? policy->spec().action_width : 0;
}

tachy_status tachy_policy_act(tachy_policy* policy, const tachy_field* fields, size_t field_count, float* actions,
                              size_t capacity) {
  return call([&] {
    require(policy, "policy");
    require(actions, "actions");
    return policy->act(read_fields(fields, field_count), {actions, capacity});
  });
}
