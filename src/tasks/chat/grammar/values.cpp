#include "tasks/chat/grammar/values.h"

#include <algorithm>
#include <boost/algorithm/string/case_conv.hpp>
#include <ranges>
#include <set>

#include "tasks/chat/grammar/pattern.h"

namespace tachy::grammar {
namespace {

// A value must satisfy all of them. They include whatever they have in `all_of`.
using Schemas = std::vector<const Schema*>;

uint8_t common_types(const Schemas& all) {
  uint8_t types = kAnyType;
  for (const Schema* schema : all) types &= schema->types;
  return types;
}

Count common_count(const Schemas& all, Count Schema::* member) {
  Count count;
  for (const Schema* schema : all) {
    count = {std::max(count.least, (schema->*member).least), std::min(count.most, (schema->*member).most)};
  }
  return count;
}

const Schema* take_choice(Schemas& all) {
  const auto found = std::ranges::find_if(all, [](const Schema* schema) { return !schema->choices.empty(); });
  if (found == all.end()) return nullptr;
  const Schema* choice = *found;
  all.erase(found);
  return choice;
}

bool may_be_equal(const io::Json& a, const io::Json& b) {
  if (a.is_string() || b.is_string() || a.is_null() || b.is_null()) return a.text() == b.text();
  if (a.is_list() || a.is_object() || b.is_list() || b.is_object()) return true;
  return a.text() == b.text() || a.is_float() || b.is_float();
}

class ValueWriter {
 public:
  explicit ValueWriter(Notation& notation) : notation_(notation), terms_(notation.terms) {}

  Schemas with(Schemas all, const Schema* more) {
    for (Schemas left{more}; !left.empty();) {
      const Schema* schema = left.back();
      left.pop_back();
      terms_.spend(all.size() + 1);
      if (schema == nullptr || std::ranges::count(all, schema) > 0) continue;
      all.push_back(schema);
      left.insert(left.end(), schema->all_of.rbegin(), schema->all_of.rend());
    }
    return all;
  }

  // `depth` counts the lists and objects around it.
  Term value(const Schemas& all, int depth) {
    if (depth != kName && (common_types(all) & (kArray | kObject)) == 0) depth = 0;
    if (const auto known = written_.find({all, depth}); known != written_.end()) return known->second;
    terms_.spend(kStepsOfValue);
    Schemas rest = all;
    const Schema* choice = take_choice(rest);
    return written_[{all, depth}] = choice != nullptr ? any_of(*choice, rest, depth) : without_choices(all, depth);
  }

 private:
  static constexpr int kName = -1;  // As a depth, it asks for the inside of a string, as a property's name.
  static constexpr int kMostUnions = 256;
  static constexpr size_t kStepsOfValue = 16;

  Term any_of(const Schema& choice, const Schemas& rest, int depth) {
    if (++unions_ > kMostUnions) throw choice.source.unexpected(fmt::format("at most {} nested unions", kMostUnions));
    std::vector<Schemas> branches;
    std::vector<Term> terms;
    for (const Schema* each : choice.choices) {
      const Schemas branch = with(rest, each);
      const auto is_apart = [&](const Schemas& other) { return are_disjoint(branch, other, 0, true); };
      if (choice.is_one_of && !std::ranges::all_of(branches, is_apart)) {
        throw choice.source.unexpected("anyOf, or choices that differ in their type or in a required constant");
      }
      branches.push_back(branch);
      terms.push_back(value(branch, depth));
    }
    --unions_;
    return terms_.either(terms);
  }

  // False if it cannot tell.
  bool are_disjoint(Schemas a, Schemas b, int unions, bool compares_properties) {
    constexpr int kMostExpanded = 8;
    terms_.spend(kStepsOfValue);
    const uint8_t types = common_types(a) & common_types(b);
    if (types == 0 || differ_in_constants(a, b)) return true;
    if (types == kObject && compares_properties && (differ_in_required(a, b) || differ_in_required(b, a))) return true;
    const Schema* choice = take_choice(a);
    if (choice == nullptr) {
      std::swap(a, b);
      choice = take_choice(a);
    }
    return choice != nullptr && unions < kMostExpanded &&
           std::ranges::all_of(
               choice->choices,
               [&](const Schema* each) { return are_disjoint(with(a, each), b, unions + 1, compares_properties); });
  }

