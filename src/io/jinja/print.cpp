#include "io/jinja/print.h"

#include <fmt/format.h>

#include <algorithm>

namespace tachy::io::jinja {
namespace {

Text spelt_number(const Value& number) {
  if (number.is_whole()) return plain(fmt::format("{}", number.integer()));
  const std::string shortest = fmt::format("{}", number.number());
  return plain(shortest.find_first_of(".e") == std::string::npos ? shortest + ".0" : shortest);
}

// Writes a backslash and the letter that stands for `code`, if it is among `codes`.
bool add_escape(Text& out, char32_t code, TextView codes, TextView letters) {
  const size_t at = codes.find(code);
  if (at != kNowhere) out += {U'\\', letters[at]};
  return at != kNowhere;
}

void add_repr(Text& out, TextView text) {
  Budget::spend(text.size());
  const char32_t quote = find(text, U"'") != kNowhere && find(text, U"\"") == kNowhere ? U'"' : U'\'';
  out += quote;
  for (const char32_t character : text) {
    const uint32_t code = code_of(character);
    if (add_escape(out, code, U"\\\n\r\t", U"\\nrt")) continue;
    if (code == quote) out += U'\\';
    if (is_printable(code)) {
      out += character;
    } else {
      out += plain(fmt::format(fmt::runtime(code < 0x100     ? "\\x{:02x}"
                                            : code < 0x10000 ? "\\u{:04x}"
                                                             : "\\U{:08x}"),
                               code));
    }
  }
  out += quote;
}

void add_repr(Text& out, const Value& value) {
  Budget::spend(1);
  TextView comma;
  if (value.is<String>()) {
    if (value.as<String>()->is_safe) throw Error("printing a `safe` string inside a list or dict is not supported");
    add_repr(out, value.text());
  } else if (value.is<bool>()) {
    out += value.is_true() ? U"True" : U"False";
  } else if (value.is_number()) {
    out += spelt_number(value);
  } else if (value.is<None>() || value.is<Undefined>()) {
    out += value.is<None>() ? U"None" : U"Undefined";
  } else if (value.is<Dict>()) {
    out += U'{';
    for (const auto& [key, member] : value.members()) {
      add_repr(out += std::exchange(comma, U", "), key);
      add_repr(out += U": ", member);
    }
    out += U'}';
  } else if (const auto* sequence = value.as<Sequence>(); sequence != nullptr && sequence->is_list_or_tuple()) {
    const bool is_list = sequence->kind == Sequence::Kind::list;
    out += is_list ? U'[' : U'(';
    for (const Value& item : sequence->items) add_repr(out += std::exchange(comma, U", "), item);
    out += is_list ? U"]" : sequence->items.size() == 1 ? U",)" : U")";
  } else {
    throw value.unexpected("something that can be printed");
  }
}

class JsonWriter {
 public:
  explicit JsonWriter(const JsonStyle& style) : style_(style) {}

  void write(const Value& value, int depth) {
    Budget::spend(1);
    if (value.is<String>()) {
      string(value.text());
    } else if (value.is<Dict>()) {
      Members members = value.members();
      if (style_.sorts_keys) std::ranges::stable_sort(members, less, &Member::first);
      container(U"{}", members, depth, [&](const Member& member) {
        string(member.first.is<String>() ? member.first.text() : TextView(scalar(member.first)));
        out += style_.colon;
        write(member.second, depth + 1);
      });
    } else if (const auto* sequence = value.as<Sequence>(); sequence != nullptr && sequence->is_list_or_tuple()) {
      container(U"[]", sequence->items, depth, [&](const Value& item) { write(item, depth + 1); });
    } else {
      out += scalar(value);
    }
  }

  Text out;

 private:
  static Text scalar(const Value& value) {
    if (value.is<None>()) return U"null";
    if (value.is<bool>()) return value.is_true() ? U"true" : U"false";
    if (!value.is_number()) throw value.unexpected("something that JSON can hold");
    return spelt_number(value);
  }

  void string(TextView text) {
    Budget::spend(text.size() / 2);
    out += U'"';
    for (const char32_t character : text) {
      const uint32_t code = code_of(character);
      if (add_escape(out, code, U"\"\\\n\r\t\b\f", U"\"\\nrtbf")) continue;
      if (code >= ' ' && (code < 0x7F || !style_.is_ascii)) {
        out += character;
      } else if (code < 0x10000) {
        out += plain(fmt::format("\\u{:04x}", code));
      } else {  // A surrogate pair.
        out += plain(fmt::format("\\u{:04x}\\u{:04x}", 0xD800 + (code - 0x10000) / 0x400, 0xDC00 + code % 0x400));
      }
    }
    out += U'"';
  }

  void container(TextView brackets, const auto& entries, int depth, const auto& write_entry) {
    out += brackets[0];
    for (TextView comma; const auto& entry : entries) {
      out += std::exchange(comma, style_.comma);
      break_line(depth + 1);
      write_entry(entry);
    }
    if (!entries.empty()) break_line(depth);
    out += brackets[1];
  }

  void break_line(int depth) {
    if (!style_.indent) return;
    out += U'\n';
    Budget::scan(depth);
    for (int level = 0; level < depth; ++level) out += *style_.indent;
  }

  const JsonStyle& style_;
};

}  // namespace

void print(Text& out, const Value& value) {
  if (value.is<String>()) {
    out += value.text();
  } else if (!value.is<Undefined>()) {
    add_repr(out, value);
  }
}

Text printed(const Value& value) {
  Text text;
  print(text, value);
  return text;
}

Text to_json(const Value& value, const JsonStyle& style) {
  JsonWriter writer(style);
  writer.write(value, 0);
  return std::move(writer.out);
}

}  // namespace tachy::io::jinja
