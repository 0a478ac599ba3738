// tachy's C++17 interface. It is all in this header, over the C interface, so any compiler may use the one library.
#pragma once

#include <tachy/tachy.h>

#include <cstdint>
#include <map>
#include <memory>
#include <stdexcept>
#include <string>
#include <string_view>
#include <type_traits>
#include <utility>
#include <vector>

namespace tachy {
inline namespace v1 {

// Its message names the cause and the fix.
class Error : public std::runtime_error {
 public:
  using std::runtime_error::runtime_error;
};

// The GPU failed, and may fail until the process ends.
class DeviceError : public Error {
 public:
  using Error::Error;
};

using Shape = std::vector<int64_t>;

// Named fields. Setting a name again replaces its value.
class Request {
 public:
  // Copies text, or the contents of an image file.
  Request& set(const std::string& name, std::string_view bytes) {
    return copy(name, TACHY_BYTES, bytes.data(), bytes.size(), {static_cast<int64_t>(bytes.size())});
  }

  // Copies one number, or a flag.
  template <class Number, class = std::enable_if_t<std::is_arithmetic_v<Number>>>
  Request& set(const std::string& name, Number number) {
    return copy(name, type_of<Number>(), &number, 1, {});
  }

  // Copies a vector of numbers.
  template <class Number>
  Request& set(const std::string& name, const std::vector<Number>& numbers) {
    return copy(name, type_of<Number>(), numbers.data(), numbers.size(), {static_cast<int64_t>(numbers.size())});
  }

  // Points to an array, which must stay until the request is answered. Strides are in bytes; none means row-major.
  template <class Number>
  Request& view(const std::string& name, const Number* data, std::vector<int64_t> shape,
                std::vector<int64_t> strides = {}) {
    if (!strides.empty() && strides.size() != shape.size())
      throw Error("'" + name + "' needs one stride for each axis");
    return put(name, {type_of<Number>(), data, {}, std::move(shape), std::move(strides)});
  }

  // Takes another request's fields after its own, which is how a field repeats: add(Request().set("image", bytes)).
  Request& add(Request other) {
    values_.merge(other.values_);
    return *this;
  }

  // For the C interface. They point into this request.
  [[nodiscard]] std::vector<tachy_field> fields() const {
    std::vector<tachy_field> fields;
    fields.reserve(values_.size());
    for (const auto& [name, value] : values_) {
      fields.push_back({name.c_str(), value.type.c_str(), value.copied.empty() ? value.viewed : value.copied.data(),
                        value.shape.size(), value.shape.data(),
                        value.strides.empty() ? nullptr : value.strides.data()});
    }
    return fields;
  }

 private:
  struct Value {
    std::string type;
    const void* viewed = nullptr;
    std::vector<char> copied;
    std::vector<int64_t> shape;
    std::vector<int64_t> strides;
  };

  template <class Number>
  static std::string type_of() {
    static_assert(std::is_arithmetic_v<Number>);
    if (std::is_same_v<Number, bool>) return "|b1";
    const char* kind = std::is_floating_point_v<Number> ? "=f" : std::is_signed_v<Number> ? "=i" : "=u";
    return kind + std::to_string(sizeof(Number));
  }

  template <class Element>
  Request& copy(const std::string& name, std::string type, const Element* data, size_t count,
                std::vector<int64_t> shape) {
    const auto* first = reinterpret_cast<const char*>(data);
    return put(name, {std::move(type), nullptr, {first, first + count * sizeof(Element)}, std::move(shape), {}});
  }

  Request& put(const std::string& name, Value value) {
    values_.erase(name);
    values_.emplace(name, std::move(value));
    return *this;
  }

  std::multimap<std::string, Value> values_;
};

// A policy's chunk of actions, in robot units, or a video's actions.
struct Actions {
  size_t steps = 0;
  size_t width = 0;
  std::vector<float> values;          // [steps, width]
  std::vector<std::string> warnings;  // About the request.

  [[nodiscard]] const float* row(size_t step) const { return &values.at(step * width); }
};

namespace detail {

inline void check(tachy_status status) {
  if (status == TACHY_DEVICE_ERROR) throw DeviceError(tachy_last_error());
  if (status != TACHY_OK) throw Error(tachy_last_error());
}

inline std::vector<std::string> texts(const char* const* list) {
  std::vector<std::string> copies;
  for (; *list != nullptr; ++list) copies.emplace_back(*list);
  return copies;
}

template <class Handle, class Source>
Handle* load(tachy_status (*function)(const Source*, const char* const*, Handle**), const Source* source,
             const std::vector<std::string>& options) {
  std::vector<const char*> list(options.size() + 1);
  for (size_t i = 0; i < options.size(); ++i) list[i] = options[i].c_str();
  Handle* handle = nullptr;
  check(function(source, list.data(), &handle));
  return handle;
}

}  // namespace detail

// One result of a model. Its type says which member holds it.
struct Array {
  Shape shape;                 // Empty for one number, and for text.
  std::vector<float> values;   // TACHY_FLOAT32, row-major.
  std::vector<uint8_t> bytes;  // TACHY_UINT8, such as an image; also the memory of any type that is not named here.
  std::string text;            // TACHY_BYTES.
  double number = 0;           // TACHY_FLOAT64 of rank 0.
  std::string type;
};

struct Results : std::map<std::string, Array> {
  std::vector<std::string> warnings;  // About the request.
};

class Graph;

// A model of any family, or a graph that is ready to run. Threads may share one; their requests take turns.
class Model {
 public:
  // As `tachy_model_load`: Model("checkpoint", {"device=cuda", "precision=fp8"}).
  explicit Model(const std::string& name, std::initializer_list<std::string> options)
      : Model(name, std::vector(options)) {}

  explicit Model(const std::string& name, const std::vector<std::string>& options = {})
      : model_(detail::load(tachy_model_load, name.c_str(), options), tachy_model_free) {}

  // As `tachy_model_compile`. These need <tachy/graph.hpp>.
  explicit Model(const Graph& graph, std::initializer_list<std::string> options) : Model(graph, std::vector(options)) {}
  explicit Model(const Graph& graph, const std::vector<std::string>& options = {});

  // As `tachy_model_description`.
  [[nodiscard]] std::string description() const { return tachy_model_description(model_.get()); }

  // The request has the fields of the description, or one for each of a graph's inputs.
  [[nodiscard]] Results run(const Request& request) const {
    return answer(request, [&](auto... arguments) { return tachy_model_run(model_.get(), arguments...); });
  }

  // Runs one of a graph's entry points. It may have no outputs, if it writes a state.
  Results run(const std::string& entry, const Request& request) const;

 private:
  template <class Run>
  static Results answer(const Request& request, const Run& function) {
    const std::vector<tachy_field> fields = request.fields();
    const tachy_field* got = nullptr;
    size_t count = 0;
    detail::check(function(fields.data(), fields.size(), &got, &count));
    Results results;
    results.warnings = detail::texts(tachy_last_warnings());
    for (size_t i = 0; i < count; ++i) results[got[i].name] = copy_of(got[i]);
    return results;
  }

  static Array copy_of(const tachy_field& field) {
    Array array;
    array.type = field.type;
    if (array.type == TACHY_BYTES) {
      array.text.assign(static_cast<const char*>(field.data), field.shape[0]);
      return array;
    }
    array.shape.assign(field.shape, field.shape + field.rank);
    size_t count = 1;
    for (const int64_t extent : array.shape) count *= extent;
    const auto* floats = static_cast<const float*>(field.data);
    const auto* bytes = static_cast<const uint8_t*>(field.data);
    if (array.type == TACHY_FLOAT32) {
      array.values.assign(floats, floats + count);
    } else if (array.type == TACHY_FLOAT64 && field.rank == 0) {
      array.number = *static_cast<const double*>(field.data);
    } else {
      array.bytes.assign(bytes, bytes + count * std::stoul(array.type.substr(2)));
    }
    return array;
  }

  std::unique_ptr<tachy_model, void (*)(tachy_model*)> model_;
};

// A robot policy. Threads may share one; their requests take turns.
class Policy {
 public:
  // As `tachy_policy_load`: Policy("checkpoint", {"device=cuda", "precision=fp8"}).
  explicit Policy(const std::string& model, std::initializer_list<std::string> options)
      : Policy(model, std::vector(options)) {}

  explicit Policy(const std::string& model, const std::vector<std::string>& options = {})
      : policy_(detail::load(tachy_policy_load, model.c_str(), options), tachy_policy_free) {}

  [[nodiscard]] Actions act(const Request& request) const {
    return answer(request, [&](auto... arguments) { return tachy_policy_act(policy_.get(), arguments...); });
  }

  // As `tachy_policy_act_batch`. Each result has the warnings of the whole batch.
  [[nodiscard]] std::vector<Actions> act_batch(const std::vector<Request>& requests) const {
    if (requests.empty()) return {};
    std::vector<tachy_field> fields;
    std::vector<size_t> counts;
    for (const Request& request : requests) {
      const std::vector<tachy_field> own = request.fields();
      fields.insert(fields.end(), own.begin(), own.end());
      counts.push_back(own.size());
    }
    const size_t steps = tachy_policy_chunk_size(policy_.get());
    const size_t width = tachy_policy_action_width(policy_.get());
    std::vector<float> values(requests.size() * steps * width);
    detail::check(tachy_policy_act_batch(policy_.get(), fields.data(), counts.data(), counts.size(), values.data(),
                                         values.size()));
    std::vector<Actions> results(requests.size(), {steps, width, {}, detail::texts(tachy_last_warnings())});
    for (size_t row = 0; row < results.size(); ++row) {
      const float* first = &values[row * steps * width];
      results[row].values.assign(first, first + steps * width);
    }
    return results;
  }

  // A JSON object that describes the expected request.
  [[nodiscard]] std::string metadata() const { return tachy_policy_metadata(policy_.get()); }

 private:
  friend class Episode;

  template <class Act>
  Actions answer(const Request& request, const Act& function) const {
    Actions actions{tachy_policy_chunk_size(policy_.get()), tachy_policy_action_width(policy_.get()), {}, {}};
    actions.values.resize(actions.steps * actions.width);
    const std::vector<tachy_field> fields = request.fields();
    detail::check(function(fields.data(), fields.size(), actions.values.data(), actions.values.size()));
    actions.warnings = detail::texts(tachy_last_warnings());
    return actions;
  }

  std::unique_ptr<tachy_policy, void (*)(tachy_policy*)> policy_;
};

// One robot's episode, as `tachy_episode`. The policy must outlive it, and must not be moved from.
class Episode {
 public:
  explicit Episode(const Policy& policy) : policy_(&policy), episode_(nullptr, tachy_episode_free) {
    tachy_episode* made = nullptr;
    detail::check(tachy_episode_create(policy.policy_.get(), &made));
    episode_.reset(made);
  }

  [[nodiscard]] Actions act(int64_t tick, const Request& request) {
    return policy_->answer(request,
                           [&](auto... arguments) { return tachy_episode_act(episode_.get(), tick, arguments...); });
  }

  // At a tick that needs no new chunk.
  void observe(int64_t tick, const Request& request) {
    const std::vector<tachy_field> fields = request.fields();
    detail::check(tachy_episode_observe(episode_.get(), tick, fields.data(), fields.size()));
  }

 private:
  const Policy* policy_;
  std::unique_ptr<tachy_episode, void (*)(tachy_episode*)> episode_;
};

// A model of inverse dynamics. Threads may share one; their requests take turns.
class VideoModel {
 public:
  struct Result : Actions {
    double fps = 0;                    // Action i leads from i / fps to (i + 1) / fps seconds into the video.
    std::vector<std::string> choices;  // What was done to the video, such as resampling.
  };

  // As `tachy_video_model_load`: VideoModel("checkpoint", {"domain=umi", "precision=fp8"}).
  explicit VideoModel(const std::string& model, std::initializer_list<std::string> options)
      : VideoModel(model, std::vector(options)) {}

  explicit VideoModel(const std::string& model, const std::vector<std::string>& options = {})
      : model_(detail::load(tachy_video_model_load, model.c_str(), options), tachy_video_model_free) {}

  // The request has the fields of `tachy_video_model_infer`.
  [[nodiscard]] Result infer(const Request& request) const {
    const std::vector<tachy_field> fields = request.fields();
    tachy_video_actions got{};
    detail::check(tachy_video_model_infer(model_.get(), fields.data(), fields.size(), nullptr, nullptr, &got));
    return {
        {got.steps, got.width, {got.values, got.values + got.steps * got.width}, detail::texts(tachy_last_warnings())},
        got.fps,
        detail::texts(got.choices)};
  }

 private:
  std::unique_ptr<tachy_video_model, void (*)(tachy_video_model*)> model_;
};

struct Picture {
  size_t height = 0;
  size_t width = 0;
  std::vector<uint8_t> rgb;  // [height, width, 3]
  std::vector<std::string> warnings;
};

// A text-to-image model. Threads may share one; their requests take turns.
class Painter {
 public:
  // As `tachy_painter_load`: Painter("checkpoint", {"precision=fp8", "lora=ink.safetensors=0.8"}).
  explicit Painter(const std::string& model, std::initializer_list<std::string> options)
      : Painter(model, std::vector(options)) {}

  explicit Painter(const std::string& model, const std::vector<std::string>& options = {})
      : painter_(detail::load(tachy_painter_load, model.c_str(), options), tachy_painter_free) {}

  // The request has the fields of `tachy_painter_draw`.
  [[nodiscard]] Picture draw(const Request& request) const {
    const std::vector<tachy_field> fields = request.fields();
    tachy_picture got{};
    detail::check(tachy_painter_draw(painter_.get(), fields.data(), fields.size(), nullptr, nullptr, &got));
    return {
        got.height, got.width, {got.rgb, got.rgb + got.height * got.width * 3}, detail::texts(tachy_last_warnings())};
  }

 private:
  std::unique_ptr<tachy_painter, void (*)(tachy_painter*)> painter_;
};

}  // namespace v1
}  // namespace tachy
