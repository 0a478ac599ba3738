#include "tasks/policy/policy.h"

#include <algorithm>

#include "capi/loaded.h"
#include "tasks/policy/metadata.h"

using namespace tachy;
using namespace tachy::capi;

struct tachy_policy : Loaded {
  tachy_policy(const char* model, const char* const* options) : Loaded(model, options, &policy::kTask) {
    const auto load = [&](Runner& runner) {
      metadata = describe_policy(spec, Policy(as<PolicyModel>(), runner, {.with_identity = true}).identity());
      runner.reporter.log("using", summary_of(spec));
      runner.reporter.log_all("warning", spec.warnings);
    };
    warnings = use(load).warnings;
  }

  const PolicySpec& spec = as<PolicyModel>().spec();
  std::string metadata;
  Warnings warnings;
};

tachy_status tachy_policy_load(const char* model, const char* const* options, tachy_policy** policy) {
  return make_handle(policy, "policy", model, options);
}

tachy_status tachy_policy_describe(const char* model, const char* const* options, const char** metadata) {
  thread_local std::string last_metadata;
  return call([&] {
    require(static_cast<const void*>(metadata), "metadata");
    *metadata = nullptr;
    const Loaded opened(model, options, &policy::kTask);
    const PolicySpec& spec = opened.as<PolicyModel>().spec();
    last_metadata = describe_policy(spec);
    *metadata = last_metadata.c_str();
    return spec.warnings;
  });
}

void tachy_policy_free(tachy_policy* policy) {
  if (!is_forked()) delete policy;
}

const char* tachy_policy_metadata(const tachy_policy* policy) {
  return policy != nullptr ? policy->metadata.c_str() : "{}";
}

size_t tachy_policy_chunk_size(const tachy_policy* policy) {
  return policy != nullptr ? policy->spec.settings.chunk : 0;
}

size_t tachy_policy_action_width(const tachy_policy* policy) {
  return policy != nullptr ? policy->spec.action_width : 0;
}

tachy_status tachy_policy_act(tachy_policy* policy, const tachy_field* fields, size_t field_count, float* actions,
                              size_t capacity) {
  return call([&] {
    require(policy, "policy");
    require(actions, "actions");
    const size_t needed = tachy_policy_chunk_size(policy) * tachy_policy_action_width(policy);
    if (capacity < needed) {
      throw Error("there is room for {} floats; expected {}, the chunk size times the action width", capacity, needed);
    }
    const Loaded::Answer answer = policy->run(fields, field_count, {});
    std::copy_n(static_cast<const float*>(std::get<ArrayView>(answer.result.fields.front().value).data), needed,
                actions);
    return answer.warnings;
  });
}
