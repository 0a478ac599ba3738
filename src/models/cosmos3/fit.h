// Frames to a window's pixels, as diffusers fits a list of PIL images.
#pragma once

#include <cstdint>
#include <vector>

#include "io/video/video.h"
#include "models/cosmos3/network.h"

namespace tachy::cosmos3 {

// Of `frames` frames of this size, on the tier's canvas of nearest aspect. Throws if there is no such tier, or if the
// image is too thin.
WindowShape window_shape(int64_t frames, int64_t height, int64_t width, int64_t tier);

// Fills the window from frame `first` on with the video's next `count` frames, and then with copies of the last of
// them. `pixels` is resized; one that is used again spares most of the time.
void fit_frames(io::Video& video, int64_t first, int64_t count, const WindowShape& shape, std::vector<float>& pixels);

// A window of all these frames.
WindowShape fit_window(const io::Frames& frames, int64_t tier, std::vector<float>& pixels);

}  // namespace tachy::cosmos3
