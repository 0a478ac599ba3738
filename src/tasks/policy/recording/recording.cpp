#include "tasks/policy/recording/recording.h"

#include <fcntl.h>
#include <unistd.h>
#include <xxhash.h>

#include <algorithm>
#include <charconv>
#include <cmath>
#include <cstring>
#include <set>

#include "core/error.h"
#include "engine/request/message.h"
#include "io/file.h"
#include "tasks/policy/request.h"

namespace tachy {
namespace {

namespace fs = std::filesystem;
using Kind = ElementType::Kind;

constexpr std::string_view kMagic = "tachy recording, version ";
constexpr std::string_view kVersion = "1\n";
constexpr std::string_view kExtension = ".tachy";
constexpr std::string_view kImages = "images/";
constexpr auto kEnvironment = "environment_state";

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

  [[nodiscard]] std::string text_or_empty(std::string_view key) const { return has(key) ? text(key) : ""; }

  template <class Enumeration>
  [[nodiscard]] std::optional<Enumeration> choice(std::string_view key, std::span<const std::string_view> names) const {
    if (!has(key)) return std::nullopt;
    const auto found = std::ranges::find(names, get<std::string_view>(key));
    if (found == names.end()) throw malformed(key);
    return static_cast<Enumeration>(found - names.begin());
  }

  [[nodiscard]] int64_t natural(std::string_view key, int64_t lowest = 0, int64_t highest = INT64_MAX) const {
    const auto value = static_cast<int64_t>(*read_natural(array(key, Kind::natural, 8, 0)));
    if (value < lowest || value > highest) throw malformed(key);
    return value;
  }

  [[nodiscard]] const ArrayView& floats(std::string_view key, size_t rank) const {
    return array(key, Kind::real, 4, rank);
  }

