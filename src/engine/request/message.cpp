#include "engine/request/message.h"

#include <algorithm>
#include <cmath>
#include <msgpack.hpp>

#include "core/error.h"

namespace tachy::wire {
namespace {

using Object = msgpack::object;
using enum msgpack::type::object_type;

constexpr size_t kMaxRepeats = 64;  // A tiny image can have a large result.
constexpr size_t kMaxFields = 4096;
constexpr size_t kMaxKeyBytes = 1024;
constexpr size_t kMaxIdBytes = 256;

// Unpacking allocates what a header announces, so a pass that allocates nothing sees first that it is really there.
struct Limits : msgpack::null_visitor {
  bool start_array(uint32_t size) { return enter(size); }
  bool start_map(uint32_t size) { return enter(2 * int64_t{size}); }
  bool end_array() { return leave(); }
  bool end_map() { return leave(); }

  bool enter(int64_t size) {
    if (++depth > kMaxDepth) throw Error("the message nests more than {} levels deep", kMaxDepth);
    values += size;
    if (values > kMaxValues) {
      throw Error("the message holds more than {} separate values; send arrays in place of long lists", kMaxValues);
    }
    return true;
  }
  bool leave() { return --depth >= 0; }

  int depth = 0;
  int64_t values = 0;
};

msgpack::object_handle unpack(std::string_view bytes) {
  Limits limits;
  size_t end = 0;
  if (!msgpack::parse(bytes.data(), bytes.size(), end, limits) || end != bytes.size()) {
    throw Error("the message is not one whole msgpack value; pack it with openpi_client.msgpack_numpy");
  }
  const auto never_copy = [](msgpack::type::object_type, size_t, void*) { return true; };
  return msgpack::unpack(bytes.data(), bytes.size(), never_copy);
}

std::optional<std::string_view> as_bytes(const Object* object) {
  if (object != nullptr && object->type == STR) return std::string_view(object->via.str.ptr, object->via.str.size);
  if (object != nullptr && object->type == BIN) return std::string_view(object->via.bin.ptr, object->via.bin.size);
  return std::nullopt;
}

std::span<const Object> items(const Object& list) { return {list.via.array.ptr, list.via.array.size}; }
std::span<const msgpack::object_kv> members(const Object& map) { return {map.via.map.ptr, map.via.map.size}; }

const Object* member(const Object& object, std::string_view key) {
  if (object.type != MAP) return nullptr;
  for (const auto& [name, value] : members(object)) {
    if (as_bytes(&name) == key) return &value;
  }
  return nullptr;
}

// A NumPy scalar is a plain value in a wrapper.
const Object& unwrap(const Object& object) {
  const Object* data = member(object, "data");
  // NOLINTNEXTLINE(bugprone-return-const-ref-from-parameter): both live as long as their message.
  return data != nullptr && member(object, "__npgeneric__") != nullptr ? *data : object;
}

bool is_array(const Object& object) { return member(object, "__ndarray__") != nullptr; }

ArrayView as_array(const Object& object, const std::string& key) {
  const auto data = as_bytes(member(object, "data"));
  const auto type = as_bytes(member(object, "dtype"));
  const Object* shape = member(object, "shape");
  const auto is_extent = [](const Object& extent) { return extent.type == POSITIVE_INTEGER && extent.via.i64 >= 0; };
  if (!data || !type || shape == nullptr || shape->type != ARRAY || shape->via.array.size > kMaxDepth ||
      !std::ranges::all_of(items(*shape), is_extent)) {
    throw Error("'{}' is a malformed array; expected its data, its dtype and a shape of whole numbers", key);
  }
  ArrayView array{.type = ElementType::parse(*type), .data = data->data()};
  for (const Object& extent : items(*shape)) array.shape.push_back(extent.via.i64);
  if (array.type.kind == ElementType::Kind::other) return {};
  const std::optional<int64_t> count = count_elements(array.shape, INT64_MAX / std::max<int64_t>(array.type.size, 1));
  if (!count || *count * array.type.size != std::ssize(*data)) {
    throw Error("'{}' has {} bytes of data, which do not make {}", key, data->size(), describe(array));
  }
  return array;
}

// Nested lists of numbers or of arrays, as `numpy.asarray` reads them.
class ListReader {
 public:
  ListReader(const std::string& key, int64_t& budget) : key_(key), budget_(budget) {}

