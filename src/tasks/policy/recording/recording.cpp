#include "tasks/policy/recording/recording.h"

#include <xxhash.h>

#include <algorithm>
#include <charconv>
#include <cstring>

#include "core/error.h"
#include "engine/request/message.h"
#include "tasks/policy/request.h"

namespace tachy {
namespace {

namespace fs = std::filesystem;
using Kind = ElementType::Kind;

constexpr std::string_view kMagic = "tachy recording, version ";
constexpr std::string_view kVersion = "1\n";
constexpr std::string_view kExtension = ".tachy";
constexpr std::string_view kImages = "images/";

// It stands before each msgpack map.
struct BlockHeader {
  uint64_t size;
  uint64_t inverted_size;  // Tells a damaged size from a block that was cut short.
  uint64_t hash;
};

wire::MessageWriter start_block() {
  wire::MessageWriter writer;
  writer.packed(std::string(sizeof(BlockHeader), '\0'));
  return writer;
}

std::string finish_block(wire::MessageWriter& writer) {
  std::string block = writer.take();
  const uint64_t size = block.size() - sizeof(BlockHeader);
  const BlockHeader header{size, ~size, XXH3_64bits(block.data() + sizeof header, size)};
  std::memcpy(block.data(), &header, sizeof header);
  return block;
}

// A block's fields. A key that is not known is ignored, so a later release may add some.
class Block {
 public:
  explicit Block(std::string_view bytes) : message_(bytes) {}

  [[nodiscard]] const wire::Message& message() const { return message_; }
  [[nodiscard]] bool has(std::string_view key) const { return find(key) != nullptr; }

  [[nodiscard]] std::string text(std::string_view key) const { return std::string(get<std::string_view>(key)); }

  [[nodiscard]] int64_t natural(std::string_view key, int64_t lowest = 0, int64_t highest = INT64_MAX) const {
    const auto value = static_cast<int64_t>(*read_natural(array(key, Kind::natural, 8, 0)));
    if (value < lowest || value > highest) throw malformed(key);
    return value;
  }

  [[nodiscard]] const ArrayView& floats(std::string_view key, size_t rank) const {
    return array(key, Kind::real, 4, rank);
  }

  [[nodiscard]] Frame frame(std::string_view key, std::shared_ptr<const void> owner) const {
    const ArrayView& pixels = array(key, Kind::natural, 1, 3);
    if (pixels.shape[2] != 3) throw malformed(key);
    const std::span rgb(static_cast<const uint8_t*>(pixels.data), element_count(pixels.shape));
    return {pixels.shape[0], pixels.shape[1], rgb, std::move(owner)};
  }

  static Error malformed(std::string_view key) { return Error("'{}' is missing or malformed", key); }

 private:
  [[nodiscard]] const Field* find(std::string_view key) const {
    const auto found = std::ranges::find(message_.fields(), key, &Field::key);
    return found != message_.fields().end() ? &*found : nullptr;
  }

  template <class T>
  [[nodiscard]] const T& get(std::string_view key) const {
    const Field* field = find(key);
    if (field == nullptr || !std::holds_alternative<T>(field->value)) throw malformed(key);
    return std::get<T>(field->value);
  }

  [[nodiscard]] const ArrayView& array(std::string_view key, Kind kind, int64_t size, size_t rank) const {
    const auto& found = get<ArrayView>(key);
    if (found.type.kind != kind || found.type.size != size || found.shape.size() != rank) throw malformed(key);
    if (rank > 1 && element_count(found.shape) == 0) throw malformed(key);
    return found;
  }

