// Between an ALOHA's joints and those that openpi's base models were trained on: two joints of each arm turn the other
// way, and the grippers are angles. The ways in and out are not each other's inverse.
#pragma once

#include <cstddef>

namespace tachy::aloha {

inline constexpr int kWidth = 14;

double state_to_model(double value, size_t dimension);
double action_to_model(double value, size_t dimension);
double action_from_model(double value, size_t dimension);

}  // namespace tachy::aloha
