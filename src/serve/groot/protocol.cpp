#include "serve/groot/protocol.h"

#include <fmt/format.h>

#include <algorithm>
#include <charconv>
#include <map>
#include <ranges>

#include "io/tensors/npy.h"
#include "io/text/printable.h"
#include "tasks/policy/action_model.h"
#include "tasks/policy/request_keys.h"

namespace tachy::serve::groot {
namespace {

using wire::MessageWriter;

constexpr auto kTrue = "\xC3";
constexpr auto kObservation = "data/observation/";
constexpr auto kLanguage = "data/observation/language/";
constexpr auto kOptions = "data/options/";

// A policy that knows no groups has one.
std::vector<JointGroup> or_whole(const std::vector<JointGroup>& groups, const std::string& name, int64_t width) {
  return groups.empty() && width > 0 ? std::vector<JointGroup>{{name, width}} : groups;
}
std::vector<JointGroup> state_groups(const PolicySpec& spec) {
  return or_whole(spec.state_groups, "state", spec.state_width);
}
std::vector<JointGroup> action_groups(const PolicySpec& spec) {
  return or_whole(spec.action_groups, "action", spec.action_width);
}

std::string prompt_key(const PolicySpec& spec) {
  return spec.prompt_key.empty() ? std::string(keys::kTask) : spec.prompt_key;
}

std::string video_key(const std::string& name) {
  constexpr std::string_view kImages = "observation.images.";
  return name.starts_with(kImages) ? name.substr(kImages.size()) : name;
}

// An array is a map: msgpack-numpy's, or one that holds a .npy file, from older clients.
std::optional<ArrayView> find_array(Fields fields, const std::string& key) {
  const auto part = [&](const char* name) {
    return keys::find(fields, fmt::format("{}{}/{}", kObservation, key, name));
  };
  ArrayView array;
  std::string_view data;
  if (const Field* file = part("as_npy")) {
    const io::Npy npy = io::parse_npy(bytes_of(*file).value_or(""), key);
    if (npy.by_column) throw Error("'{}' is in Fortran's order; send numpy.ascontiguousarray of it", key);
    for (const auto extent : std::views::split(npy.shape, ',')) {
      std::from_chars(std::to_address(extent.begin()), std::to_address(extent.end()), array.shape.emplace_back());
    }
    array.type = ElementType::parse(npy.type);
    data = npy.data;
  } else if (part("data") != nullptr && part("type") != nullptr && part("shape") != nullptr) {
    for (const float extent : read_floats(numbers_of(*part("shape"), 1, "a shape"))) {
      array.shape.push_back(extent < 0x1p24F && extent > 0 ? static_cast<int64_t>(extent) : 0);
    }
    array.type = ElementType::parse(text_of(*part("type")));
    data = bytes_of(*part("data")).value_or("");
  } else {
    return std::nullopt;
  }
  const int64_t count = count_elements(array.shape, std::ssize(data)).value_or(0);
  if (count == 0 || (!array.type.is_integer() && !array.type.is_real()) ||
      count * array.type.size != std::ssize(data)) {
    throw Error("'{}' is a malformed or empty array; expected numbers that fill its shape", key);
  }
  array.data = data.data();
  return array;
}

// The requests of a batch, while they are put together.
class Batch {
 public:
  explicit Batch(const PolicySpec& spec)
      : settings_(spec.settings), tick_(std::max(settings_.frame_ages.front(), settings_.state_ages.front())) {}

  void add_video(const std::string& key, const ArrayView& video, const Camera& camera) {
    const Shape& shape = video.shape;
    const bool is_rgb = video.type.is_byte() && shape.size() == 5 && shape[4] == 3;
    check(key, video, is_rgb, settings_.frame_ages, "height, width, 3] of uint8");
    const Shape frame(shape.begin() + 2, shape.end());
    std::span rest(static_cast<const uint8_t*>(video.data), element_count(shape));
    for (Row& row : rows_) {
      for (const int64_t age : settings_.frame_ages) {
        row.add(at(age, camera.names.front())).array(rest.first(element_count(frame)), frame);
        rest = rest.subspan(element_count(frame));
      }
    }
  }

  void add_state(const std::string& key, const ArrayView& group, int64_t width) {
    const bool fits = group.shape.size() == 3 && group.shape[2] == width;
    check(key, group, fits, settings_.state_ages, fmt::format("{}]", width));
    const std::vector<float> values = read_floats(group);
    auto next = values.begin();
    for (Row& row : rows_) {
      for (const int64_t age : settings_.state_ages) {
        row.states[age].insert(row.states[age].end(), next, next + width);
        next += width;
      }
    }
  }