  [[nodiscard]] std::vector<float> floats_or_none(std::string_view key, size_t rank) const {
    return has(key) ? read_floats(floats(key, rank)) : std::vector<float>();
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
  RecordedRun run{.version = block.text("version"),
                  .model = block.text("model"),
                  .device = block.text("device"),
                  .precision = block.text("precision"),
                  .kernels = block.text("kernels"),
                  .max_batch = block.natural("max_batch", 1, kMaxBatch),
                  .calibration = block.text_or_empty("calibration"),
                  .build = block.text_or_empty("build"),
                  .source = block.text_or_empty("source"),
                  .recording = block.text_or_empty("recording"),
                  .policy = block.text_or_empty("policy"),
                  .rtc_mode = block.choice<ChunkingSettings::Mode>("rtc_mode", kChunkingModes),
                  .rtc_schedule = block.choice<ChunkingSettings::Schedule>("rtc_schedule", kSchedules)};
  if (block.has("rtc_max_guidance")) {
    run.rtc_max_guidance = read_floats(block.floats("rtc_max_guidance", 0)).front();
    if (!std::isfinite(*run.rtc_max_guidance) || *run.rtc_max_guidance <= 0) throw Block::malformed("rtc_max_guidance");
  }
  if (block.has("stopped_at")) run.stopped_at = block.natural("stopped_at");
  return run;
}

NamedFrames decode_images(const Block& block, const std::string& map, const std::shared_ptr<const void>& owner) {
  const std::string prefix = map + std::string(kImages);
  NamedFrames images;
  for (const Field& field : block.message().fields()) {
    if (field.key.starts_with(prefix))
      images.emplace_back(field.key.substr(prefix.size()), block.frame(field.key, owner));
  }
  return images;
}

std::vector<Moment> decode_history(const Block& block, const std::shared_ptr<const void>& owner) {
  constexpr size_t kMaxMoments = 1024;
  const std::string prefix = fmt::format("{}/", keys::kHistory);
  std::set<int64_t> ticks;
  for (const Field& field : block.message().fields()) {
    if (!field.key.starts_with(prefix)) continue;
    int32_t tick = -1;
    const char* end = std::from_chars(field.key.data() + prefix.size(), field.key.data() + field.key.size(), tick).ptr;
    if (tick < 0 || *end != '/' || ticks.size() > kMaxMoments) throw Block::malformed(keys::kHistory);
    ticks.insert(tick);
  }
  std::vector<Moment> history;
  for (const int64_t tick : ticks) {
    const std::string map = fmt::format("{}{}/", prefix, tick);
    history.push_back({tick, decode_images(block, map, owner), read_floats(block.floats(map + "state", 1)),
                       block.floats_or_none(map + kEnvironment, 1), block.floats_or_none(map + "actions", 2)});
  }
  return history;
}

void encode_images(wire::MessageWriter& writer, const NamedFrames& images) {
  writer.text("images").map(images.size());
  for (const auto& [name, frame] : images) writer.text(name).array(frame.rgb, {frame.height, frame.width, 3});
}

void encode_history(wire::MessageWriter& writer, const std::vector<Moment>& history, int64_t action_width) {
  writer.text(keys::kHistory).map(history.size());
  for (const auto& [tick, images, state, environment, actions] : history) {
    writer.text(std::to_string(tick)).map(2 + (environment.empty() ? 0 : 1) + (actions.empty() ? 0 : 1));
    encode_images(writer, images);
    writer.text(keys::kState).array(state, {std::ssize(state)});
    if (!environment.empty()) writer.text(kEnvironment).array(environment, {std::ssize(environment)});
    if (!actions.empty()) writer.text("actions").array(actions, {std::ssize(actions) / action_width, action_width});
  }
}

Record decode_record(const Block& block, const std::shared_ptr<const void>& owner) {
  Record record{.time_ns = block.natural("time_ns"),
                .connection = block.natural("connection"),
                .request_id = block.message().id(),
                .observation = {.images = decode_images(block, "", owner),
                                .state = read_floats(block.floats(keys::kState, 1)),
                                .prompt = block.text(keys::kPrompt),
                                .noise = block.floats_or_none(keys::kNoise, 2),
                                .environment = block.floats_or_none(kEnvironment, 1),
                                .history = decode_history(block, owner)},
                .actions = read_floats(block.floats("actions", 2)),
                .chunk = block.floats("actions", 2).shape[0],
                .batch = block.natural("batch", 1),
                .name = block.text_or_empty("name"),
                .number = block.has("number") ? block.natural("number") : 0};
  for (const char* key : {"episode", "frame"}) {
    if (block.has(key)) record.place.emplace_back(key, block.natural(key));
  }
  if (block.has(keys::kNoise)) record.noise_rows = block.floats(keys::kNoise, 2).shape[0];
  if (block.has(keys::kTick)) record.observation.tick = block.natural(keys::kTick, 0, INT32_MAX);
  for (const Moment& moment : record.observation.history) {
    if (!moment.actions.empty() && moment.actions.size() != record.actions.size())
      throw Block::malformed(keys::kHistory);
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

ChunkingSettings RecordedRun::chunking(const ChunkingSettings& own) const {
  return {rtc_mode.value_or(own.mode), rtc_schedule.value_or(own.schedule), own.horizon,
          rtc_max_guidance.value_or(own.max_guidance)};
}

std::string chunking_flags(const ChunkingSettings& chunking) {
  return fmt::format("--rtc-mode {} --rtc-schedule {} --rtc-max-guidance {}",
                     kChunkingModes.at(static_cast<size_t>(chunking.mode)),
                     kSchedules.at(static_cast<size_t>(chunking.schedule)), chunking.max_guidance);
}

std::string encode_head(const RecordedRun& run) {
  std::vector<std::pair<std::string_view, std::string_view>> texts{
      {"calibration", run.calibration}, {"build", run.build}, {"recording", run.recording}, {"policy", run.policy}};
  std::erase_if(texts, [](const auto& entry) { return entry.second.empty(); });
  if (run.rtc_mode) texts.emplace_back("rtc_mode", kChunkingModes.at(static_cast<size_t>(*run.rtc_mode)));
  if (run.rtc_schedule) texts.emplace_back("rtc_schedule", kSchedules.at(static_cast<size_t>(*run.rtc_schedule)));
  wire::MessageWriter writer = start_block();
  writer.map(6 + texts.size() + run.rtc_max_guidance.has_value() + run.stopped_at.has_value())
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
  for (const auto& [key, text] : texts) writer.text(key).text(text);
  if (run.rtc_max_guidance) writer.text("rtc_max_guidance").array(std::span(&*run.rtc_max_guidance, 1), {});
  if (run.stopped_at) writer.text("stopped_at").integer(*run.stopped_at);
  return fmt::format("{}{}{}", kMagic, kVersion, finish_block(writer));
}

std::string encode_record(const Record& record) {
  const Observation& observation = record.observation;
  const auto& continuation = observation.continuation;
  wire::MessageWriter writer = start_block();
  const std::array optional{record.number > 0, !observation.noise.empty(), !observation.environment.empty(),
                            observation.tick.has_value(), !observation.history.empty()};
  writer.map(8 + std::ranges::count(optional, true) + (continuation ? 2 + continuation->horizon.has_value() : 0));
  if (record.number > 0) writer.text("number").integer(record.number);
  writer.text("time_ns").integer(record.time_ns).text("connection").integer(record.connection);
  writer.text(wire::kRequestId).binary(record.request_id).text("batch").integer(record.batch);
  encode_images(writer, observation.images);
  writer.text(keys::kState).array(observation.state, {std::ssize(observation.state)});
  writer.text(keys::kPrompt).text(observation.prompt);
  if (const int64_t rows = record.noise_rows.value_or(record.chunk); !observation.noise.empty()) {
    writer.text(keys::kNoise).array(observation.noise, {rows, std::ssize(observation.noise) / rows});
  }
  if (const std::vector<float>& environment = observation.environment; !environment.empty()) {
    writer.text(kEnvironment).array(environment, {std::ssize(environment)});
  }
  if (observation.tick) writer.text(keys::kTick).integer(*observation.tick);
  const int64_t width = record.action_width();
  if (!observation.history.empty()) encode_history(writer, observation.history, width);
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

// It is read and not mapped, since the pages of a mapping stay in the process's memory.
struct RecordingReader::File {
  // Mapping it touches no page but the first, and makes the checks that every input gets.
  explicit File(const fs::path& name)
      : path(name), size(io::map_file(name).size), descriptor(open(name.c_str(), O_RDONLY | O_CLOEXEC)) {
    if (descriptor < 0) throw Error("cannot read {}: {}", path.string(), std::strerror(errno));
  }
  File(const File&) = delete;
  File& operator=(const File&) = delete;
  ~File() { close(descriptor); }

  // Fewer bytes at the end of the file.
  [[nodiscard]] std::string read(uint64_t offset, uint64_t count) const {
    std::string bytes(std::min(count, size - offset), '\0');
    for (size_t done = 0; done < bytes.size();) {
      const ssize_t got = pread(descriptor, &bytes[done], bytes.size() - done, static_cast<off_t>(offset + done));
      if (got <= 0) throw Error("{}", got < 0 ? std::strerror(errno) : "the file has shrunk since it was opened");
      done += got;
    }
    return bytes;
  }

  fs::path path;
  uint64_t size;
  int descriptor;
  RecordedRun run;
};

RecordingReader::RecordingReader(const fs::path& path)
    : file_(std::make_shared<File>(path)), offset_(kMagic.size() + kVersion.size()) {
  const std::string first_line = file_->read(0, offset_);
  if (!first_line.starts_with(kMagic)) {
    throw Error("{} is not a recording; expected a file that `tachy serve --record` wrote", path.string());
  }
  if (first_line.substr(kMagic.size()) != kVersion) {
    throw Error("{} has another format than version 1; read it with the release that wrote it, or a later one",
                path.string());
  }
  try {
    const auto head = next_block();
    if (!head) throw Error("it ends early");
    file_->run = decode_run(Block(*head));
  } catch (const Error& error) {
    throw Error("{} is damaged in its head ({}); copy it again", path.string(), error.what());
  }
}

const RecordedRun& RecordingReader::run() const { return file_->run; }

bool RecordingReader::cut_short() const { return offset_ < file_->size; }

std::optional<Record> RecordingReader::next() {
  const uint64_t offset = offset_;
  try {
    auto block = next_block();
    if (!block) return std::nullopt;
    const auto bytes = std::make_shared<const std::string>(*std::move(block));
    return decode_record(Block(*bytes), bytes);
  } catch (const Error& error) {
    throw Error(
        "{0} is damaged in the record at byte {1} ({2}); copy it again, or keep what comes before with "
        "`truncate --size {1}`",
        file_->path.string(), offset, error.what());
  }
}

std::optional<std::string> RecordingReader::next_block() {
  BlockHeader header{};
  const uint64_t start = offset_ + sizeof header;
  if (start > file_->size) return std::nullopt;
  std::memcpy(&header, file_->read(offset_, sizeof header).data(), sizeof header);
  if (header.size != ~header.inverted_size) throw Error("its size is garbled");
  if (header.size > file_->size - start) return std::nullopt;
  std::string block = file_->read(start, header.size);
  if (XXH3_64bits(block.data(), block.size()) != header.hash) throw Error("its checksum differs");
  offset_ = start + header.size;
  return block;
}

}  // namespace tachy
