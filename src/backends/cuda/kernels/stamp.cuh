// Records the time where no kernel of ours starts: before a vendor's call, and after the last step.
#pragma once

#include "common.cuh"

namespace tachy::device {

template <class C>
TACHY_DEVICE void stamp(const Args& args) {
  wait_for_previous(args);
}

}  // namespace tachy::device