  wire::Message message_;
};

RecordedRun decode_run(const Block& block) {
  return {block.text("version"),
          block.text("model"),
          block.text("device"),
          block.text("precision"),
          block.text("kernels"),
          block.natural("max_batch", 1, kMaxBatch),
          block.has("calibration") ? block.text("calibration") : "",
          block.has("build") ? block.text("build") : "",
          block.has("source") ? block.text("source") : ""};
}

Record decode_record(const Block& block, const std::shared_ptr<const void>& owner) {
  Record record{.time_ns = block.natural("time_ns"),
                .connection = block.natural("connection"),
                .request_id = block.message().id(),
                .observation = {.state = read_floats(block.floats(keys::kState, 1)),
                                .prompt = block.text(keys::kPrompt),
                                .noise = read_floats(block.floats(keys::kNoise, 2))},
                .actions = read_floats(block.floats("actions", 2)),
                .chunk = block.floats("actions", 2).shape[0],
                .batch = block.natural("batch", 1),
                .name = block.has("name") ? block.text("name") : ""};
  for (const char* key : {"episode", "frame"}) {
    if (block.has(key)) record.place.emplace_back(key, block.natural(key));
  }
  if (block.floats(keys::kNoise, 2).shape[0] != record.chunk) throw Block::malformed(keys::kNoise);
  for (const Field& field : block.message().fields()) {
    if (!field.key.starts_with(kImages)) continue;
    record.observation.images.emplace_back(field.key.substr(kImages.size()), block.frame(field.key, owner));
  }
  if (block.has(keys::kPrevious)) {
    const ArrayView& previous = block.floats(keys::kPrevious, 2);
    if (previous.shape[1] != record.action_width()) throw Block::malformed(keys::kPrevious);
    record.observation.continuation = {read_floats(previous), block.natural(keys::kDelay, 0, INT32_MAX)};
    if (block.has(keys::kHorizon))
      record.observation.continuation->horizon = block.natural(keys::kHorizon, 0, INT32_MAX);
  }
  return record;
}

}  // namespace

std::string encode_head(const RecordedRun& run) {
  wire::MessageWriter writer = start_block();
  writer.map(6 + !run.calibration.empty() + !run.build.empty())
      .text("version")
      .text(run.version)
      .text("model")
      .binary(run.model)
      .text("device")
      .text(run.device);
  writer.text("precision")
      .text(run.precision)
      .text("kernels")
      .text(run.kernels)
      .text("max_batch")
      .integer(run.max_batch);
  if (!run.calibration.empty()) writer.text("calibration").text(run.calibration);
  if (!run.build.empty()) writer.text("build").text(run.build);
  return fmt::format("{}{}{}", kMagic, kVersion, finish_block(writer));
}

std::string encode_record(const Record& record) {
  const Observation& observation = record.observation;
  const auto& continuation = observation.continuation;
  wire::MessageWriter writer = start_block();
  writer.map(9 + (continuation ? 2 + continuation->horizon.has_value() : 0));
  writer.text("time_ns").integer(record.time_ns).text("connection").integer(record.connection);
  writer.text(wire::kRequestId).binary(record.request_id).text("batch").integer(record.batch);
  writer.text("images").map(observation.images.size());
  for (const auto& [name, frame] : observation.images)
    writer.text(name).array(frame.rgb, {frame.height, frame.width, 3});
  writer.text(keys::kState).array(observation.state, {std::ssize(observation.state)});
  writer.text(keys::kPrompt).text(observation.prompt);
  writer.text(keys::kNoise).array(observation.noise, {record.chunk, std::ssize(observation.noise) / record.chunk});
  const int64_t width = record.action_width();
  if (continuation) {
    writer.text(keys::kPrevious).array(continuation->previous, {std::ssize(continuation->previous) / width, width});
    writer.text(keys::kDelay).integer(continuation->delay);
    if (continuation->horizon) writer.text(keys::kHorizon).integer(*continuation->horizon);
  }
  writer.text("actions").array(record.actions, {record.chunk, width});
  return finish_block(writer);
}

std::optional<int64_t> run_number(const fs::path& file) {
  const std::string stem = file.stem().string();
  uint32_t number = 0;
  const auto [end, failure] = std::from_chars(stem.data(), stem.data() + stem.size(), number);
  if (file.extension() != kExtension || failure != std::errc() || *end != '\0') return std::nullopt;
  return number;
}

fs::path run_file(const fs::path& folder, int64_t number) {
  return folder / fmt::format("{:06}{}", number, kExtension);
}

std::vector<fs::path> run_files(const fs::path& path) {
  if (!fs::is_directory(path)) return {path};
  std::vector<fs::path> files;
  for (const fs::path& file : fs::directory_iterator(path)) {
    // A copy through macOS leaves a hidden twin of each file.
    if (file.extension() == kExtension && !file.filename().string().starts_with('.')) files.push_back(file);
  }
  if (files.empty())
    throw Error("{} holds no {} file; record one with `tachy serve --record`", path.string(), kExtension);
  std::ranges::sort(files);
  return files;
}

RecordingReader::RecordingReader(fs::path path)
    : path_(std::move(path)), file_(io::map_file(path_)), rest_(file_.bytes()) {
  if (!rest_.starts_with(kMagic)) {
    throw Error("{} is not a recording; expected a file that `tachy serve --record` wrote", path_.string());
  }
  rest_.remove_prefix(kMagic.size());
  if (!rest_.starts_with(kVersion)) {
    throw Error("{} has another format than version 1; read it with the release that wrote it, or a later one",
                path_.string());
  }
  rest_.remove_prefix(kVersion.size());
  try {
    const auto head = next_block();
    if (!head) throw Error("it ends early");
    run_ = decode_run(Block(*head));
  } catch (const Error& error) {
    throw Error("{} is damaged in its head ({}); copy it again", path_.string(), error.what());
  }
}

std::optional<Record> RecordingReader::next() {
  const size_t offset = file_.size - rest_.size();
  try {
    const auto block = next_block();
    if (!block) return std::nullopt;
    return decode_record(Block(*block), file_.data);
  } catch (const Error& error) {
    throw Error(
        "{0} is damaged in the record at byte {1} ({2}); copy it again, or keep what comes before with "
        "`truncate --size {1}`",
        path_.string(), offset, error.what());
  }
}

std::optional<std::string_view> RecordingReader::next_block() {
  BlockHeader header{};
  if (rest_.size() < sizeof header) return std::nullopt;
  std::memcpy(&header, rest_.data(), sizeof header);
  if (header.size != ~header.inverted_size) throw Error("its size is garbled");
  if (header.size > rest_.size() - sizeof header) return std::nullopt;
  const std::string_view block = rest_.substr(sizeof header, header.size);
  if (XXH3_64bits(block.data(), block.size()) != header.hash) throw Error("its checksum differs");
  rest_.remove_prefix(sizeof header + block.size());
  return block;
}

void for_each_record(const std::vector<fs::path>& files, const Log& log, const RecordVisitor& visit) {
  int64_t total = 0;
  for (const fs::path& file : files) {
    RecordingReader reader(file);
    for (int64_t number = 1; const auto record = reader.next(); ++number, ++total) {
      const std::string name = fmt::format("{}/{:06}", file.stem().string(), number);
      try {
        visit(name, reader.run(), *record);
      } catch (const Error& error) {
        if (!record->name.empty()) throw Error("{} of {}: {}", record->name, reader.run().source, error.what());
        throw Error("record {}, served by {}: {}", name, reader.run().model, error.what());
      }
    }
    if (reader.cut_short()) {
      log("warning", fmt::format("{} ends in an unfinished record, which is left out", file.string()));
    }
  }
  if (total == 0) throw Error("the recording holds no record; its server answered no request");
}

}  // namespace tachy