  bool differ_in_constants(const Schemas& a, const Schemas& b) {
    const auto lists_them = [](const Schema* schema) { return !schema->constants.empty(); };
    const auto first = std::ranges::find_if(a, lists_them);
    const auto second = std::ranges::find_if(b, lists_them);
    if (first == a.end() || second == b.end()) return false;
    const auto steps_to_read = [](const Schema* schema) {
      size_t steps = 0;
      for (const io::Json& constant : schema->constants) steps += (kStepsOfValue + constant.text().size()) / 2;
      return steps;
    };
    terms_.spend(steps_to_read(*first) * (*second)->constants.size() +
                 steps_to_read(*second) * (*first)->constants.size());
    return std::ranges::find_first_of((*first)->constants, (*second)->constants, may_be_equal) ==
           (*first)->constants.end();
  }

  bool differ_in_required(const Schemas& a, const Schemas& b) {
    return std::ranges::any_of(a, [&](const Schema* schema) {
      return std::ranges::any_of(schema->required, [&](const std::string& name) {
        return are_disjoint(property(a, name), property(b, name), 0, false);
      });
    });
  }

  Term without_choices(const Schemas& all, int depth) {
    const auto has = [types = common_types(all)](int type) { return (types & type) != 0; };
    Term term = has(kString) ? text(all) : kNothing;
    if (depth != kName) {
      const bool may_nest = depth < kDeepestValue;
      term = terms_.either({notation_.string(term), has(kNull) ? terms_.literal("null") : kNothing,
                            has(kBoolean) ? terms_.either({terms_.literal("true"), terms_.literal("false")}) : kNothing,
                            has(kInteger) ? number(all, !has(kFraction)) : kNothing,
                            has(kArray) && may_nest ? array(all, depth + 1) : kNothing,
                            has(kObject) && may_nest ? object(all, depth + 1) : kNothing});
    }
    for (const Schema* schema : all) {
      std::vector<Term> constants;
      constants.reserve(schema->constants.size());
      for (const io::Json& each : schema->constants) {
        constants.push_back(depth != kName     ? notation_.constant(each)
                            : each.is_string() ? notation_.text(each.string())
                                               : kNothing);
      }
      if (!constants.empty()) term = terms_.both(terms_.either(constants), term);
    }
    return term;
  }

  Term number(const Schemas& all, bool is_integer) {
    NumberRules rules;
    for (const Schema* schema : all) {
      std::ranges::copy(schema->number.bounds, std::back_inserter(rules.bounds));
      std::ranges::copy(schema->number.divisors, std::back_inserter(rules.divisors));
    }
    return number_term(rules, is_integer, terms_);
  }

  Term text(const Schemas& all) {
    const Term any = notation_.text_of_length({});
    Term term = notation_.text_of_length(common_count(all, &Schema::length));
    const auto narrow = [&](Term more) { term = term == any ? more : terms_.both(more, term); };
    for (const Schema* schema : all) {
      if (schema->pattern) narrow(pattern_term(*schema->pattern, notation_));
      if (schema->format) narrow(format_term(*schema->format, notation_));
    }
    return term;
  }

  Term array(const Schemas& all, int depth) {
    const auto item = [&](size_t index) {
      Schemas own;
      for (const Schema* schema : all) {
        own = with(own, index < schema->first_items.size() ? schema->first_items[index] : schema->other_items);
      }
      return terms_.sequence({index > 0 ? notation_.comma() : kEmpty, value(own, depth)});
    };
    uint32_t first = 1;  // The items after so many are alike.
    for (const Schema* schema : all) first = std::max<uint32_t>(first, schema->first_items.size());
    const auto [least, most] = common_count(all, &Schema::size);
    const auto beyond = [&](uint32_t count) {
      return count == Count::kUnlimited ? count : count - std::min(count, first);
    };
    Term items = terms_.repeat(item(first), {beyond(least), beyond(most)});
    for (uint32_t i = first; i-- > 0;) {
      items = terms_.either({i < most ? terms_.sequence({item(i), items}) : kNothing, i < least ? kNothing : kEmpty});
    }
    return notation_.enclose('[', items, ']');
  }

