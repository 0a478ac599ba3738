#pragma once

#include <atomic>
#include <mutex>
#include <thread>

#include "core/error.h"

namespace tachy::capi {

// The mutex of a model that calls listeners. A listener that asks the same model would wait for itself, so it fails.
class Turns {
 public:
  explicit Turns(const char* noun) : noun_(noun) {}

  void lock() {
    if (owner_ == std::this_thread::get_id()) throw Error("a listener cannot ask the {} that it listens to", noun_);
    mutex_.lock();
    owner_ = std::this_thread::get_id();
  }

  void unlock() {
    owner_ = std::thread::id();
    mutex_.unlock();
  }

 private:
  const char* noun_;
  std::mutex mutex_;
  std::atomic<std::thread::id> owner_;
};

}  // namespace tachy::capi
