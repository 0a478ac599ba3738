// The typed functions of single tasks. A new task needs none: `tachy_model_load` takes every family.
#include <algorithm>

#include "capi/loaded.h"
#include "tasks/chat/json.h"
#include "tasks/chat/language_model.h"
#include "tasks/image/generator.h"
#include "tasks/policy/episode.h"
#include "tasks/policy/metadata.h"
#include "tasks/policy/policy.h"
#include "tasks/video/inverse_dynamics.h"

using namespace tachy;
using namespace tachy::capi;

struct tachy_policy : Loaded {
  tachy_policy(const char* name, const char* const* options, const Task* wanted)
      : Loaded(name, options, wanted, {policy::kMaxBatchOption}) {}

  // Returns how many floats a chunk has.
  [[nodiscard]] size_t check_room(size_t capacity) const {
    const size_t needed = spec.settings.chunk * spec.action_width;
    if (capacity >= needed) return needed;
    throw Error("there is room for {} floats; expected {}, the chunk size times the action width", capacity, needed);
  }

  const PolicySpec& spec = as<PolicyModel>().spec();
};

tachy_status tachy_policy_load(const char* model, const char* const* options, tachy_policy** policy) {
  return make_handle(policy, "policy", model, options, &tachy::policy::kTask);
}

tachy_status tachy_policy_describe(const char* model, const char* const* options, const char** metadata) {
  thread_local std::string last_metadata;
  return call([&] {
    require(static_cast<const void*>(metadata), "metadata");
    *metadata = nullptr;
    const tachy_policy opened(model, options, &policy::kTask);
    last_metadata = describe_policy(opened.spec);
    *metadata = last_metadata.c_str();
    return opened.spec.warnings;
  });
}

void tachy_policy_free(tachy_policy* policy) { free_handle(policy); }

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
    const size_t needed = policy->check_room(capacity);
    const Loaded::Answer answer = policy->run(fields, field_count, {});
    std::copy_n(static_cast<const float*>(std::get<ArrayView>(answer.result.fields.front().value).data), needed,
                actions);
    return answer.warnings;
  });
}

tachy_status tachy_policy_act_batch(tachy_policy* policy, const tachy_field* fields, const size_t* field_counts,
                                    size_t rows, float* actions, size_t capacity) {
  return call([&] {
    require(policy, "policy");
    require(field_counts, "field_counts");
    require(actions, "actions");
    const size_t each = tachy_policy_chunk_size(policy) * tachy_policy_action_width(policy);
    if (capacity / each < rows) {
      throw Error("there is room for {} floats; expected {} for each of {} rows", capacity, each, rows);
    }
    std::vector<std::vector<Field>> read(rows);
    for (size_t row = 0; row < rows; fields += field_counts[row++]) {
      try {
        read[row] = read_fields(fields, field_counts[row]);
      } catch (const Error& error) {
        throw Error("row {}: {}", row, error.what());
      }
    }
    const std::vector<Fields> requests(read.begin(), read.end());
    const auto act = [&](Runner& runner) {
      std::ranges::copy(policy->as<PolicyModel>().run_batch(requests, runner), actions);
    };
    return policy->use(act).warnings;
  });
}

struct tachy_episode {
  tachy_policy& policy;
  EpisodeHistory history{policy.spec};
};

tachy_status tachy_episode_create(tachy_policy* policy, tachy_episode** episode) {
  return call([&] {
    require(static_cast<const void*>(episode), "episode");
    *episode = nullptr;
    require(policy, "policy");
    *episode = new tachy_episode{*policy};
    return Warnings{};
  });
}

void tachy_episode_free(tachy_episode* episode) { delete episode; }

tachy_status tachy_episode_act(tachy_episode* episode, int64_t tick, const tachy_field* fields, size_t field_count,
                               float* actions, size_t capacity) {
  return call([&] {
    require(episode, "episode");
    require(actions, "actions");
    const size_t needed = episode->policy.check_room(capacity);
    const std::vector<Field> present = read_fields(fields, field_count);
    const std::vector<Field> request = episode->history.request(tick, present);
    const auto act = [&](Runner& runner) {
      const Result result = episode->policy.as<PolicyModel>().run(request, runner);
      const std::span chunk(static_cast<const float*>(std::get<ArrayView>(result.fields.front().value).data), needed);
      episode->history.observe(tick, present, chunk);
      std::ranges::copy(chunk, actions);
    };
    return episode->policy.use(act).warnings;
  });
}

