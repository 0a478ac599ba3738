#include "models/pi0_fast/action_tokenizer.h"

#include <fmt/ranges.h>
#include <utf8proc.h>

#include <cmath>
#include <numbers>

#include "engine/settings.h"
#include "io/tokenizers/tokenizer.h"

namespace tachy::pi0_fast {

ActionTokenizer::ActionTokenizer(const std::filesystem::path& folder) {
  constexpr int64_t kCharacters = 0x110000;
  const io::Json settings = io::Json::read(folder / "processor_config.json");
  require(settings, "FAST", {{"processor_class", R"("UniversalActionProcessor")"}});
  scale_ = settings["scale"].number(1e-6, 1e6);
  min_token_ = settings["min_token"].integer(-kCharacters, kCharacters);
  // transformers 5 saves it in a folder of its own, and then does not read one that an earlier release left.
  const std::filesystem::path inner = folder / "bpe_tokenizer/tokenizer.json";
  const io::Tokenizer bpe(exists(inner) ? inner : folder / "tokenizer.json");
  for (int32_t id = 0; id < bpe.size(); ++id) pieces_.push_back(bpe.bytes_of(id));
}

std::vector<double> ActionTokenizer::coefficients(std::span<const int32_t> ids) const {
  std::vector<uint8_t> text;
  for (const int32_t id : ids) text.insert(text.end(), pieces_.at(id).begin(), pieces_.at(id).end());
  std::vector<double> values;
  for (std::span rest(text); !rest.empty();) {
    int32_t character = 0;
    const auto bytes = utf8proc_iterate(rest.data(), std::ssize(rest), &character);
    if (bytes < 0) throw Error("coefficient {} is incomplete", values.size());
    values.push_back(static_cast<double>(character + min_token_) / scale_);
    rest = rest.subspan(bytes);
  }
  return values;
}

std::string ActionTokenizer::identity() const {
  std::string text = fmt::format("{} {}", scale_, min_token_);
  for (const std::string& piece : pieces_) text += fmt::format(" {}:", piece.size()) + piece;
  return text;
}

std::vector<float> inverse_dct(std::span<const double> coefficients, int64_t width) {
  const int64_t chunk = std::ssize(coefficients) / width;
  const auto n = static_cast<double>(chunk);
  std::vector<double> sums(coefficients.size());
  for (int64_t row = 0; row < chunk; ++row) {
    for (int64_t k = 0; k < chunk; ++k) {
      const double angle = std::numbers::pi * static_cast<double>(k * (2 * row + 1)) / (2 * n);
      const double wave = std::sqrt((k == 0 ? 1 : 2) / n) * std::cos(angle);
      for (int64_t i = 0; i < width; ++i) sums[row * width + i] += wave * coefficients[k * width + i];
    }
  }
  return {sums.begin(), sums.end()};
}

}  // namespace tachy::pi0_fast
