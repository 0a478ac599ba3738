#include "nn/operation_call.h"

#include <fmt/format.h>

#include <algorithm>
#include <cmath>

#include "core/error.h"

namespace tachy::nn {

Value OperationCall::operator[](size_t index) {
  if (index >= size())
    throw Error("{}: {} operands are too few; docs/reference/operations.md lists them", name_, size());
  operands_read_ = std::max(operands_read_, index + 1);
  return operands_[index];
}

std::span<const double> OperationCall::numbers(const std::string& key, size_t most) {
  if (!has(key)) throw Error("{}: the setting '{}' is missing", name_, key);
  const auto* list = std::get_if<std::vector<double>>(&settings_.at(key));
  if (list == nullptr || list->empty() || list->size() > most) {
    throw Error("{}: '{}' must be {}", name_, key, most == 1 ? "one number" : fmt::format("1 to {} numbers", most));
  }
  return *list;
}

float OperationCall::number(const std::string& key, std::optional<float> usual) {
  asked_.insert(key);
  if (usual && !has(key)) return *usual;
  const double given = numbers(key, 1)[0];
  if (!std::isfinite(static_cast<float>(given)))
    throw Error("{}: '{}' is {}; expected a finite float", name_, key, given);
  return static_cast<float>(given);
}

int64_t OperationCall::integer(const std::string& key, int64_t lowest, std::optional<int64_t> usual) {
  if (has(key)) numbers(key, 1);
  return integers(key, lowest, usual ? Shape{*usual} : Shape{})[0];
}

Shape OperationCall::integers(const std::string& key, int64_t lowest, const Shape& usual) {
  asked_.insert(key);
  if (!usual.empty() && !has(key)) return usual;
  Shape whole;
  for (const double given : numbers(key, kMostAxes)) {
    if (given != std::trunc(given) || given < static_cast<double>(lowest) || given > kLargest) {
      throw Error("{}: '{}' has {}; expected an integer from {} to {}", name_, key, given, lowest, kLargest);
    }
    whole.push_back(static_cast<int64_t>(given));
  }
  return whole;
}

int64_t OperationCall::axis() {
  const int64_t rank = (*this)[0].rank();
  const int64_t given = integer("axis", -rank, -1);
  if (given >= rank) throw Error("{}: 'axis' is {}; expected one of the operand's {} axes", name_, given, rank);
  return given < 0 ? given + rank : given;
}

size_t OperationCall::choice(const std::string& key, std::initializer_list<std::string_view> words) {
  asked_.insert(key);
  if (!has(key)) return 0;
  const auto* word = std::get_if<std::string>(&settings_.at(key));
  const auto* found = word != nullptr ? std::ranges::find(words, *word) : words.end();
  if (found == words.end()) throw Error("{}: '{}' must be one of {}", name_, key, fmt::join(words, ", "));
  return found - words.begin();
}

void OperationCall::refuse_unread() const {
  if (operands_read_ < size()) throw Error("{}: found {} operands; expected {}", name_, size(), operands_read_);
  for (const auto& [key, value] : settings_) {
    if (asked_.contains(key)) continue;
    throw Error("{} has no setting '{:.40}'; expected {}", name_, key,
                asked_.empty() ? "none" : fmt::format("{}", fmt::join(asked_, ", ")));
  }
}

}  // namespace tachy::nn