tachy_status tachy_episode_observe(tachy_episode* episode, int64_t tick, const tachy_field* fields,
                                   size_t field_count) {
  return call([&] {
    require(episode, "episode");
    episode->history.observe(tick, read_fields(fields, field_count));
    return Warnings{};
  });
}

struct tachy_chat : Loaded {
  using Loaded::Loaded;

  Warnings prepare() {
    return use([&](Runner& runner) { chat = &as<LanguageModel>().chat(runner); }).warnings;
  }

  Chat* chat = nullptr;
};

tachy_status tachy_chat_load(const char* model, const char* const* options, tachy_chat** chat) {
  return make_handle(chat, "chat", model, options, &tachy::chat::kTask);
}

void tachy_chat_free(tachy_chat* chat) { free_handle(chat); }

size_t tachy_chat_context(const tachy_chat* chat) { return chat != nullptr ? chat->chat->context() : 0; }

tachy_status tachy_chat_answer(tachy_chat* chat, const char* request, tachy_chat_listener listener, void* user,
                               const char** reply) {
  thread_local std::string last_reply;
  return call([&] {
    require(static_cast<const void*>(reply), "reply");
    *reply = nullptr;
    require(chat, "chat");
    require(request, "request");
    const auto tell = [&](const ReplyPiece& piece) {
      if (listener == nullptr) return true;
      const std::string content(piece.content);  // Copies, which end in NUL.
      const std::string reasoning(piece.reasoning);
      return listener(user, content.c_str(), content.size(), reasoning.c_str(), reasoning.size()) != 0;
    };
    const ChatRequest asked = read_chat_request(io::Json::parse(request, "the request"));
    chat->use([&](Runner& /*runner*/) { last_reply = reply_json(chat->chat->answer(asked, tell)); });
    *reply = last_reply.c_str();
    return Warnings{};
  });
}

struct tachy_video_model : Loaded {
  using Loaded::Loaded;
};

tachy_status tachy_video_model_load(const char* model, const char* const* options, tachy_video_model** video_model) {
  return make_handle(video_model, "video_model", model, options, &video::kTask);
}

void tachy_video_model_free(tachy_video_model* video_model) { free_handle(video_model); }

tachy_status tachy_video_model_infer(tachy_video_model* video_model, const tachy_field* fields, size_t field_count,
                                     tachy_video_listener listener, void* user, tachy_video_actions* actions) {
  thread_local Loaded::Answer last;
  thread_local std::vector<const char*> choices;
  return call([&] {
    require(actions, "actions");
    *actions = {};
    require(video_model, "video_model");
    last = video_model->run(fields, field_count, {listener, user, kInferring});
    choices.assign(last.choices.size() + 1, nullptr);
    std::ranges::transform(last.choices, choices.begin(), [](const std::string& text) { return text.c_str(); });
    const auto& values = std::get<ArrayView>(last.result.fields[0].value);
    *actions = {static_cast<const float*>(values.data), static_cast<size_t>(values.shape[0]),
                static_cast<size_t>(values.shape[1]), number_of(last.result.fields[1]), choices.data()};
    return last.warnings;
  });
}

struct tachy_painter : Loaded {
  using Loaded::Loaded;
};

tachy_status tachy_painter_load(const char* model, const char* const* options, tachy_painter** painter) {
  return make_handle(painter, "painter", model, options, &image::kTask);
}

void tachy_painter_free(tachy_painter* painter) { free_handle(painter); }

tachy_status tachy_painter_draw(tachy_painter* painter, const tachy_field* fields, size_t field_count,
                                tachy_painter_listener listener, void* user, tachy_picture* picture) {
  thread_local Loaded::Answer last;
  return call([&] {
    require(picture, "picture");
    *picture = {};
    require(painter, "painter");
    last = painter->run(fields, field_count, {listener, user, kDrawing});
    const auto& image = std::get<ArrayView>(last.result.fields.front().value);
    *picture = {static_cast<const uint8_t*>(image.data), static_cast<size_t>(image.shape[0]),
                static_cast<size_t>(image.shape[1])};
    return last.warnings;
  });
}
