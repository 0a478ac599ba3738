// Options, described once in a table. The command line makes its flags from it, the libraries check "name=value" texts
// and requests against it, and a model reads the values through the same entries.
#pragma once

#include <cstdint>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "engine/request/fields.h"

namespace tachy {

struct Option {
  enum class Kind : uint8_t {
    flag,
    integer,
    number,
    text,
    choice,
    path,    // Names a file or a folder to read.
    data,    // An array or an image. The command line takes a file.
    output,  // A further result. The command line takes the file to write, and the libraries take a flag.
  };
  // When an option of a task or a family applies.
  enum class Use : uint8_t {
    load,      // Whenever the model is opened.
    request,   // It is a field of a request.
    workload,  // To the made-up requests of plan, bench, tune and verify.
    samples,   // To the data of check and calibrate.
    server,
  };

  using Text = std::string_view;

  // A name is such as "kv_bits". `form` shows a value in the help, such as "WxH".
  static constexpr Option flag(Text name, Text help) { return {name, Kind::flag, help}; }
  static constexpr Option integer(Text name, Text help, double lowest = 1, double highest = INT32_MAX) {
    return {name, Kind::integer, help, "N", lowest, highest};
  }
  static constexpr Option number(Text name, Text help, double lowest, double highest) {
    return {name, Kind::number, help, "X", lowest, highest};
  }
  static constexpr Option choice(Text name, Text help, std::span<const Text> choices) {
    return {.name = name, .kind = Kind::choice, .help = help, .choices = choices};
  }
  static constexpr Option text(Text name, Text help, Text form = "TEXT") { return {name, Kind::text, help, form}; }
  static constexpr Option path(Text name, Text help, Text form = "") { return {name, Kind::path, help, form}; }
  static constexpr Option data(Text name, Text help, Text form = "") { return {name, Kind::data, help, form}; }
  static constexpr Option output(Text name, Text help, Text form = "") { return {name, Kind::output, help, form}; }

  // These give a copy with one of the members below set. Clang needs the template before its uses.
  template <class T>
  [[nodiscard]] constexpr Option with(T Option::* member, T value) const {
    Option changed = *this;
    changed.*member = value;
    return changed;
  }
  [[nodiscard]] constexpr Option in(Use value) const { return with(&Option::use, value); }
  [[nodiscard]] constexpr Option shown_as(Text value) const { return with(&Option::form, value); }
  [[nodiscard]] constexpr Option mandatory() const { return with(&Option::required, true); }
  [[nodiscard]] constexpr Option repeated() const { return with(&Option::repeats, true); }
  [[nodiscard]] constexpr Option excluding(Text names) const { return with(&Option::excludes, names); }
  [[nodiscard]] constexpr Option needing(Text other) const { return with(&Option::needs, other); }
  [[nodiscard]] constexpr Option spelt(Text names) const { return with(&Option::flags, names); }
  [[nodiscard]] constexpr Option defaulting_to(Text file) const { return with(&Option::fallback, file); }

  [[nodiscard]] std::vector<std::string> spellings() const;

  Text name;
  Kind kind{};
  Text help;
  Text form;
  double lowest = 0;
  double highest = 0;
  std::span<const Text> choices;
  Use use = Use::load;
  bool required = false;
  bool repeats = false;
  Text excludes;  // The options that it cannot go with, between commas.
  Text needs;     // One that it must go with.
  Text flags;     // Its names on the command line, between commas, if not "--kv-bits". One in capitals is positional.
  Text fallback;  // Of an output: the file that is written if none is named.
};

using OptionTable = std::vector<Option>;
OptionTable operator+(OptionTable first, const OptionTable& second);

// The values that a user gave.
class Options {
 public:
  Options() = default;
  // From "name=value" texts, or from a request's fields, whose memory must outlive this. Both throw for whatever the
  // table does not allow. Messages call the model `noun`.
  Options(const OptionTable& table, std::span<const std::string_view> texts, std::string_view noun);
  Options(const OptionTable& table, Fields fields, std::string_view noun);

  // Adds a value. Throws if the text is none of this option's; the message calls the option `spelling`.
  void parse(const Option& option, std::string_view text, std::string_view spelling);
  [[nodiscard]] Options without(const Option& option) const;
  // Throws if a required option is missing, or if two do not go together.
  void check(const OptionTable& table, bool as_flags = false) const;

  [[nodiscard]] bool has(const Option& option) const { return find(option) != nullptr; }
  [[nodiscard]] bool flag(const Option& option) const;
  // One of 2^63 or more, which only a seed may be, has the same bits.
  [[nodiscard]] std::optional<int64_t> integer(const Option& option) const;
  [[nodiscard]] std::optional<double> number(const Option& option) const;
  // Also of a path.
  [[nodiscard]] std::optional<std::string> text(const Option& option) const;
  [[nodiscard]] std::vector<std::string> texts(const Option& option) const;
  // The option lists its choices in the enumeration's order.
  template <class Enumeration>
  [[nodiscard]] std::optional<Enumeration> choice(const Option& option) const {
    return has(option) ? std::optional(static_cast<Enumeration>(index_of_choice(option))) : std::nullopt;
  }
  // Width and height, from "WxH".
  [[nodiscard]] std::optional<std::pair<int64_t, int64_t>> size(const Option& option) const;
  // The last one given, or null.
  [[nodiscard]] const Field* find(const Option& option) const;
  // Those of these options, in the order in which they were given.
  [[nodiscard]] std::vector<Field> fields(const OptionTable& table) const;

 private:
  [[nodiscard]] size_t index_of_choice(const Option& option) const;

  std::vector<Field> values_;
};

// Options that many tasks have.
inline constexpr auto kSeed = Option::integer("seed", "The noise's seed (default: 0)", 0, 0x1p64)
                                  .in(Option::Use::request)
                                  .excluding("noise,latents");
inline constexpr auto kWeights =
    Option::path("weights", "A single-file checkpoint, whose parts replace the folder's", "FILE");
inline constexpr auto kPreview =
    Option::output("preview", "Also give an image of the result, to look at", "FILE.png").in(Option::Use::request);
inline constexpr auto kLowMemory =
    Option::flag("low_memory", "Load the model's stages in turn, even if they fit the GPU together");
inline constexpr auto kLayers =
    Option::integer("layers", "Give a preset only this many layers", 1, 512).in(Option::Use::workload);

}  // namespace tachy