  Schemas property(const Schemas& all, const std::string& name) {
    Schemas own;
    for (const Schema* schema : all) {
      const auto listed = schema->properties.find(name);
      own = with(own, listed != schema->properties.end() ? listed->second : schema->other_properties);
    }
    return own;
  }

  [[nodiscard]] std::vector<std::string> names_in_order(const Schemas& all) const {
    std::vector<std::string> names;
    std::set<std::string_view> seen;
    const auto add = [&](const std::vector<std::string>& more) {
      terms_.spend(more.size());
      std::ranges::copy_if(more, std::back_inserter(names), [&](const auto& name) { return seen.insert(name).second; });
    };
    for (const Schema* schema : all) {
      if (schema->listed) add(*schema->listed);
    }
    for (const Schema* schema : all) add(schema->required);
    if (notation_.kind == Notation::Kind::gemma) {  // As its template writes them, and so as it was trained.
      std::ranges::sort(names, {}, [](const std::string& name) { return boost::to_lower_copy(name); });
    }
    return names;
  }

  // One that is not named in `names`.
  Term other_member(const Schemas& all, const std::vector<std::string>& names, Term allowed_names, int depth) {
    Schemas own;
    for (const Schema* schema : all) own = with(own, schema->other_properties);
    if (own.empty() && std::ranges::any_of(all, [](const Schema* schema) { return schema->listed.has_value(); })) {
      return kNothing;
    }
    const Term other = value(own, depth);
    if (other == kNothing) return kNothing;
    std::vector<Term> taken;
    taken.reserve(names.size());
    for (const std::string& name : names) taken.push_back(notation_.text(name));
    // An escape could spell a name that is taken.
    const Term free = taken.empty() ? allowed_names : terms_.both(allowed_names, notation_.any_text());
    return terms_.sequence({notation_.key(terms_.without(free, terms_.either(taken))), other});
  }

  Term object(const Schemas& all, int depth) {
    Schemas of_names;
    std::set<std::string_view> required;
    for (const Schema* schema : all) {
      of_names = with(of_names, schema->names);
      required.insert(schema->required.begin(), schema->required.end());
    }
    const std::vector<std::string> names = names_in_order(all);
    const Term allowed_names = value(of_names, kName);
    const Term other = other_member(all, names, allowed_names, depth);
    // From the last member back: the members from here on after a comma, and the ways to start with one of them.
    Term rest = terms_.repeat(terms_.sequence({notation_.comma(), other}));
    std::vector<Term> starts{kEmpty, terms_.sequence({other, rest})};
    for (const std::string& name : std::views::reverse(names)) {
      const Term spelt = of_names.empty() ? notation_.text(name) : terms_.both(notation_.text(name), allowed_names);
      const Term member = terms_.sequence({notation_.key(spelt), value(property(all, name), depth)});
      const bool is_required = required.contains(name);
      if (is_required) starts.clear();
      starts.push_back(terms_.sequence({member, rest}));
      rest = terms_.sequence({terms_.repeat(terms_.sequence({notation_.comma(), member}), {is_required, 1}), rest});
    }
    return notation_.enclose('{', terms_.either(starts), '}');
  }

  Notation& notation_;
  Terms& terms_;
  std::map<std::pair<Schemas, int>, Term> written_;
  int unions_ = 0;  // That are being written.
};

}  // namespace

Term values_of(const io::Json& schema, Type types, Notation& notation) {
  const std::deque<Schema> schemas = read_schema(schema);
  const Schema wanted{schema, types};
  ValueWriter writer(notation);
  const Term term = writer.value(writer.with({&wanted}, &schemas.front()), 0);
  if (term == kNothing) {
    throw schema.unexpected(fmt::format("a schema that some {} satisfies", types == kObject ? "object" : "value"));
  }
  return term;
}

}  // namespace tachy::grammar
