// The values of a template. They behave as Python's, and are immutable but for namespaces. Copies are cheap.
#pragma once

#include <concepts>
#include <memory>
#include <utility>
#include <variant>
#include <vector>

#include "core/error.h"
#include "io/jinja/text.h"

namespace tachy::io {
class Json;
}

namespace tachy::io::jinja {

class Value;
struct Builtin;
struct Node;

using Integer = __int128;  // It holds any integer of JSON's. Arithmetic is refused past 100 bits.
using Items = std::vector<Value, Metered<Value>>;
using Member = std::pair<Value, Value>;
using Members = std::vector<Member, Metered<Member>>;

struct Undefined {
  std::string_view name = "a value";
};

struct None {};

struct String {
  Text text;
  bool is_safe = false;  // It went through `safe`, after which Jinja escapes the HTML in whatever is added to it.
};

struct Sequence {
  // A view is of a dict's keys, values or items. An iterator is what filters such as `map` give.
  enum class Kind : uint8_t { list, tuple, range, view, iterator };

  Items items;
  Kind kind = Kind::list;
  int depth = 0;
  mutable bool is_spent = false;  // An iterator's.

  [[nodiscard]] bool is_list_or_tuple() const { return kind == Kind::list || kind == Kind::tuple; }
  [[nodiscard]] bool has_indices() const { return is_list_or_tuple() || kind == Kind::range; }
};

struct Dict {
  Members members;
  int depth = 0;
};

// The interpreter owns the members, so that a namespace that holds itself does not leak.
struct Namespace {
  Members* members = nullptr;
};

// With neither, it is a method that was named but not called.
struct Function {
  const Node* macro = nullptr;
  const Builtin* builtin = nullptr;
};

// What a `for` visits.
class Elements {
 public:
  explicit Elements(std::shared_ptr<const Sequence> sequence) : sequence_(std::move(sequence)) {}

  [[nodiscard]] const Items& items() const { return sequence_->items; }
  [[nodiscard]] const Value* begin() const;
  [[nodiscard]] const Value* end() const;

 private:
  std::shared_ptr<const Sequence> sequence_;
};

class Value {
 public:
  Value() = default;
  Value(Undefined undefined) : held_(undefined) {}
  Value(None none) : held_(none) {}
  template <std::same_as<bool> T>
  Value(T truth) : held_(truth) {}
  Value(Integer number) : held_(number) {}
  Value(String string);
  Value(Text text) : Value(String{std::move(text)}) {}
  Value(Namespace space) : held_(space) {}
  Value(Function function) : held_(function) {}

  // These throw for an infinity, and for containers that nest too deeply.
  static Value real(double number);
  static Value list(Items items, Sequence::Kind kind = Sequence::Kind::list);
  static Value dict(Members members);  // Their keys must differ.
  // None of its text is markup.
  static Value from_json(const Json& json);

  // Null if it holds another type.
  template <class T>
  [[nodiscard]] const T* as() const {
    if constexpr (std::same_as<T, String> || std::same_as<T, Sequence> || std::same_as<T, Dict>) {
      const auto* shared = std::get_if<std::shared_ptr<const T>>(&held_);
      return shared ? shared->get() : nullptr;
    } else {
      return std::get_if<T>(&held_);
    }
  }
  template <class T>
  [[nodiscard]] bool is() const {
    return as<T>() != nullptr;
  }
  // As in Python, a boolean is an integer too.
  [[nodiscard]] bool is_whole() const { return is<Integer>() || is<bool>(); }
  [[nodiscard]] bool is_number() const { return is_whole() || is<double>(); }
  [[nodiscard]] bool is_true() const;

  // Each throws for a value of another type.
  [[nodiscard]] Integer integer() const;
  [[nodiscard]] double number() const;
  [[nodiscard]] TextView text() const;
  [[nodiscard]] const Members& members() const;
  [[nodiscard]] size_t length() const;
  [[nodiscard]] Elements elements() const;

  // "expected ..., but found a list", or "NAME is undefined".
  [[nodiscard]] Error unexpected(std::string_view expected) const;

 private:
  [[nodiscard]] int depth() const;

  std::variant<Undefined, None, bool, Integer, double, std::shared_ptr<const String>, std::shared_ptr<const Sequence>,
               std::shared_ptr<const Dict>, Namespace, Function>
      held_;
};

bool equal(const Value& a, const Value& b);
// Throws for values that have no order.
bool less(const Value& a, const Value& b);

const Value* find_member(const Members& members, const Value& key);
void set_member(Members& members, const Value& key, Value value);

}  // namespace tachy::io::jinja
