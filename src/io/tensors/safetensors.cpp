#include "io/tensors/safetensors.h"

#include <fmt/ranges.h>

#include <algorithm>
#include <array>
#include <bit>
#include <cstring>
#include <limits>
#include <nlohmann/json.hpp>

#include "core/write_file.h"
#include "io/file.h"
#include "io/json.h"
#include "quant/formats.h"

namespace tachy::io {
namespace {

static_assert(std::endian::native == std::endian::little, "tensors are used as the file stores them");

constexpr uint64_t kMaxHeaderBytes = 32 << 20;  // Gemma 4 26B's quantised experts are 46,000 tensors, and take 7 MB.
constexpr int64_t kMaxInteger = std::numeric_limits<int64_t>::max();

struct Type {
  std::string_view name;
  DType dtype;
};
// The widest first, which is the order that keeps a file's tensors aligned.
constexpr std::array kTypes{Type{"F32", DType::f32},      Type{"BF16", DType::bf16}, Type{"F8_E4M3", DType::e4m3},
                            Type{"F8_E8M0", DType::e8m0}, Type{"I8", DType::i8},     Type{"U8", DType::u8}};

float from_f16(uint16_t bits) {
  const uint32_t magnitude = (bits & 0x7FFFU) << 13;
  const bool is_finite = (bits & 0x7C00U) != 0x7C00U;
  const float value =
      is_finite ? std::bit_cast<float>(magnitude) * 0x1p112F : std::bit_cast<float>(magnitude | 0x7F800000U);
  return (bits & 0x8000U) != 0 ? -value : value;
}

template <class Stored>
float from_number(Stored value) {
  return static_cast<float>(value);
}

template <class Stored, float (*kConvert)(Stored) = from_number<Stored>>
HostTensor as_f32(const HostTensor& tensor) {
  std::vector<float> values(element_count(tensor.shape));
  for (size_t i = 0; i < values.size(); ++i) {
    Stored element{};
    std::memcpy(&element, tensor.data.get() + i * sizeof element, sizeof element);
    values[i] = kConvert(element);
  }
  return HostTensor::from(DType::f32, tensor.shape, std::move(values));
}

struct OtherType {
  std::string_view name;
  int64_t size;
  HostTensor (*convert)(const HostTensor&);
};
constexpr std::array kOtherTypes{OtherType{"F16", 2, as_f32<uint16_t, from_f16>},
                                 OtherType{"F64", 8, as_f32<double>},
                                 OtherType{"I64", 8, as_f32<int64_t>},
                                 OtherType{"I32", 4, as_f32<int32_t>},
                                 OtherType{"I16", 2, as_f32<int16_t>},
                                 OtherType{"BOOL", 1, as_f32<uint8_t>}};

// A tensor's place, counted from the end of the header.
struct Extent {
  int64_t begin = 0;
  int64_t end = 0;
  std::string name;

