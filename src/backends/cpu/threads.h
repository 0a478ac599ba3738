#pragma once

namespace tachy::cpu {

// Ends the OpenMP threads that have worked for the calling one; its next run starts new ones. Left alone, they spin on
// every core for up to 20 ms, and any thread that wakes meanwhile has to wait for one of them.
void release_threads();

}  // namespace tachy::cpu
