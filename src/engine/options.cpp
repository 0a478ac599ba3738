#include "engine/options.h"

#include <fmt/ranges.h>

#include <algorithm>
#include <charconv>
#include <ranges>

#include "io/text/spaces.h"

namespace tachy {
namespace {

using enum Option::Kind;

std::string expected_of(const Option& option) {
  const double highest = std::min(option.highest, 0x1p63 - 1024);
  if (option.kind == choice) return fmt::format("one of {}", fmt::join(option.choices, ", "));
  if (option.kind == number) return fmt::format("a number from {} to {}", option.lowest, option.highest);
  if (option.kind != integer) return "one of true, false";
  return fmt::format("an integer from {} {}", option.lowest,
                     highest < option.highest ? "on" : fmt::format("to {:.0f}", highest));
}

bool is_within(double value, const Option& option) { return value >= option.lowest && value <= option.highest; }

template <class Number>
std::optional<Field> parse_number(const Option& option, std::string_view text, std::string_view type) {
  text = io::trimmed(text);
  if (text.starts_with('+')) text.remove_prefix(1);
  Number value = 0;
  const auto [end, failure] = std::from_chars(text.begin(), text.end(), value);
  if (failure != std::errc() || end != text.end() || !is_within(static_cast<double>(value), option)) return {};
  return array_field(option.name, type, {}, std::vector{value});
}

std::optional<Field> parse_value(const Option& option, std::string_view text) {
  // The command line names the file of a long text, such as lyrics. The libraries and the servers take the text itself.
  if (option.kind == Option::Kind::text && option.form == "FILE") return Field{std::string(option.name), File{text}};
  switch (option.kind) {
    case flag:
      if (text != "true" && text != "false") return std::nullopt;
      return array_field(option.name, "|b1", {}, std::vector<uint8_t>(1, text == "true" ? 1 : 0));
    case integer: return parse_number<int64_t>(option, text, "<i8");
    case number: return parse_number<double>(option, text, "<f8");
    case path:
    case data:
    case output: return Field{std::string(option.name), File{text}};
    case choice:
      if (std::ranges::count(option.choices, text) == 0) return std::nullopt;
      [[fallthrough]];
    default: return text_field(option.name, std::string(text));
  }
}

const Option& option_named(const OptionTable& table, std::string_view name, std::string_view noun, const char* what) {
  const auto found = std::ranges::find(table, name, &Option::name);
  if (found != table.end()) return *found;
  throw Error("{} has no {} '{:.100}'; expected one of {}", noun, what, name,
              fmt::join(table | std::views::transform(&Option::name), ", "));
}

std::string text_or_path(const Field& field) {
  if (const auto* file = std::get_if<File>(&field.value)) return file->path;
  const auto* text = std::get_if<std::string_view>(&field.value);
  return text != nullptr ? std::string(*text) : text_of(field);
}

std::vector<std::string> between_commas(std::string_view list) {
  std::vector<std::string> parts;
  for (const auto part : std::views::split(list, ',')) parts.emplace_back(part.begin(), part.end());
  return parts;
}

}  // namespace

std::vector<std::string> Option::spellings() const {
  std::vector<std::string> all = between_commas(flags);
  if (all.empty()) std::ranges::replace(all.emplace_back(fmt::format("--{}", name)), '_', '-');
  return all;
}

OptionTable operator+(OptionTable first, const OptionTable& second) {
  first.insert(first.end(), second.begin(), second.end());
  return first;
}

Options::Options(const OptionTable& table, std::span<const std::string_view> texts, std::string_view noun) {
  for (const std::string_view text : texts) {
    const size_t equals = text.find('=');
    if (equals == std::string_view::npos) throw Error("the option '{}' has no value; expected name=value", text);
    const Option& option = option_named(table, text.substr(0, equals), noun, "option");
    parse(option, text.substr(equals + 1), option.name);
  }
  check(table);
}

Options::Options(const OptionTable& table, Fields fields, std::string_view noun) {
  for (const Field& field : fields) {
    const Option& option = option_named(table, field.key, noun, "field");
    if (has(option) && !option.repeats) throw Error("the request has '{}' twice; expected it once", field.key);
    const bool is_number = option.kind == Option::Kind::integer || option.kind == Option::Kind::number;
    if (option.kind == Option::Kind::integer) {
      natural_of(field, option.highest < 0x1p63 ? static_cast<uint64_t>(option.highest) : UINT64_MAX);
    }
    if (is_number && !is_within(number_of(field), option)) {
      throw Error("'{}' is {}; expected {}", field.key, number_of(field), expected_of(option));
    }
    // Or else a client's text would be taken for the name of a file.
    const auto* array = std::get_if<ArrayView>(&field.value);
    if (option.kind == path && !std::holds_alternative<File>(field.value) && (!array || array->type.is_text())) {
      throw unexpected(field, "an array or, except in a server, a path");
    }
    values_.push_back(field);
  }
  check(table);
}

void Options::parse(const Option& option, std::string_view text, std::string_view spelling) {
  std::optional<Field> value = parse_value(option, text);
  if (!value) throw Error("{} is '{:.100}'; expected {}", spelling, text, expected_of(option));
  values_.push_back(*std::move(value));
}

Options Options::without(const Option& option) const {
  Options rest = *this;
  std::erase_if(rest.values_, [&](const Field& field) { return field.key == option.name; });
  return rest;
}

void Options::check(const OptionTable& table, bool as_flags) const {
  const auto spelt = [&](std::string_view name) {
    return as_flags ? std::ranges::find(table, name, &Option::name)->spellings().front() : fmt::format("'{}'", name);
  };
  const auto is_given = [&](std::string_view name) { return has({.name = name}); };
  for (const Option& option : table) {
    if (option.required && !has(option)) throw Error("the request has no {}", spelt(option.name));
    if (!has(option)) continue;
    if (!option.needs.empty() && !is_given(option.needs)) {
      throw Error("{} requires {}", spelt(option.name), spelt(option.needs));
    }
    for (const std::string& other : between_commas(option.excludes)) {
      if (is_given(other)) throw Error("{} excludes {}; give only one of them", spelt(other), spelt(option.name));
    }
  }
}

bool Options::flag(const Option& option) const {
  return has(option) && (std::holds_alternative<File>(find(option)->value) || number(option) != 0);
}

std::optional<int64_t> Options::integer(const Option& option) const {
  return has(option) ? std::optional(static_cast<int64_t>(natural_of(*find(option), UINT64_MAX))) : std::nullopt;
}

std::optional<double> Options::number(const Option& option) const {
  return has(option) ? std::optional(number_of(*find(option))) : std::nullopt;
}

std::optional<std::string> Options::text(const Option& option) const {
  return has(option) ? std::optional(text_or_path(*find(option))) : std::nullopt;
}

std::vector<std::string> Options::texts(const Option& option) const {
  std::vector<std::string> all;
  std::ranges::transform(fields({option}), std::back_inserter(all), text_or_path);
  return all;
}

std::optional<std::pair<int64_t, int64_t>> Options::size(const Option& option) const {
  const std::optional<std::string> given = text(option);
  if (!given) return std::nullopt;
  const auto [width, height] = io::size_named(*given).value_or(std::pair(0, 0));
  if (width < 1 || height < 1 || height > io::kMaxImagePixels / width) {
    throw Error("{} is '{:.40}'; expected WxH, such as 640x480, of at most {} pixels", option.spellings().front(),
                *given, io::kMaxImagePixels);
  }
  return std::pair(width, height);
}

const Field* Options::find(const Option& option) const {
  const auto found = std::ranges::find(values_.rbegin(), values_.rend(), option.name, &Field::key);
  return found == values_.rend() ? nullptr : &*found;
}

std::vector<Field> Options::fields(const OptionTable& table) const {
  std::vector<Field> chosen;
  std::ranges::copy_if(values_, std::back_inserter(chosen),
                       [&](const Field& field) { return std::ranges::count(table, field.key, &Option::name) > 0; });
  return chosen;
}

size_t Options::index_of_choice(const Option& option) const {
  const auto found = std::ranges::find(option.choices, *text(option));
  if (found == option.choices.end()) throw unexpected(*find(option), expected_of(option));
  return found - option.choices.begin();
}

}  // namespace tachy
