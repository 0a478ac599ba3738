#include "models/pi0_fast/reply.h"

#include <algorithm>
#include <set>

#include "core/error.h"

namespace tachy::pi0_fast {

ReplyFormat::ReplyFormat(const ReplySettings& settings, const PolicyTokenizer& text)
    : fast_(settings.action_tokenizer),
      first_action_(text.size() - 1 - settings.skipped_tokens),
      needs_opening_(settings.needs_opening) {
  if (fast_.size() < 1 || fast_.size() > first_action_ + 1) {
    throw Error("{} has {} action tokens; expected from 1 to the {} for which the text's tokenizer leaves room",
                settings.action_tokenizer.string(), fast_.size(), std::max<int64_t>(first_action_ + 1, 0));
  }
  text.append("Action: ", opening_);
  std::vector<int32_t> bar;
  text.append("|", bar);
  if (bar.size() != 1 || opening_.empty()) {
    throw Error(R"(the tokenizer has no token for "|", or none for "Action: "; expected PaliGemma's)");
  }
  closing_ = bar.front();
}

std::vector<int32_t> ReplyFormat::tokens() const {
  std::set<int32_t> all(opening_.begin(), opening_.end());
  all.insert(closing_);
  for (int64_t id = 0; id < fast_.size(); ++id) all.insert(static_cast<int32_t>(first_action_ - id));
  return {all.begin(), all.end()};
}

std::vector<float> ReplyFormat::actions(std::span<const int32_t> reply, const PolicySpec& spec) const {
  const bool opens = std::ranges::mismatch(opening_, reply).in1 == opening_.end();
  if (needs_opening_ && !opens) throw Error(R"(it does not start with "Action: ")");
  const bool closes = reply.back() == closing_;
  std::vector<int32_t> ids;
  for (size_t at = opens ? opening_.size() : 0; at < reply.size() - (closes ? 1 : 0); ++at) {
    const int64_t id = first_action_ - reply[at];
    if (id < 0 || id >= fast_.size()) throw Error("token {} is not an action token", at);
    ids.push_back(static_cast<int32_t>(id));
  }
  std::vector<double> coefficients = fast_.coefficients(ids);
  if (coefficients.empty()) throw Error("it has no action tokens");
  // One that is missing or extra moves all the later ones to other joints.
  if (const int64_t expected = spec.settings.chunk * spec.action_width; std::ssize(coefficients) != expected) {
    const std::string cut = closes ? "" : fmt::format(" in its limit of {} tokens", reply.size());
    refuse_unless_allowed(Risk::coefficient_count, spec.allowed,
                          fmt::format("it has {} coefficients{}; expected {}, for {} actions of {}",
                                      coefficients.size(), cut, expected, spec.settings.chunk, spec.action_width));
    coefficients.resize(expected);
  }
  return inverse_dct(coefficients, spec.action_width);
}

std::string ReplyFormat::identity() const {
  return fmt::format("{} {} ", first_action_, needs_opening_) + fast_.identity();
}

}  // namespace tachy::pi0_fast
