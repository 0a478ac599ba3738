// The arguments of an operation that a user's program asks for by name.
#pragma once

#include <map>
#include <set>
#include <span>
#include <variant>

#include "graph/graph.h"

namespace tachy::nn {

using Settings = std::map<std::string, std::variant<std::vector<double>, std::string>>;

// Each reader throws if its argument is malformed, or is absent and has no usual value.
class OperationCall {
 public:
  // No size or count may be larger, so that float32 holds them all.
  static constexpr int64_t kLargest = (int64_t{1} << 24) - 1;
  static constexpr size_t kMostAxes = 8;

  OperationCall(Graph& graph, std::string_view name, const std::vector<Value>& operands, const Settings& settings)
      : graph_(graph), name_(name), operands_(operands), settings_(settings) {}

  [[nodiscard]] Graph& graph() const { return graph_; }
  [[nodiscard]] size_t size() const { return operands_.size(); }
  [[nodiscard]] bool has(const std::string& key) const { return settings_.contains(key); }

  Value operator[](size_t index);
  float number(const std::string& key, std::optional<float> usual = {});
  int64_t integer(const std::string& key, int64_t lowest, std::optional<int64_t> usual = {});
  Shape integers(const std::string& key, int64_t lowest, const Shape& usual = {});
  // An axis of the first operand, from 0 on. It may be given from the end, and is usually the last.
  int64_t axis();
  // The place of a word among these. Usually it is the first.
  size_t choice(const std::string& key, std::initializer_list<std::string_view> words);

  // Throws if an argument was given that no reader asked for.
  void refuse_unread() const;

 private:
  std::span<const double> numbers(const std::string& key, size_t most);

  Graph& graph_;
  std::string_view name_;
  const std::vector<Value>& operands_;
  const Settings& settings_;
  size_t operands_read_ = 0;
  std::set<std::string> asked_;
};

}  // namespace tachy::nn
