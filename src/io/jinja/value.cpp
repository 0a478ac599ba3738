#include "io/jinja/value.h"

#include <algorithm>
#include <array>
#include <cmath>

#include "io/json.h"

namespace tachy::io::jinja {
namespace {

// Printing, comparing and freeing a value recurse.
constexpr int kDeepestValue = 2 * Json::kMaxDepth;

template <class T>
std::shared_ptr<const T> share(T value) {
  return std::allocate_shared<T>(Metered<T>(), std::move(value));
}

int one_deeper(int depth) {
  if (depth == kDeepestValue) throw Error("lists and dicts nest more than {} levels deep", kDeepestValue);
  return depth + 1;
}

bool equal_sequences(const Sequence& a, const Sequence& b) {
  if (a.kind != b.kind) return false;
  if (!a.has_indices()) throw Error("comparing iterators or a dict's views is not supported; apply `list` first");
  return std::ranges::equal(a.items, b.items, equal);
}

bool equal_dicts(const Members& a, const Members& b) {
  return a.size() == b.size() && std::ranges::all_of(a, [&](const Member& member) {
           const Value* other = find_member(b, member.first);
           return other != nullptr && equal(member.second, *other);
         });
}

}  // namespace

const Value* Elements::begin() const { return items().data(); }
const Value* Elements::end() const { return begin() + items().size(); }

Value::Value(String string) : held_(share(std::move(string))) {}

Value Value::real(double number) {
  if (!std::isfinite(number)) throw Error("a number is not finite");
  Value value;
  value.held_ = number;
  return value;
}

Value Value::list(Items items, Sequence::Kind kind) {
  int depth = 0;
  for (const Value& item : items) depth = std::max(depth, item.depth());
  Value value;
  value.held_ = share(Sequence{std::move(items), kind, one_deeper(depth)});
  return value;
}

Value Value::dict(Members members) {
  int depth = 0;
  for (const auto& [key, member] : members) depth = std::max({depth, key.depth(), member.depth()});
  Value value;
  value.held_ = share(Dict{std::move(members), one_deeper(depth)});
  return value;
}

Value Value::from_json(const Json& json) {
  if (json.is_null()) return None();
  if (json.is_string()) return plain(json.string());
  if (json.is_float()) return real(json.number());
  if (json.is_list()) {
    Items items;
    for (const Json& item : json.items()) items.push_back(from_json(item));
    return list(std::move(items));
  }
  if (json.is_object()) {
    Members members;
    for (const auto& [key, member] : json.members()) members.emplace_back(plain(key), from_json(member));
    return dict(std::move(members));
  }
  const std::string spelt = json.text();
  if (spelt == "true" || spelt == "false") return spelt == "true";
  return spelt.starts_with('-') ? Integer{std::stoll(spelt)} : Integer{std::stoull(spelt)};
}

int Value::depth() const { return is<Sequence>() ? as<Sequence>()->depth : is<Dict>() ? as<Dict>()->depth : 0; }

bool Value::is_true() const {
  if (is_number()) return is<bool>() ? *as<bool>() : number() != 0;
  if (const auto* sequence = as<Sequence>()) return sequence->kind == Sequence::Kind::iterator || length() > 0;
  return is<String>() || is<Dict>() ? length() > 0 : is<Namespace>() || is<Function>();
}

Integer Value::integer() const {
  if (!is_whole()) throw unexpected("an integer");
  return is<bool>() ? Integer{*as<bool>()} : *as<Integer>();
}

double Value::number() const {
  if (!is_number()) throw unexpected("a number");
  return is<double>() ? *as<double>() : static_cast<double>(integer());
}

TextView Value::text() const {
  if (!is<String>()) throw unexpected("a string");
  return as<String>()->text;
}

const Members& Value::members() const {
  if (!is<Dict>()) throw unexpected("a dict");
  return as<Dict>()->members;
}

size_t Value::length() const {
  if (is<Undefined>()) return 0;
  if (is<String>()) return text().size();
  if (is<Dict>()) return members().size();
  const auto* sequence = as<Sequence>();
  if (sequence == nullptr || sequence->kind == Sequence::Kind::iterator) throw unexpected("something with a length");
  return sequence->items.size();
}

Elements Value::elements() const {
  if (const auto* sequence = as<Sequence>()) {
    if (sequence->kind == Sequence::Kind::iterator && std::exchange(sequence->is_spent, true)) {
      throw Error("reading an iterator twice is not supported; apply `list` to it first");
    }
    Budget::spend(sequence->items.size());
    return Elements(std::get<std::shared_ptr<const Sequence>>(held_));
  }
  Items items;
  if (is<String>()) {
    for (const char32_t character : text()) items.emplace_back(Text(1, character));
  } else if (is<Dict>()) {
    for (const Member& member : members()) items.push_back(member.first);
  } else if (!is<Undefined>()) {
    throw unexpected("something to iterate over");
  }
  return Elements(share(Sequence{std::move(items)}));
}

Error Value::unexpected(std::string_view expected) const {
  if (const auto* undefined = as<Undefined>()) return Error("{:.100} is undefined", undefined->name);
  constexpr std::array kTypes{"",         "none", "a boolean", "an integer",  "a float",
                              "a string", "",     "a dict",    "a namespace", "a function"};
  constexpr std::array kSequences{"a list", "a tuple", "a range", "a dict's view", "an iterator"};
  return Error("expected {}, but found {}", expected,
               is<Sequence>() ? kSequences.at(static_cast<size_t>(as<Sequence>()->kind)) : kTypes.at(held_.index()));
}

bool equal(const Value& a, const Value& b) {
  Budget::spend(1);
  if (a.is<String>() && b.is<String>()) return a.text().size() == b.text().size() && compare(a.text(), b.text()) == 0;
  if (a.is_whole() && b.is_whole()) return a.integer() == b.integer();
  if (a.is_number() && b.is_number()) return a.number() == b.number();
  if (a.is<Sequence>() && b.is<Sequence>()) return equal_sequences(*a.as<Sequence>(), *b.as<Sequence>());
  if (a.is<Dict>() && b.is<Dict>()) return equal_dicts(a.members(), b.members());
  if (a.is<Namespace>() && b.is<Namespace>()) return a.as<Namespace>()->members == b.as<Namespace>()->members;
  if (a.is<Function>() && b.is<Function>()) throw Error("comparing functions is not supported");
  return (a.is<None>() && b.is<None>()) || (a.is<Undefined>() && b.is<Undefined>());
}

bool less(const Value& a, const Value& b) {
  Budget::spend(1);
  if (a.is<String>()) return compare(a.text(), b.text()) < 0;
  if (a.is_whole() && b.is_whole()) return a.integer() < b.integer();
  const auto* first = a.as<Sequence>();
  const auto* second = b.as<Sequence>();
  if (first == nullptr || second == nullptr || !first->is_list_or_tuple() || first->kind != second->kind) {
    return a.number() < b.number();
  }
  const auto [in_a, in_b] = std::ranges::mismatch(first->items, second->items, equal);
  return in_b != second->items.end() && (in_a == first->items.end() || less(*in_a, *in_b));
}

const Value* find_member(const Members& members, const Value& key) {
  const auto found = std::ranges::find_if(members, [&](const Member& member) { return equal(member.first, key); });
  return found == members.end() ? nullptr : &found->second;
}

void set_member(Members& members, const Value& key, Value value) {
  for (auto& [name, member] : members) {
    if (!equal(name, key)) continue;
    member = std::move(value);
    return;
  }
  members.emplace_back(key, std::move(value));
}

}  // namespace tachy::io::jinja