  void add_prompts(const Field& field) {
    const auto* list = std::get_if<ArrayView>(&field.value);
    const Shape shape = list != nullptr ? list->shape : Shape{1};
    if (shape != Shape{std::ssize(rows_)}) throw unexpected(field, "a text for each row of the batch");
    for (size_t i = 0; i < rows_.size(); ++i) {
      Field one = field;
      if (list != nullptr)
        one.value = ArrayView{list->type, {}, {}, static_cast<const char*>(list->data) + i * list->type.size};
      rows_[i].add(keys::kPrompt).text(text_of(one));
    }
  }

  // Rows count on from it.
  void add_seed(int64_t seed) {
    for (Row& row : rows_) row.add(keys::kSeed).integer(seed++);
  }

  std::vector<std::string> finish() {
    std::vector<std::string> requests;
    for (Row& row : rows_) {
      for (const auto& [age, state] : row.states) row.add(at(age, keys::kState)).array(state, {std::ssize(state)});
      if (tick_ > 0) row.add(keys::kTick).integer(tick_);
      requests.push_back(MessageWriter().map(row.size).packed(row.members.take()).take());
    }
    return requests;
  }

 private:
  struct Row {
    MessageWriter members;
    size_t size = 0;
    std::map<int64_t, std::vector<float>> states;  // By age.

    MessageWriter& add(std::string_view key) {
      ++size;
      return members.text(key);
    }
  };

  // The first array sets the batch's size.
  void check(const std::string& key, const ArrayView& array, bool fits, const std::vector<int64_t>& ages,
             const std::string& rest) {
    if (fits && rows_.empty() && array.shape[0] <= kMaxBatch) rows_.resize(array.shape[0]);
    if (fits && array.shape[0] == std::ssize(rows_) && array.shape[1] == std::ssize(ages)) return;
    throw Error("'{}' is {}; expected [batch, {}, {}, with the same batch of at most {} throughout", key,
                describe(array), ages.size(), rest, kMaxBatch);
  }

  [[nodiscard]] std::string at(int64_t age, std::string_view key) const {
    return age == 0 ? std::string(key) : fmt::format("history/{}/{}", tick_ - age, key);
  }

