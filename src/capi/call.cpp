#include "capi/call.h"

#include <unistd.h>

#include <new>

#include "core/error.h"
#include "io/text/printable.h"

namespace tachy::capi {
namespace {

struct Outcome {
  std::string error;
  Warnings warnings;
  std::vector<const char*> warning_list{nullptr};
};

thread_local Outcome last;

tachy_status fail(tachy_status status, const char* message) {
  last = {.error = io::printable(message)};
  return status;
}

}  // namespace

tachy_status call(const std::function<Warnings()>& body) noexcept {
  try {
    if (is_forked()) {
      throw Error("tachy cannot run in a fork of a process that has used it; start workers with spawn, or load later");
    }
    last = {.warnings = body()};
    for (std::string& text : last.warnings) {
      text = io::printable(text);
      last.warning_list.insert(last.warning_list.end() - 1, text.c_str());
    }
    return TACHY_OK;
  } catch (const DeviceError& error) {
    return fail(TACHY_DEVICE_ERROR, error.what());
  } catch (const std::bad_alloc&) {
    return fail(TACHY_ERROR, "out of memory; `tachy inspect MODEL` shows how much each precision needs");
  } catch (const std::exception& error) {
    return fail(TACHY_ERROR, error.what());
  }
}

void require(const void* pointer, const char* name) {
  if (pointer == nullptr) throw Error("{} is NULL", name);
}

bool is_forked() {
  static const pid_t first = getpid();
  return getpid() != first;
}

}  // namespace tachy::capi

const char* tachy_version() { return TACHY_VERSION; }
const char* tachy_last_error() { return tachy::capi::last.error.c_str(); }
const char* const* tachy_last_warnings() { return tachy::capi::last.warning_list.data(); }
