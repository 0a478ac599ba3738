#include "serve/transport/bodies.h"

#include <nlohmann/json.hpp>

#include "io/text/printable.h"

namespace tachy::serve {
namespace {

using Json = nlohmann::ordered_json;
using Event = nlohmann::json::parse_event_t;

// Writes each value as it is parsed, and keeps none. So a key that comes twice stays, for the model to refuse.
class Translator {
 public:
  // Returns whether the parser should keep the value.
  bool take(Event event, const nlohmann::json& value) {
    if (event == Event::object_end || event == Event::array_end) {
      close(event == Event::object_end);
      return false;
    }
    if (++values_ > wire::kMaxValues) {
      throw Error("the request has more than {} JSON values; send large arrays as base64", wire::kMaxValues);
    }
    if (!open_.empty()) ++open_.back().size;
    if (std::exchange(expects_base64_, false)) {
      const auto decoded = value.is_string() ? io::from_base64(value.get_ref<const std::string&>()) : std::nullopt;
      if (!decoded) throw Error("a 'base64' is not valid; expected a string of A-Z, a-z, 0-9, + and /, and then any =");
      bytes += wire::MessageWriter().binary(*decoded).take();
    } else if (event == Event::key && value == "base64") {
      bytes += kArrayKeys;
      open_.back().size += 2;
      expects_base64_ = open_.back().has_base64 = true;
    } else if (event == Event::key || event == Event::value) {
      nlohmann::json::to_msgpack(value, bytes);
    } else {
      if (open_.size() == wire::kMaxDepth) throw Error("the request nests more than {} levels deep", wire::kMaxDepth);
      open_.push_back({bytes.size()});
      bytes.append(kHeaderBytes, '\0');
    }
    return event != Event::value;
  }

  std::string bytes;

 private:
  static constexpr size_t kHeaderBytes = 5;  // Of a map or a list: its type, and a big-endian count.
  static constexpr std::string_view kArrayKeys =
      "\xAB__ndarray__\xC3\xA4"
      "data";  // "__ndarray__": true, "data":

  struct Container {
    size_t start = 0;
    uint32_t size = 0;  // Keys count too.
    bool has_base64 = false;
  };

  void close(bool is_map) {
    const auto [start, size, has_base64] = open_.back();
    open_.pop_back();
    const uint32_t count = is_map ? size / 2 : size;
    bytes[start] = is_map ? '\xDF' : '\xDD';
    for (size_t i = 1; i < kHeaderBytes; ++i) bytes[start + i] = static_cast<char>(count >> (32 - 8 * i));
    if (has_base64 && count == 2) bytes.erase(start, kHeaderBytes + kArrayKeys.size());  // Plain bytes.
  }

  std::vector<Container> open_;
  int64_t values_ = 0;
  bool expects_base64_ = false;
};

// From this axis on, of an array with strides.
Json nested_lists(const ArrayView& array, const std::byte* first, size_t axis) {
  if (axis == array.shape.size()) {
    double number = 0;
    read_numbers(array.type, first, 0, {&number, 1});
    return array.type.is_real() ? Json(number) : Json(static_cast<int64_t>(number));
  }
  Json list = Json::array();
  for (int64_t i = 0; i < array.shape[axis]; ++i) {
    list.push_back(nested_lists(array, first + i * array.strides[axis], axis + 1));
  }
  return list;
}

std::span<const std::byte> memory_of(const ArrayView& array) {
  return {static_cast<const std::byte*>(array.data), static_cast<size_t>(element_count(array.shape) * array.type.size)};
}

Json json_of(const Field& field, Encoding encoding) {
  if (is_image(field)) return {{"base64", io::to_base64(io::encode_png(image_in(field)))}};
  const auto& array = std::get<ArrayView>(field.value);
  const std::span<const std::byte> memory = memory_of(array);
  if (encoding != Encoding::json_base64 || array.shape.empty()) {
    return nested_lists(squeeze_to(array, array.shape.size()), memory.data(), 0);
  }
  return {{"base64", io::to_base64({reinterpret_cast<const char*>(memory.data()), memory.size()})},
          {"dtype", array.type.name()},
          {"shape", array.shape}};
}

}  // namespace

std::string json_to_msgpack(std::string_view json) try {
  Translator translator;
  std::ignore =
      nlohmann::json::parse(json, [&](int, Event event, auto& value) { return translator.take(event, value); });
  return std::move(translator.bytes);
} catch (const nlohmann::json::exception& error) {
  const std::string_view reason = error.what();  // Starts with the library's own code, in brackets.
  throw Error("the request is not valid JSON in UTF-8: {:.200}", reason.substr(reason.find(' ') + 1));
}

std::string reply_body(Encoding encoding, const wire::Message& request, Fields results,
                       const std::vector<std::string>& warnings, Json more) {
  if (!request.packed_id().empty()) more[std::string(wire::kRequestId)] = Json::from_msgpack(request.packed_id());
  for (const std::string& warning : warnings) more["warnings"].push_back(io::printable(warning));
  wire::MessageWriter writer;
  writer.map(results.size() + more.size());
  const bool as_json = encoding != Encoding::msgpack;
  for (const Field& field : results) {
    const auto* array = std::get_if<ArrayView>(&field.value);
    if (array == nullptr) {
      more[field.key] = std::get<std::string_view>(field.value);
    } else if (as_json || array->shape.empty()) {
      more[field.key] = json_of(field, encoding);
    } else {
      writer.text(field.key).array(memory_of(*array), array->type.name(), array->shape);
    }
  }
  if (as_json) return dump(more);
  std::string body = writer.take();
  for (const auto& [key, value] : more.items()) {
    Json::to_msgpack(key, body);
    Json::to_msgpack(value, body);
  }
  return body;
}

std::string error_body(const ApiError& error) {
  const auto or_null = [](const std::string& text) { return text.empty() ? Json() : Json(io::printable(text)); };
  return dump({{"error",
                {{"message", io::printable(error.what())},
                 {"type", error.outcome() == Status::failed ? "server_error" : "invalid_request_error"},
                 {"param", or_null(error.param)},
                 {"code", or_null(error.code)}}}});
}

std::string dump(const Json& value) { return value.dump(-1, ' ', false, Json::error_handler_t::replace); }

}  // namespace tachy::serve
