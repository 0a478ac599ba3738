// Frames to a clip's pixels, as diffusers fits a list of PIL images.
#pragma once

#include <cstdint>
#include <vector>

#include "io/video/video.h"
#include "models/cosmos3/network.h"

namespace tachy {

// Of `frames` frames of this size, on the tier's canvas of nearest aspect. Throws if there is no such tier, or if the
// picture is too thin.
ClipShape clip_shape(int64_t frames, int64_t height, int64_t width, int64_t tier);

// Fills the clip from frame `first` on with the video's next `count` frames, and then with copies of the last of them.
// `pixels` is resized; one that is used again spares most of the time.
void fit_frames(io::Video& video, int64_t first, int64_t count, const ClipShape& shape, std::vector<float>& pixels);

// A clip of all these frames.
ClipShape fit_clip(const io::Frames& frames, int64_t tier, std::vector<float>& pixels);

}  // namespace tachy