  // False if the lists are ragged or hold anything else.
  bool read(const Object& wrapped, size_t axis = 0) {
    const Object& object = unwrap(wrapped);
    if (is_array(object)) return read_array(as_array(object, key_), axis);
    if (object.type == ARRAY) {
      return has_extent(axis, object.via.array.size) &&
             std::ranges::all_of(items(object), [&](const Object& item) { return read(item, axis + 1); });
    }
    if (object.type == BOOLEAN) {
      values.push_back(object.via.boolean);
    } else if (object.type == POSITIVE_INTEGER || object.type == NEGATIVE_INTEGER || object.type == FLOAT32 ||
               object.type == FLOAT64) {
      values.push_back(object.as<double>());
      whole = whole && object.type != FLOAT32 && object.type != FLOAT64;
    } else {
      return false;
    }
    return ends_at(axis);
  }

  Shape shape;
  std::vector<double> values;
  bool whole = true;

 private:
  bool read_array(const ArrayView& array, size_t axis) {
    const int64_t count = element_count(array.shape);
    if ((!array.type.is_integer() && !array.type.is_real()) || count > budget_) return false;
    for (const int64_t extent : array.shape) {
      if (!has_extent(axis++, extent)) return false;
    }
    budget_ -= count;
    values.resize(values.size() + count);
    read_numbers(array.type, static_cast<const std::byte*>(array.data), array.type.size, std::span(values).last(count));
    whole = whole && array.type.is_integer();
    return ends_at(axis);
  }
  // The first path to a number sets the shape, and every other must agree with it.
  bool has_extent(size_t axis, int64_t extent) {
    if (axis == shape.size() && !shape_known_) shape.push_back(extent);
    return axis < shape.size() && shape[axis] == extent;
  }
  bool ends_at(size_t axis) {
    shape_known_ = true;
    return axis == shape.size();
  }

  const std::string& key_;
  int64_t& budget_;  // Of the numbers that may be copied out of arrays.
  bool shape_known_ = false;
};

// What msgpack's packer writes to.
struct Appender {
  void write(const char* data, size_t size) { bytes.append(data, size); }
  std::string& bytes;
};

template <class Pack>
void append(std::string& bytes, Pack pack) {
  Appender appender{bytes};
  msgpack::packer packer(appender);
  pack(packer);
}

}  // namespace

class Message::Flattener {
 public:
  Flattener(Contents& contents, const OptionTable& table) : contents_(contents), table_(table) {}

  void add_members(const Object& map, const std::string& prefix) {
    for (const auto& [name, wrapped] : members(map)) {
      const std::string key = prefix + std::string(as_bytes(&name).value_or("?"));
      if (key.size() > kMaxKeyBytes) throw Error("the message has a key of more than {} bytes", kMaxKeyBytes);
      if (++keys_ > kMaxFields) throw Error("the message has more than {} keys", kMaxFields);
      const Object& value = unwrap(wrapped);
      if (value.type == NIL) continue;
      const auto option = std::ranges::find(table_, key, &Option::name);
      if (key == kRequestId) {
        set_id(value);
      } else if (value.type == MAP && !is_array(value)) {
        add_members(value, key + "/");
      } else if (value.type == ARRAY && option != table_.end() && option->repeats) {
        repeats_ += items(value).size();
        if (repeats_ > kMaxRepeats) throw Error("'{}' has more than {} items; send several requests", key, kMaxRepeats);
        for (const Object& item : items(value)) contents_.fields.push_back({key, convert(unwrap(item), key)});
      } else {
        contents_.fields.push_back({key, convert(value, key)});
      }
    }
  }

 private:
  void set_id(const Object& id) {
    const auto bytes = as_bytes(&id);
    if (bytes ? bytes->size() > kMaxIdBytes : id.type != POSITIVE_INTEGER && id.type != NEGATIVE_INTEGER) {
      throw Error("'{}' must be an integer, or a string of at most {} bytes", kRequestId, kMaxIdBytes);
    }
    contents_.packed_id.clear();
    append(contents_.packed_id, [&](auto& packer) { packer.pack(id); });
    if (bytes) {
      contents_.id = *bytes;
    } else {
      contents_.id = id.type == POSITIVE_INTEGER ? std::to_string(id.via.u64) : std::to_string(id.via.i64);
    }
  }

