#include "tasks/policy/request_state.h"

#include <fmt/format.h>

#include <algorithm>
#include <cmath>
#include <optional>
#include <ranges>

#include "io/text/spaces.h"
#include "tasks/policy/processing/joints.h"
#include "tasks/policy/request_keys.h"

namespace tachy {
namespace {

using Found = std::vector<const Field*>;  // Null where one is absent.

bool is_state_key(std::string_view key, const PolicySpec& spec) {
  return std::ranges::any_of(spec.state_keys, [&](const std::string& own) { return keys::same(key, own); });
}

// A joint stands at the top of a request, as LeRobot's robots have it, or in a map under the state's key.
std::optional<size_t> joint_of(const Field& field, const PolicySpec& spec) {
  const std::string_view key = field.key;
  for (size_t i = 0; i < spec.state_names.size(); ++i) {
    const std::string& name = spec.state_names[i];
    // A camera may be named after a joint.
    if (keys::same(key, name) && !keys::looks_like_image(field)) return i;
    if (!keys::ends(name, key)) continue;
    const std::string_view map = key.substr(0, key.size() - name.size() - 1);
    if (map == keys::kState || is_state_key(map, spec)) return i;
  }
  return std::nullopt;
}

Found find_joints(Fields fields, const PolicySpec& spec) {
  Found joints(spec.state_names.size());
  for (const Field& field : fields) {
    const std::optional<size_t> i = joint_of(field, spec);
    if (!i) continue;
    if (const Field* other = std::exchange(joints[*i], &field)) {
      throw Error("'{}' and '{}' are the same joint; send only one", other->key, field.key);
    }
  }
  return joints;
}

Found find_vectors(Fields fields, const PolicySpec& spec) {
  Found parts;
  for (const std::string& key : spec.state_keys) parts.push_back(keys::find(fields, key));
  const Field* whole = keys::find(fields, keys::kState);
  return whole != nullptr && std::ranges::none_of(parts, std::identity()) ? Found{whole} : parts;
}

float joint_value(const Field& field) { return read_floats(numbers_of(field, 0, "one number")).front(); }

// The single numbers that nothing reads. A misspelt joint is among them.
std::vector<Field> spare_numbers(Fields fields, const PolicySpec& spec) {
  std::vector<Field> spare;
  std::ranges::copy_if(fields, std::back_inserter(spare), [&](const Field& field) {
    const auto* array = std::get_if<ArrayView>(&field.value);
    return array != nullptr && (array->type.is_real() || array->type.is_integer()) &&
           count_elements(array->shape, 1) == 1 && std::ranges::count(keys::kAll, field.key) == 0 &&
           !is_part_of_state(field, spec);
  });
  return spare;
}

std::vector<float> state_by_name(const Found& joints, Fields fields, const PolicySpec& spec,
                                 std::vector<std::string>& warnings) {
  std::vector<float> state;
  std::vector<std::string_view> absent;
  for (size_t i = 0; i < joints.size(); ++i) {
    joints[i] != nullptr ? state.push_back(joint_value(*joints[i])) : absent.push_back(spec.state_names[i]);
  }
  const std::vector<Field> spare = spare_numbers(fields, spec);
  if (!absent.empty()) {
    throw Error("the state lacks '{}'; expected a number for each of {}{}", fmt::join(absent, "', '"),
                fmt::join(spec.state_names, ", "),
                spare.empty() ? "" : ". These keys are not among them: " + keys::list(spare));
  }
  // A robot may report more than training used, such as torques. But one more position means another robot.
  const auto is_of_a_trained_kind = [&](const Field& field) {
    const std::string_view kind = keys::last_part(field.key);
    return std::ranges::any_of(spec.state_names, [&](const std::string& name) { return keys::ends(kind, name); }) &&
           std::ranges::none_of(spec.ignored_keys, [&](const std::string& key) {
             return keys::same(key, field.key) || keys::ends(key, field.key);
           });
  };
  if (const auto extra = std::ranges::find_if(spare, is_of_a_trained_kind); extra != spare.end()) {
    warnings.push_back(fmt::format("'{}' is ignored: the policy was trained without that joint", extra->key));
  }
  return state;
}

// LeKiwi's client sends both forms.
void check_agreement(const std::vector<float>& state, const Found& joints, const PolicySpec& spec) {
  if (state.size() != joints.size()) return;  // The processor refuses a wrong width.
  for (size_t i = 0; i < joints.size(); ++i) {
    if (joints[i] == nullptr || std::isnan(state[i]) || joint_value(*joints[i]) == state[i]) continue;
    throw Error("{} is {} in the vector, but '{}' is {}; send only one of them. The vector's order is {}",
                joint_label("state[{}]", i, spec.state_names), state[i], joints[i]->key, joint_value(*joints[i]),
                fmt::join(spec.state_names, ", "));
  }
}

// A list of texts, or one text with commas.
std::vector<std::string> names_in(const Field& field) {
  constexpr int64_t kMaxNames = 4096;
  constexpr auto kExpected = "a list of the joints' names";
  std::vector<std::string> names;
  const auto* array = std::get_if<ArrayView>(&field.value);
  if (array != nullptr && (!array->type.is_text() || !count_elements(array->shape, kMaxNames))) {
    throw unexpected(field, kExpected);
  }
  if (array == nullptr || array->shape.empty()) {
    const std::string text = text_of(field);
    for (const auto name : std::views::split(text, ',')) {
      names.emplace_back(io::trimmed(std::string_view(name.begin(), name.end())));
    }
    return names;
  }
  const ArrayView list = squeeze_to(*array, 1);
  if (list.shape.size() > 1) throw unexpected(field, kExpected);
  for (int64_t i = 0; i < list.shape[0]; ++i) {
    const ArrayView item{.type = list.type, .data = static_cast<const std::byte*>(list.data) + i * list.strides[0]};
    names.push_back(text_of({field.key, item}));
  }
  return names;
}

void check_order(Fields fields, std::string_view key, const std::vector<std::string>& trained,
                 std::vector<std::string>& warnings) {
  // A check that is asked for must never be skipped, so the key may be nested, or lack its last letter.
  const auto field = std::ranges::find_if(fields, [&](const Field& each) {
    const std::string_view last = keys::last_part(each.key);
    return last == key || last == key.substr(0, key.size() - 1);
  });
  if (field == fields.end()) return;
  const std::vector<std::string> stated = names_in(*field);
  if (trained.empty()) {
    warnings.push_back(
        fmt::format(R"('{0}' is not checked: the checkpoint lacks them. List "{0}" in a robot file)", key));
    return;
  }
  const auto [theirs, ours] = std::ranges::mismatch(stated, trained, keys::same);
  if (theirs == stated.end() && ours == trained.end()) return;
  const auto quoted = [](auto name, auto end) { return name == end ? "missing" : fmt::format("'{:.200}'", *name); };
  throw Error("{}[{}] is {} in the request, and {} in the policy; expected the order {}", key, ours - trained.begin(),
              quoted(theirs, stated.end()), quoted(ours, trained.end()), fmt::join(trained, ", "));
}

}  // namespace

std::vector<float> read_state(Fields fields, const PolicySpec& spec, std::vector<std::string>& warnings) {
  check_order(fields, keys::kStateNames, spec.state_names, warnings);
  check_order(fields, keys::kActionNames, spec.action_names, warnings);
  if (spec.state_width == 0) return {};
  const Found vectors = find_vectors(fields, spec);
  const Found joints = find_joints(fields, spec);
  const auto absent = std::ranges::find(vectors, nullptr);
  if (absent == vectors.end()) {
    std::vector<float> state;
    for (const Field* part : vectors) {
      std::ranges::copy(read_floats(numbers_of(*part, 1, "a vector of numbers, or one number")),
                        std::back_inserter(state));
    }
    check_agreement(state, joints, spec);
    return state;
  }
  // One of the state's keys may be a joint's name, such as "gripper".
  const auto is_vector = [&](const Field* part) { return part != nullptr && std::ranges::count(joints, part) == 0; };
  if (std::ranges::any_of(joints, std::identity()) && std::ranges::none_of(vectors, is_vector)) {
    return state_by_name(joints, fields, spec, warnings);
  }
  std::string by_name;
  if (!joints.empty()) {
    by_name = fmt::format(", or else each joint under its name: {}", fmt::join(spec.state_names, ", "));
  } else if (spare_numbers(fields, spec).size() > 1) {
    by_name = R"(. The checkpoint does not name the state's joints; to send them by name, list "state_names" in a )"
              "robot file";
  }
  throw Error("the request has no '{}'; expected the state under {}{}. The request's keys are {}",
              spec.state_keys[absent - vectors.begin()], fmt::join(spec.state_keys, " and "), by_name,
              keys::list(fields));
}

bool is_part_of_state(const Field& field, const PolicySpec& spec) {
  return is_state_key(field.key, spec) || joint_of(field, spec);
}

}  // namespace tachy