  const PolicySettings& settings_;
  int64_t tick_;  // The client stacks the history itself, so any will do that leaves room for it.
  std::vector<Row> rows_;
};

// Under the policy's own key, or else the only one.
const Field* find_prompts(Fields fields, const PolicySpec& spec) {
  for (const char* place : {kLanguage, kObservation}) {
    if (const Field* own = keys::find(fields, place + prompt_key(spec))) return own;
  }
  const auto is_language = [](const Field& field) {
    return field.key.starts_with(kLanguage) || field.key.starts_with(fmt::format("{}annotation.", kObservation));
  };
  const auto count = std::ranges::count_if(fields, is_language);
  if (count > 1) throw Error("the observation has several texts; expected one, or one under '{}'", prompt_key(spec));
  return count == 1 ? &*std::ranges::find_if(fields, is_language) : nullptr;
}

Error lacking(const std::string& key) {
  return Error("the observation has no array '{}'; get_modality_config lists the keys", key);
}

void write_array(MessageWriter& writer, std::span<const float> values, const Shape& shape, bool as_npy) {
  if (as_npy) {
    writer.map(2).text("__ndarray_class__").packed(kTrue).text("as_npy").binary(io::encode_npy(values, shape));
    return;
  }
  writer.map(5).binary("nd").packed(kTrue).binary("type").text("<f4").binary("kind").binary("");
  writer.binary("data").binary({reinterpret_cast<const char*>(values.data()), values.size_bytes()});
  writer.binary("shape").list(shape.size());
  for (const int64_t extent : shape) writer.integer(extent);
}

// It has the marks of both newer and older clients, as this call does not tell which is asking.
void write_modality(MessageWriter& writer, const std::vector<int64_t>& ticks, const std::vector<std::string>& names) {
  writer.map(3).text("__ModalityConfig__").packed(kTrue).text("__ModalityConfig_class__").packed(kTrue);
  writer.text("as_json").map(2).text("delta_indices").list(ticks.size());
  for (const int64_t tick : ticks) writer.integer(tick);
  writer.text("modality_keys").list(names.size());
  for (const std::string& name : names) writer.text(name);
}

}  // namespace

std::string Call::endpoint() const {
  const Field* field = keys::find(message_.fields(), "endpoint");
  return field != nullptr ? text_of(*field) : "get_action";
}

std::string Call::token() const {
  const Field* field = keys::find(message_.fields(), "api_token");
  return field != nullptr ? text_of(*field) : "";
}

std::vector<std::string> Call::requests(const PolicySpec& spec) const {
  const Fields fields = message_.fields();
  if (spec.ensemble_coefficient || spec.settings.environment_width > 0) {
    throw Error(
        "this policy needs its earlier chunks or an environment's state, which GR00T's protocol does not carry");
  }
  Batch batch(spec);
  for (const JointGroup& group : state_groups(spec)) {
    const std::string key = "state." + group.name;
    const std::optional<ArrayView> values = find_array(fields, key);
    if (!values) throw lacking(key);
    batch.add_state(key, *values, group.width);
  }
  for (const Camera& camera : spec.cameras) {
    const std::string key = "video." + video_key(camera.names.front());
    const std::optional<ArrayView> video = find_array(fields, key);
    if (video) batch.add_video(key, *video, camera);
    if (!video && !camera.optional) throw lacking(key);
  }
  if (const Field* prompts = find_prompts(fields, spec)) batch.add_prompts(*prompts);
  for (const Field& field : fields) {
    if (!field.key.starts_with(kOptions)) continue;
    if (field.key != fmt::format("{}{}", kOptions, keys::kSeed)) throw unexpected(field, "no option but 'seed'");
    batch.add_seed(static_cast<int64_t>(natural_of(field, INT64_MAX - kMaxBatch)));
  }
  std::vector<std::string> requests = batch.finish();
  if (requests.empty()) throw lacking("video");
  return requests;
}

std::string Call::answer(std::span<const float> chunks, std::span<const std::string> warnings,
                         const PolicySpec& spec) const {
  const auto has = [&](std::string_view part) {
    return std::ranges::any_of(message_.fields(),
                               [&](const Field& field) { return field.key.find(part) != std::string::npos; });
  };
  // NVIDIA's simulators use flat keys, such as "video.front" and "action.gripper".
  const std::string prefix = has("observation/video.") || has("observation/state.") ? "action." : "";
  const std::vector<JointGroup> groups = action_groups(spec);
  const int64_t rows = std::ssize(chunks) / spec.action_width;
  MessageWriter writer;
  writer.list(2).map(groups.size());
  int64_t first = 0;
  for (const JointGroup& group : groups) {
    std::vector<float> values;
    for (int64_t row = 0; row < rows; ++row) {
      for (const float value : chunks.subspan(row * spec.action_width + first, group.width)) {
        values.push_back(group.is_libero_gripper ? (1 - value) / 2 : value);
      }
    }
    first += group.width;
    write_array(writer.text(prefix + group.name), values,
                {rows / spec.settings.chunk, spec.settings.chunk, group.width}, has("/as_npy"));
  }
  if (warnings.empty()) return writer.map(0).take();
  writer.map(1).text("warnings").list(warnings.size());
  for (const std::string& warning : warnings) writer.text(io::printable(warning));
  return writer.take();
}

std::string modality_configs(const PolicySpec& spec) {
  const auto each = [](const auto& items, const auto& change) {
    const auto changed = std::views::transform(items, change);
    return std::vector(changed.begin(), changed.end());
  };
  const auto key_of = [](const Camera& camera) { return video_key(camera.names.front()); };
  const auto rows = std::views::iota(0, static_cast<int>(spec.settings.chunk));
  MessageWriter writer;
  writer.map(4);
  write_modality(writer.text("video"), each(spec.settings.frame_ages, std::negate()), each(spec.cameras, key_of));
  write_modality(writer.text("state"), each(spec.settings.state_ages, std::negate()),
                 each(state_groups(spec), &JointGroup::name));
  write_modality(writer.text("action"), {rows.begin(), rows.end()}, each(action_groups(spec), &JointGroup::name));
  write_modality(writer.text("language"), {0}, {prompt_key(spec)});
  return writer.take();
}

std::string pong() {
  return MessageWriter().map(2).text("status").text("ok").text("message").text("tachy is running").take();
}

std::string reset_info() { return MessageWriter().map(0).take(); }

std::string refusal(std::string_view error) {
  return MessageWriter().map(1).text("error").text(io::printable(error)).take();
}

}  // namespace tachy::serve::groot