  decltype(Field::value) convert(const Object& value, const std::string& key) {
    if (is_array(value)) return as_array(value, key);
    if (value.type == POSITIVE_INTEGER) return keep("<u8", {}, std::vector{value.via.u64});
    if (value.type == NEGATIVE_INTEGER) return keep("<i8", {}, std::vector{value.via.i64});
    // LeRobot holds a task as a batch of one string.
    const bool single = value.type == ARRAY && value.via.array.size == 1;
    if (const auto bytes = as_bytes(single ? &unwrap(items(value)[0]) : &value)) return *bytes;

    if (const auto texts = convert_texts(value)) return *texts;

    ListReader list(key, budget_);
    if (!list.read(value) || count_elements(list.shape, INT32_MAX) != std::ssize(list.values)) return ArrayView{};
    if (list.whole && std::ranges::all_of(list.values, [](double number) { return std::abs(number) < 0x1p53; })) {
      return keep("<i8", list.shape, std::vector<int64_t>(list.values.begin(), list.values.end()));
    }
    return keep("<f8", list.shape, std::move(list.values));
  }

  // A list of strings becomes an array of them, each padded with zeros, as in NumPy. GR00T holds each in a list of one.
  std::optional<ArrayView> convert_texts(const Object& list) {
    if (list.type != ARRAY || list.via.array.size == 0) return std::nullopt;
    std::vector<std::string_view> texts;
    int64_t longest = 1;
    for (const Object& item : items(list)) {
      const auto text = as_bytes(&unwrap(item.type == ARRAY && item.via.array.size == 1 ? items(item)[0] : item));
      if (!text) return std::nullopt;
      longest = std::max(longest, std::ssize(texts.emplace_back(*text)));
    }
    const int64_t count = std::ssize(texts);
    if (count * longest > budget_) return std::nullopt;
    budget_ -= count * longest;
    std::vector<char> padded(count * longest);
    for (int64_t i = 0; i < count; ++i) std::ranges::copy(texts[i], padded.begin() + i * longest);
    return keep(fmt::format("|S{}", longest), {count}, std::move(padded));
  }

  template <class T>
  ArrayView keep(std::string_view type, const Shape& shape, std::vector<T> values) {
    const auto kept = std::make_shared<const std::vector<T>>(std::move(values));
    contents_.numbers.push_back(kept);
    return {.type = ElementType::parse(type), .shape = shape, .data = kept->data()};
  }

  Contents& contents_;
  const OptionTable& table_;
  size_t repeats_ = 0;
  size_t keys_ = 0;
  int64_t budget_ = kMaxValues;
};

Message::Message(std::string_view bytes, const OptionTable& table) {
  const msgpack::object_handle root = unpack(bytes);
  if (root->type != MAP || is_array(*root)) throw Error("the message is no map; expected a request's keys and values");
  Flattener(contents_, table).add_members(*root, "");
}

MessageWriter& MessageWriter::map(size_t size) {
  append(bytes_, [&](auto& packer) { packer.pack_map(size); });
  return *this;
}

MessageWriter& MessageWriter::list(size_t size) {
  append(bytes_, [&](auto& packer) { packer.pack_array(size); });
  return *this;
}

MessageWriter& MessageWriter::text(std::string_view value) {
  append(bytes_, [&](auto& packer) { packer.pack_str(value.size()); });
  return packed(value);
}

MessageWriter& MessageWriter::binary(std::string_view value) {
  append(bytes_, [&](auto& packer) { packer.pack_bin(value.size()); });
  return packed(value);
}

MessageWriter& MessageWriter::integer(int64_t value) {
  append(bytes_, [&](auto& packer) { packer.pack_int64(value); });
  return *this;
}

MessageWriter& MessageWriter::array(std::span<const float> values, const Shape& shape) {
  return array(std::as_bytes(values), "<f4", shape);
}

MessageWriter& MessageWriter::array(std::span<const uint8_t> values, const Shape& shape) {
  return array(std::as_bytes(values), "|u1", shape);
}

MessageWriter& MessageWriter::packed(std::string_view value) {
  bytes_ += value;
  return *this;
}

MessageWriter& MessageWriter::array(std::span<const std::byte> data, std::string_view type, const Shape& shape) {
  map(4).binary("__ndarray__");
  append(bytes_, [](auto& packer) { packer.pack_true(); });
  binary("data").binary({reinterpret_cast<const char*>(data.data()), data.size()});
  binary("dtype").text(type).binary("shape").list(shape.size());
  for (const int64_t extent : shape) integer(extent);
  return *this;
}

}  // namespace tachy::wire
