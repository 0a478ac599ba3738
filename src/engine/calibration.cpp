#include "engine/calibration.h"

#include <fmt/format.h>
#include <xxhash.h>

#include <algorithm>
#include <array>
#include <nlohmann/json.hpp>
#include <sstream>

#include "core/error.h"
#include "engine/checkpoint.h"
#include "io/json.h"

namespace tachy {
namespace {

constexpr auto kFormat = "tachy calibration";
constexpr int64_t kLastPlainVersion = 2;
constexpr int64_t kVersion = 3;

float read_magnitude(const io::Json& json) {
  if (json.number() < kSmallestStaticRange || json.number() > kLargestStaticRange) {
    throw json.unexpected(fmt::format("a number from {} to {}", kSmallestStaticRange, kLargestStaticRange));
  }
  return static_cast<float>(json.number());
}

// The enumerator that `key` names; without the key, the first.
template <class Enum>
Enum read_choice(const io::Json& json, const char* key, std::span<const std::string_view> names) {
  const auto name = json.find(key);
  return static_cast<Enum>(name ? name->choice({names.begin(), names.end()}) : 0);
}

void read_rules(const io::Json& json, Site& site) {
  if (json.find("rule")) site.rule = read_choice<Rule>(json, "rule", kRuleNames);
  if (const auto factors = json.find("smoothing")) {
    std::ranges::transform(factors->items(), std::back_inserter(site.smoothing), read_magnitude);
  }
  if (const auto columns = json.find("outliers")) {
    for (const io::Json& column : columns->items()) site.outliers.push_back(column.integer(0, INT32_MAX));
    std::ranges::sort(site.outliers);
    if (site.outliers.size() > kMostOutliers || std::ranges::adjacent_find(site.outliers) != site.outliers.end()) {
      throw columns->unexpected(fmt::format("at most {} different columns", kMostOutliers));
    }
  }
  site.input_rule = read_choice<InputRule>(json, "input_rule", kInputRuleNames);
  if (site.input_rule == InputRule::fixed || site.input_rule == InputRule::clipped) {
    std::ranges::transform(json["block_ranges"].items(), std::back_inserter(site.block_ranges), read_magnitude);
    site.before_norm = json["before_norm"].boolean();
  } else if (const auto ranges = json.find("block_ranges")) {
    throw ranges->unexpected("none, without the input_rule static or clipped");
  }
}

// In version 1, FP8 was the only format with static ranges.
bool ignores_range_in_version_1(const Site& site) {
  return site.range && site.precision && site.precision->weights && site.precision != Precision::fp8;
}

Site read_site(const io::Json& json, int64_t version) {
  std::vector<std::string_view> keys{"weights", "precision", "range", "before_norm"};
  if (version > 1) keys.insert(keys.end(), {"rule", "smoothing", "outliers", "input_rule", "block_ranges"});
  json.allow_only(keys);
  Site site{.precision = precision_named(json["precision"].string(), "a precision of the calibration")};
  for (const io::Json& weight : json["weights"].items()) site.weights.push_back(weight.string());
  if (site.weights.empty()) throw json["weights"].unexpected("at least one tensor's name");
  if (const auto range = json.find("range")) {
    site.range = read_magnitude(*range);
    site.before_norm = json["before_norm"].boolean();
  }
  if (version == 1 && ignores_range_in_version_1(site)) site.range.reset();
  read_rules(json, site);
  if (version <= kLastPlainVersion && site.rule == Rule::max) site.rule.reset();
  return site;
}

bool fits_version_1(const Site& site) {
  return !site.has_rules() && site.input_rule == InputRule::max && !ignores_range_in_version_1(site);
}

std::string site_text(const Site& site, Precision usual) {
  std::string text = fmt::format(R"({{"precision": "{}", )", precision_name(site.precision.value_or(usual)));
  if (site.range) text += fmt::format(R"("range": {}, )", *site.range);
  if (site.range || !site.block_ranges.empty()) text += fmt::format(R"("before_norm": {}, )", site.before_norm);
  if (site.input_rule != InputRule::max) {
    text += fmt::format(R"("input_rule": "{}", )", kInputRuleNames.at(static_cast<size_t>(site.input_rule)));
  }
  if (site.rule) text += fmt::format(R"("rule": "{}", )", kRuleNames.at(static_cast<size_t>(*site.rule)));
  text += fmt::format(R"("weights": {})", nlohmann::json(site.weights).dump());
  if (!site.outliers.empty()) text += fmt::format(R"(, "outliers": [{}])", fmt::join(site.outliers, ","));
  if (!site.smoothing.empty()) text += fmt::format(R"(, "smoothing": [{}])", fmt::join(site.smoothing, ","));
  if (!site.block_ranges.empty()) text += fmt::format(R"(, "block_ranges": [{}])", fmt::join(site.block_ranges, ","));
  return text + "}";
}

std::vector<std::string> telling_parts(const std::string& tensor) {
  constexpr std::array<std::string_view, 6> kFiller{"paligemma_with_expert", "paligemma", "model",
                                                    "vision_model",          "encoder",   "weight"};
  std::vector<std::string> parts;
  std::istringstream stream(tensor);
  for (std::string part; std::getline(stream, part, '.');) {
    if (std::ranges::find(kFiller, part) == kFiller.end()) parts.push_back(part);
  }
  return parts;
}

}  // namespace

Calibration read_calibration(const std::filesystem::path& file) {
  const io::Json json = io::Json::read(file);
  if (const auto format = json.find("format"); !format || format->text() != nlohmann::json(kFormat).dump()) {
    throw Error("{} is not a calibration; expected a file that `tachy calibrate` wrote", file.string());
  }
  const int64_t version = json["version"].integer(1, INT32_MAX);
  if (version > kVersion) {
    throw json["version"].unexpected("1 to 3; read it with the release that wrote it, or a later one");
  }
  std::vector<std::string_view> keys{"format", "version", "checkpoint", "measured", "matmuls"};
  if (version > 1) keys.emplace_back("precision");
  json.allow_only(keys);
  Calibration calibration{.checkpoint = json["checkpoint"].string(), .plain = version <= kLastPlainVersion};
  if (version > 1) calibration.precision = precision_named(json["precision"].string(), "the calibration's precision");
  if (const auto measured = json.find("measured")) calibration.measured = measured->text();
  for (const io::Json& site : json["matmuls"].items()) calibration.sites.push_back(read_site(site, version));
  return calibration;
}

std::string calibration_text(const Calibration& calibration) {
  std::vector<std::string> sites(calibration.sites.size());
  std::ranges::transform(calibration.sites, sites.begin(),
                         [&](const Site& site) { return site_text(site, calibration.precision); });
  return fmt::format(
      "{{\n  \"format\": \"{}\",\n  \"version\": {},\n  \"precision\": \"{}\",\n  \"checkpoint\": {},\n"
      "  \"measured\": {},\n  \"matmuls\": [\n    {}\n  ]\n}}\n",
      kFormat, calibration.plain ? kLastPlainVersion : kVersion, precision_name(calibration.precision),
      nlohmann::json(calibration.checkpoint).dump(), calibration.measured, fmt::join(sites, ",\n    "));
}

bool holds_only_precisions(const Calibration& calibration) {
  return std::ranges::none_of(calibration.sites, [](const Site& site) {
    return site.range || site.has_rules() || site.input_rule != InputRule::max;
  });
}

void check_calibration(const Calibration& calibration, nn::WeightSource& weights) {
  const auto* checkpoint = dynamic_cast<const Checkpoint*>(&weights);
  if (checkpoint != nullptr && holds_only_precisions(calibration) && calibration.checkpoint == checkpoint->layout())
    return;
  if (calibration.checkpoint == weights.fingerprint()) return;
  throw Error(
      "the calibration is for checkpoint {:.40}, and this one is {}: their weights, chunk size, image size or "
      "denoising steps differ. Run `tachy calibrate` on this one",
      calibration.checkpoint, weights.fingerprint());
}

std::string digest_of(const Calibration& calibration) {
  std::string text =
      calibration_text({calibration.checkpoint, calibration.sites, calibration.precision, "{}", calibration.plain});
  // Recordings store digests, so a calibration that fits version 1 keeps the digest of its text in that version.
  if (calibration.plain && calibration.precision == Precision::fp8 &&
      std::ranges::all_of(calibration.sites, fits_version_1)) {
    constexpr std::string_view kVersion2 = "2,\n  \"precision\": \"fp8\"";
    text.replace(text.find(kVersion2), kVersion2.size(), 1, '1');
  }
  return fmt::format("{:016x}", XXH3_64bits(text.data(), text.size()));
}

std::string short_name(const Site& site) {
  std::string name;
  for (const std::string& weight : site.weights) {
    const std::vector<std::string> parts = telling_parts(weight);
    if (parts.empty()) continue;
    name += name.empty() ? fmt::format("{}", fmt::join(parts, ".")) : "+" + parts.back();
  }
  return name;
}

}  // namespace tachy
