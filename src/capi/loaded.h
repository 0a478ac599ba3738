#pragma once

#include <atomic>
#include <memory>
#include <mutex>
#include <set>
#include <thread>

#include "capi/call.h"
#include "engine/model.h"

namespace tachy::capi {

// `list` is null, or "name=value" texts that end in null. It may have "quiet", and the options of the table.
Options read_options(const char* const* list, const OptionTable& table, std::string_view noun);

// Writes each of a model's choices and warnings to stderr once, unless the options say "quiet".
class Notices {
 public:
  explicit Notices(const Options& options);
  void show(std::string_view kind, std::string_view text);

 private:
  bool quiet_;
  std::set<std::string, std::less<>> shown_;
};

// What is behind every handle of a model: the model, its runner, and the lock by which threads take turns.
class Loaded {
 public:
  // What the model said during a call.
  struct Said {
    Warnings warnings;
    std::vector<std::string> choices;
  };
  struct Answer : Said {
    Result result;
  };
  // As `tachy_painter_listener`.
  struct Listener {
    int (*function)(void* user, size_t done, size_t total) = nullptr;
    void* user = nullptr;
    std::string_view task;  // Of the progress that it hears.
  };

  // With a task that is `wanted`, it refuses a model of any other. `extra` are options of this kind of handle.
  Loaded(const char* name, const char* const* options, const Task* wanted, const OptionTable& extra = {});

  // As `Model::prepare`, whose answer it keeps.
  Warnings prepare();
  // Calls `work` when it is this thread's turn. A listener that asks the same model would wait for itself, so it fails.
  Said use(const std::function<void(Runner&)>& work);
  Answer run(const tachy_field* fields, size_t count, const Listener& listener);

  template <class TaskModel>
  [[nodiscard]] TaskModel& as() const {
    return dynamic_cast<TaskModel&>(*model_);
  }

  std::string metadata;
  std::string description;

 private:
  Source source_;
  Options options_;
  OptionTable request_;
  std::unique_ptr<Model> model_;
  Runner runner_;
  Notices notices_;
  std::mutex mutex_;
  std::atomic<std::thread::id> owner_;
};

// The body of each function that loads a model.
template <class Handle>
tachy_status make_handle(Handle** handle, const char* what, const char* model, const char* const* options,
                         const Task* wanted) {
  return call([&] {
    require(static_cast<const void*>(handle), what);
    *handle = nullptr;
    auto made = std::make_unique<Handle>(model, options, wanted);
    Warnings warnings = made->prepare();
    *handle = made.release();
    return warnings;
  });
}

template <class Handle>
void free_handle(Handle* handle) {
  if (!is_forked()) delete handle;
}

}  // namespace tachy::capi
