#include "capi/call.h"

#include <unistd.h>

#include <algorithm>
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

constexpr size_t kMaxRank = 64;  // NumPy's.

Field read_field(const tachy_field& field) {
  require(field.name, "a field's name");
  const auto refuse = [&](std::string_view cause) { return Error("the field '{}' {}", field.name, cause); };
  if (field.type == nullptr) throw refuse("has no type");
  if (field.rank > kMaxRank) throw refuse(fmt::format("has {} axes; the limit is {}", field.rank, kMaxRank));
  if (field.rank > 0 && field.shape == nullptr) throw refuse("has a rank but no shape");
  Shape shape(field.shape, field.shape + field.rank);
  if (std::ranges::any_of(shape, [](int64_t extent) { return extent < 0; })) throw refuse("has a negative extent");
  if (field.data == nullptr && std::ranges::count(shape, 0) == 0) throw refuse("has no data");

  const std::string_view type = field.type;
  const auto* characters = static_cast<const char*>(field.data);
  if (type == TACHY_TEXT) {
    if (field.rank != 0) throw refuse("is text, whose rank is 0; for text with a length, use TACHY_BYTES");
    return {field.name, std::string_view(characters)};
  }
  if (type == TACHY_BYTES) {
    if (field.rank != 1 || field.strides != nullptr) throw refuse("is bytes, which have rank 1 and no strides");
    return {field.name, std::string_view(characters, shape[0])};
  }
  Shape strides = field.strides != nullptr ? Shape(field.strides, field.strides + field.rank) : Shape();
  return {field.name, ArrayView{ElementType::parse(type), std::move(shape), std::move(strides), field.data}};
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

std::vector<Field> read_fields(const tachy_field* fields, size_t count) {
  if (count > 0) require(fields, "fields");
  std::vector<Field> read(count);
  std::ranges::transform(std::span(fields, count), read.begin(), read_field);
  return read;
}

bool is_forked() {
  static const pid_t first = getpid();
  return getpid() != first;
}

}  // namespace tachy::capi

const char* tachy_version() { return TACHY_VERSION; }
const char* tachy_last_error() { return tachy::capi::last.error.c_str(); }
const char* const* tachy_last_warnings() { return tachy::capi::last.warning_list.data(); }
