#include "tasks/policy/processing/cameras.h"

#include <fmt/format.h>

#include <algorithm>
#include <optional>
#include <ranges>

#include "core/error.h"
#include "io/image/resize.h"
#include "tasks/policy/processing/processing.h"

namespace tachy {
namespace {

using Images = std::span<const std::pair<std::string, Frame>>;

std::string expected_names(const PolicySpec& spec) {
  std::vector<std::string> names;
  for (const Camera& camera : spec.cameras) names.insert(names.end(), camera.names.begin(), camera.names.end());
  return fmt::format("{}", fmt::join(names, ", "));
}

std::string received_names(Images images) {
  return images.empty() ? "none" : fmt::format("{:.100}", fmt::join(images | std::views::keys, ", "));
}

// Nothing for a camera that is ignored.
std::optional<size_t> camera_index(const std::string& name, Images images, const PolicySpec& spec) {
  const size_t ignored = spec.cameras.size();
  std::vector<size_t> by_last_part;
  for (size_t i = 0; i <= ignored; ++i) {
    const std::vector<std::string>& names = i == ignored ? spec.ignored_cameras : spec.cameras[i].names;
    if (std::ranges::count(names, name) > 0) {
      by_last_part = {i};
      break;
    }
    if (std::ranges::any_of(names, [&](const auto& full) { return is_short_for(name, full); })) {
      by_last_part.push_back(i);
    }
  }
  if (by_last_part.size() == 1) return by_last_part[0] == ignored ? std::nullopt : std::optional(by_last_part[0]);
  throw Error("camera '{:.100}' is {}; expected one of {}{}. Received: {}", name,
              by_last_part.empty() ? "unknown" : "ambiguous", expected_names(spec),
              by_last_part.empty() ? ", or its last part" : ", in full", received_names(images));
}

}  // namespace

bool is_short_for(const std::string& name, const std::string& full) {
  return full == name || full.ends_with("." + name) || full.ends_with("/" + name);
}

std::vector<const Frame*> bind_cameras(Images images, const PolicySpec& spec) {
  std::vector<const Frame*> frames(spec.cameras.size());
  for (const auto& [name, frame] : images) {
    const std::optional<size_t> i = camera_index(name, images, spec);
    if (!i) continue;
    if (frames[*i] != nullptr) throw Error("camera {} has two images; expected one", spec.cameras[*i].key);
    check_frame(frame, "the image of camera " + name, spec.settings);
    frames[*i] = &frame;
  }
  if (!frames.empty() && std::ranges::count(frames, nullptr) == std::ssize(frames)) {
    throw Error("there is no image; expected at least one of {}. Received: {}", expected_names(spec),
                received_names(images));
  }
  return frames;
}

Frame frame_for_model(const Frame& frame, const Camera& camera, const PolicySpec& spec) {
  const int64_t size = spec.settings.image_size;
  const bool scale = spec.antialias && (frame.height != size || frame.width != size);
  if (!scale && !camera.bgr) return processing_of(spec).frame(spec, camera, frame);
  io::Image image = scale ? io::fit_antialiased(frame.rgb, frame.height, frame.width, size)
                          : io::Image{frame.height, frame.width, {frame.rgb.begin(), frame.rgb.end()}};
  if (camera.bgr) {
    for (size_t i = 0; i < image.rgb.size(); i += 3) std::swap(image.rgb[i], image.rgb[i + 2]);
  }
  return processing_of(spec).frame(spec, camera, frame_of(std::move(image)));
}

}  // namespace tachy
