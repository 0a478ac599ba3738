// What the files that define ops share.
#pragma once

#include <string_view>

#include "graph/graph.h"

namespace tachy {

// Unless the rule holds, throws an Error that names it and the operands.
void expect(bool holds, std::string_view op, std::string_view rule, const std::vector<Value>& operands);
// x, or a dense copy if its rows are not contiguous and evenly spaced.
Value with_even_rows(Value x);
// An op that keeps x's rows and gives each `columns` columns. x becomes its first input.
Value by_row(Node node, Value x, int64_t columns);

}  // namespace tachy
