#include "io/json_document.h"

#include <algorithm>

#include "core/error.h"

namespace tachy::io {

class JsonDocument::Builder final : public nlohmann::json_sax<Value> {
 public:
  Builder(JsonDocument& document, size_t max_depth) : document_(document), max_depth_(max_depth) {}

  bool null() override { return add(nullptr); }
  bool boolean(bool value) override { return add(value); }
  bool number_integer(int64_t value) override { return add(value); }
  bool number_unsigned(uint64_t value) override { return add(value); }
  bool number_float(double value, const std::string& /*text*/) override { return add(value); }
  bool string(std::string& text) override { return add(text); }
  bool binary(binary_t& /*bytes*/) override { return false; }  // Text has none.
  bool start_array(size_t /*size*/) override { return enter(); }
  bool start_object(size_t /*size*/) override { return enter(); }
  bool end_array() override { return add(leave().values); }

  bool key(std::string& text) override {
    open_.back().keys.push_back(text);
    return true;
  }

  bool end_object() override {
    auto [keys, values] = leave();
    Value object = Value::object();
    auto& members = object.get_ref<Value::object_t&>();
    members.reserve(keys.size());  // Growing would copy every value, since the keys are const.
    std::vector<const Member*>& sorted = document_.sorted_[&members];
    for (size_t i = 0; i < keys.size(); ++i) {
      sorted.push_back(&members.emplace_back(std::move(keys[i]), std::move(values[i])));
    }
    std::ranges::sort(sorted, {}, &Member::first);
    if (const auto twice = std::ranges::adjacent_find(sorted, {}, &Member::first); twice != sorted.end()) {
      throw Error("{} has the key {:.100} twice in one object; remove one", document_.file_,
                  Value((*twice)->first).dump());
    }
    return add(std::move(object));
  }

  bool parse_error(size_t /*position*/, const std::string& /*token*/, const Value::exception& error) override {
    const std::string_view reason = error.what();  // Starts with the library's own code, in brackets.
    throw Error("{} is not valid JSON in UTF-8: {:.200}", document_.file_, reason.substr(reason.find(' ') + 1));
  }

 private:
  struct Container {
    std::vector<std::string> keys;
    Value::array_t values;
  };

  bool add(Value value) {
    (open_.empty() ? document_.root_ : open_.back().values.emplace_back()) = std::move(value);
    return true;
  }

  bool enter() {
    if (open_.size() == max_depth_) throw Error("{} nests JSON more than {} levels deep", document_.file_, max_depth_);
    open_.emplace_back();
    return true;
  }

  Container leave() {
    Container last = std::move(open_.back());
    open_.pop_back();
    return last;
  }

  JsonDocument& document_;
  size_t max_depth_;
  std::vector<Container> open_;
};

JsonDocument::JsonDocument(std::string_view text, std::string file, size_t max_depth) : file_(std::move(file)) {
  Builder builder(*this, max_depth);
  Value::sax_parse(text, &builder);
}

const JsonDocument::Value* JsonDocument::find(const Value& object, std::string_view key) const {
  const std::vector<const Member*>& sorted = sorted_.at(&object.get_ref<const Value::object_t&>());
  const auto key_of = [](const Member* member) { return std::string_view(member->first); };
  const auto found = std::ranges::lower_bound(sorted, key, {}, key_of);
  return found != sorted.end() && key_of(*found) == key ? &(*found)->second : nullptr;
}

}  // namespace tachy::io