  auto operator<=>(const Extent&) const = default;
};

DType read_dtype(const Json& dtype) {
  const auto* found = std::ranges::find(kTypes, dtype.string(), &Type::name);
  if (found != kTypes.end()) return found->dtype;
  throw dtype.unexpected("F32 or BF16, or the bytes of quantised weights; save the tensors as float32 or bfloat16");
}

Shape read_shape(const Json& sizes, int64_t element_bytes) {
  Shape shape;
  int64_t bytes = element_bytes;
  for (const Json& size : sizes.items()) {
    shape.push_back(size.integer(0, kMaxInteger));
    if (__builtin_mul_overflow(bytes, shape.back(), &bytes)) throw sizes.unexpected("a size that fits 64 bits");
  }
  return shape;
}

Extent read_extent(const Json& offsets, const std::string& name, int64_t bytes) {
  const std::vector<Json> ends = offsets.items();
  if (ends.size() != 2) throw offsets.unexpected("a start and an end");
  Extent extent{ends[0].integer(0, kMaxInteger), ends[1].integer(0, kMaxInteger), name};
  if (extent.end - extent.begin != bytes) throw offsets.unexpected(fmt::format("the {} bytes of its shape", bytes));
  return extent;
}

// Early writers did not pad the header, which leaves tensors at odd addresses. Only those are copied.
void align(HostTensor& tensor) {
  if (reinterpret_cast<uintptr_t>(tensor.data.get()) % size_of(tensor.dtype) == 0) return;
  const std::span<const std::byte> bytes = tensor.as<std::byte>();
  tensor = HostTensor::from(tensor.dtype, tensor.shape, std::vector(bytes.begin(), bytes.end()));
}

// The header, and where the tensors start.
std::pair<Json, size_t> read_header(const MappedFile& file, const std::filesystem::path& path) {
  uint64_t header_bytes = 0;
  std::memcpy(&header_bytes, file.data.get(), std::min(file.size, sizeof header_bytes));
  if (header_bytes > kMaxHeaderBytes) {
    throw Error("{} is not a safetensors file: it declares a header of {} bytes; expected at most {}", path.string(),
                header_bytes, kMaxHeaderBytes);
  }
  const size_t body = sizeof header_bytes + header_bytes;
  if (body > file.size) throw Error("{} is truncated inside its header; download or copy it again", path.string());
  return {Json::parse(file.bytes().substr(sizeof header_bytes, header_bytes), path.string() + "'s header"), body};
}

// A download of one variant's weights still brings the other variants' indexes.
bool has_weights(const std::filesystem::path& file) {
  if (!exists(file) || file.extension() != ".json") return exists(file);
  return std::ranges::any_of(Json::read(file)["weight_map"].members(),
                             [&](const auto& entry) { return exists(file.parent_path() / entry.second.string()); });
}

// The variants that differ only in the tensors' type. diffusers used to put the name before "index".
std::vector<std::string> find_variants(const std::filesystem::path& folder, const std::string& stem) {
  std::vector<std::string> found;
  for (const char* variant : {"fp16", "bf16", "fp32"}) {
    const std::array names{fmt::format("{}.{}.safetensors", stem, variant),
                           fmt::format("{}.safetensors.index.{}.json", stem, variant),
                           fmt::format("{}.safetensors.{}.index.json", stem, variant)};
    const auto* name = std::ranges::find_if(names, [&](const std::string& each) { return has_weights(folder / each); });
    if (name != names.end()) found.push_back(*name);
  }
  return found;
}

}  // namespace

Tensors read_safetensors(const std::filesystem::path& path, OtherTypes others) {
  const MappedFile file = map_file(path);
  const auto [header, body] = read_header(file, path);
  Tensors tensors;
  std::vector<Extent> extents;
  std::map<std::string, const OtherType*> to_convert;
  for (const auto& [name, entry] : header.members()) {
    if (name == "__metadata__") continue;
    const auto* other = std::ranges::find(kOtherTypes, entry["dtype"].string(), &OtherType::name);
    const bool converts = other != kOtherTypes.end() && (others == OtherTypes::convert ||
                                                         (others == OtherTypes::convert_f16 && other->name == "F16"));
    if (converts) to_convert[name] = other;
    const DType dtype = converts ? DType::u8 : read_dtype(entry["dtype"]);
    const int64_t size = converts ? other->size : size_of(dtype);
    tensors[name] = {dtype, read_shape(entry["shape"], size)};
    extents.push_back(read_extent(entry["data_offsets"], name, size * element_count(tensors[name].shape)));
  }

  std::ranges::sort(extents);
  int64_t next = 0;
  for (const auto& [begin, end, name] : extents) {
    if (begin != next) {
      throw Error("{} is damaged: tensor {} starts at offset {}; expected {}, where the one before it ends",
                  path.string(), name, begin, next);
    }
    if (body + end > file.size) {
      throw Error("{} is truncated at tensor {}: it has {} bytes; expected {}. Download or copy it again",
                  path.string(), name, file.size, body + extents.back().end);
    }
    tensors[name].data = {file.data, file.data.get() + body + begin};
    align(tensors[name]);
    next = end;
  }
  for (const auto& [name, type] : to_convert) tensors[name] = type->convert(tensors[name]);
  return tensors;
}

std::optional<std::string> read_metadata(const std::filesystem::path& path, const std::string& key) {
  const std::optional<Json> notes = read_header(map_file(path), path).first.find("__metadata__");
  const std::optional<Json> note = notes ? notes->find(key) : std::nullopt;
  return note ? std::optional(note->string()) : std::nullopt;
}

void write_safetensors(const std::filesystem::path& path, const Tensors& tensors) {
  nlohmann::json index = nlohmann::json::object();
  std::vector<std::string_view> pieces(2);  // The header's size and the header, then the tensors.
  int64_t end = 0;
  for (const Type& type : kTypes) {
    for (const auto& [name, tensor] : tensors) {
      if (tensor.dtype != type.dtype) continue;
      index[name] = {{"dtype", type.name}, {"shape", tensor.shape}, {"data_offsets", {end, end + tensor.bytes()}}};
      pieces.emplace_back(tensor.as<char>().data(), tensor.bytes());
      end += tensor.bytes();
    }
  }
  if (index.size() != tensors.size()) throw Error("cannot write {}: a tensor's type has no name there", path.string());
  std::string header = index.dump();
  header.resize(round_up(std::ssize(header), 8), ' ');
  const auto size = std::bit_cast<std::array<char, 8>>(uint64_t{header.size()});
  pieces[0] = {size.data(), size.size()};
  pieces[1] = header;
  write_file(path, pieces);
}

std::filesystem::path find_weights(const std::filesystem::path& folder, const std::string& stem) {
  std::filesystem::path whole = folder / (stem + ".safetensors");
  const std::filesystem::path index = folder / (stem + ".safetensors.index.json");
  if (exists(whole)) return whole;
  const std::vector<std::string> variants = find_variants(folder, stem);
  if (variants.empty() || has_weights(index)) return exists(index) ? index : whole;
  if (variants.size() == 1) return folder / variants.front();
  throw Error("{} holds several variants of its weights, {}; expected one. Move the others out of the folder",
              folder.string(), fmt::join(variants, " and "));
}

std::vector<std::string> read_tensor_names(const std::filesystem::path& path) {
  const bool is_index = path.extension() == ".json";
  const Json list = is_index ? Json::read(path)["weight_map"] : read_header(map_file(path), path).first;
  std::vector<std::string> names;
  for (const auto& [name, entry] : list.members()) names.push_back(name);
  return names;
}

Tensors read_weights(const std::filesystem::path& path, OtherTypes others) {
  if (path.extension() != ".json") return read_safetensors(path, others);
  std::map<std::string, Tensors> shards;
  Tensors tensors;
  for (const auto& [name, shard] : Json::read(path)["weight_map"].members()) {
    const std::string file = shard.string();
    if (file.find('/') != std::string::npos) throw shard.unexpected("the name of a file beside the index");
    if (!shards.contains(file)) shards[file] = read_safetensors(path.parent_path() / file, others);
    auto found = shards[file].extract(name);
    if (!found) throw shard.unexpected("a shard that holds this tensor; download or copy them all again");
    tensors.insert(std::move(found));
  }
  for (const auto& [file, rest] : shards) {
    if (rest.empty()) continue;
    throw Error("{} does not list tensor {} of {}; use the index and the shards of one training run", path.string(),
                rest.begin()->first, file);
  }
  return tensors;
}

std::vector<float> to_floats(const HostTensor& tensor) {
  std::vector<float> values(element_count(tensor.shape));
  for (int64_t i = 0; i < std::ssize(values); ++i) values[i] = load_element(tensor.dtype, tensor.data.get(), i);
  return values;
}

}  // namespace tachy::io
