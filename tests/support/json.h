#pragma once

#include <vector>

#include "io/json.h"

namespace tachy::test {

template <class T>
std::vector<T> numbers(const io::Json& list) {
  std::vector<T> values;
  for (const io::Json& item : list.items()) values.push_back(static_cast<T>(item.number()));
  return values;
}

}  // namespace tachy::test
