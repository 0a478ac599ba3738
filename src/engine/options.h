// Options, described once in a table. The command line makes its flags from it, the libraries check "name=value" texts
// and requests against it, and a model reads the values through the same entries.
#pragma once

#include <array>
#include <cstdint>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "engine/fields.h"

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

  std::string_view name;  // Such as "kv_bits".
  Kind kind{};
  std::string_view help;
  std::string_view form;  // Of a value, for the help: "WxH".
  Use use = Use::load;
  double lowest = 1;  // These two bound an integer or a number.
  double highest = INT32_MAX;
  std::span<const std::string_view> choices;
  bool repeats = false;
  bool required = false;
  std::span<const std::string_view> excludes;  // The names of options that it cannot go with.
  std::string_view needs;                      // The name of one that it must go with.
  // Its names on the command line, between commas, if not "--kv-bits". One in capitals is positional.
  std::string_view flags;
  std::string_view fallback;  // Of an output: the file that is written if none is named.

  [[nodiscard]] std::vector<std::string> spellings() const;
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
inline constexpr std::array<std::string_view, 2> kNoiseNames{"noise", "latents"};
inline constexpr Option kSeed{.name = "seed",
                              .kind = Option::Kind::integer,
                              .help = "Of the noise (default: 0)",
                              .use = Option::Use::request,
                              .lowest = 0,
                              .highest = 0x1p64,
                              .excludes = kNoiseNames};
inline constexpr Option kLayers{.name = "layers",
                                .kind = Option::Kind::integer,
                                .help = "Only so many layers, of random weights",
                                .use = Option::Use::workload,
                                .highest = 512};

}  // namespace tachy
