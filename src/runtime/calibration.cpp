#include "runtime/calibration.h"

#include <fmt/format.h>
#include <xxhash.h>

#include <algorithm>
#include <array>
#include <nlohmann/json.hpp>
#include <sstream>

#include "io/json.h"
#include "runtime/engine.h"

namespace tachy {
namespace {

constexpr auto kFormat = "tachy calibration";
constexpr int64_t kVersion = 1;

Site read_site(const io::Json& json) {
  json.allow_only({"weights", "precision", "range", "before_norm"});
  Site site{.precision = precision_named(json["precision"].string(), "a precision of the calibration")};
  for (const io::Json& weight : json["weights"].items()) site.weights.push_back(weight.string());
  if (site.weights.empty()) throw json["weights"].unexpected("at least one tensor's name");
  if (const auto range = json.find("range")) {
    if (range->number() < kSmallestStaticRange || range->number() > kLargestStaticRange) {
      throw range->unexpected(fmt::format("a number from {} to {}", kSmallestStaticRange, kLargestStaticRange));
    }
    site.range = static_cast<float>(range->number());
    site.before_norm = json["before_norm"].boolean();
  }
  return site;
}

std::string site_text(const Site& site) {
  const std::string range =
      site.range ? fmt::format(R"( "range": {}, "before_norm": {},)", *site.range, site.before_norm) : "";
  return fmt::format(R"({{"precision": "{}",{} "weights": {}}})",
                     precision_name(site.precision.value_or(Precision::fp8)), range,
                     nlohmann::json(site.weights).dump());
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
  if (json["version"].integer(1, INT32_MAX) != kVersion) {
    throw json["version"].unexpected("1; read it with the release that wrote it, or a later one");
  }
  json.allow_only({"format", "version", "checkpoint", "measured", "matmuls"});
  Calibration calibration{.checkpoint = json["checkpoint"].string()};
  if (const auto measured = json.find("measured")) calibration.measured = measured->text();
  for (const io::Json& site : json["matmuls"].items()) calibration.sites.push_back(read_site(site));
  return calibration;
}

std::string calibration_text(const Calibration& calibration) {
  std::vector<std::string> sites(calibration.sites.size());
  std::ranges::transform(calibration.sites, sites.begin(), site_text);
  return fmt::format(
      "{{\n  \"format\": \"{}\",\n  \"version\": {},\n  \"checkpoint\": {},\n  \"measured\": {},\n"
      "  \"matmuls\": [\n    {}\n  ]\n}}\n",
      kFormat, kVersion, nlohmann::json(calibration.checkpoint).dump(), calibration.measured,
      fmt::join(sites, ",\n    "));
}

void check_calibration(const Calibration& calibration, nn::WeightSource& weights) {
  if (calibration.checkpoint == weights.fingerprint()) return;
  throw Error(
      "the calibration is for checkpoint {:.40}, and this one is {}: their weights, chunk size, image size or "
      "denoising steps differ. Run `tachy calibrate` on this one",
      calibration.checkpoint, weights.fingerprint());
}

std::string digest_of(const Calibration& calibration) {
  const std::string text = calibration_text({calibration.checkpoint, calibration.sites});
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
