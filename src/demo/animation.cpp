#include "demo/animation.h"

#include <fmt/format.h>

#include <algorithm>

#include "demo/camera.h"
#include "io/text/printable.h"

namespace tachy::demo {
namespace {

constexpr int kSide = 220;
constexpr int kPitch = kSide + 10;
constexpr int kCaption = 42;
constexpr size_t kPause = 8;  // Moments, at the end.
constexpr double kSecondsPerMoment = 0.16;

std::string track(std::string_view attribute, const std::vector<float>& values) {
  if (std::ranges::adjacent_find(values, std::not_equal_to()) == values.end()) return "";
  return fmt::format(R"(<animate attributeName="{}" values="{:.4g}" dur="{:.2f}s" repeatCount="indefinite"/>)",
                     attribute, fmt::join(values, ";"), kSecondsPerMoment * static_cast<double>(values.size()));
}

std::string table(const Episode& episode, size_t moments) {
  const auto at = [&](size_t moment) { return episode.moments[std::min(moment, episode.moments.size() - 1)]; };
  const std::vector<Patch> first = patches(at(0));
  std::string svg;
  for (size_t i = 0; i < first.size(); ++i) {
    std::vector<float> lefts;
    std::vector<float> tops;
    for (size_t moment = 0; moment < moments; ++moment) {
      const Patch patch = patches(at(moment))[i];
      lefts.push_back(kSide * (patch.centre.x - patch.half_size.x));
      tops.push_back(kSide * (patch.centre.y - patch.half_size.y));
    }
    svg += fmt::format(
        R"(<rect x="{:.4g}" y="{:.4g}" width="{:.4g}" height="{:.4g}" rx="{:.4g}" fill="#{:02x}">{}{}</rect>)"
        "\n",
        lefts.front(), tops.front(), 2 * kSide * first[i].half_size.x, 2 * kSide * first[i].half_size.y,
        kSide * first[i].corner, fmt::join(first[i].colour, ""), track("x", lefts), track("y", tops));
  }
  return svg;
}

std::string caption(const Episode& episode, size_t moments) {
  std::vector<float> shown(moments, 1);
  std::fill_n(shown.begin(), episode.moments.size() - 1, 0);
  // A longer text is squeezed to fit.
  constexpr size_t kFitting = 40;
  const std::string squeeze = episode.prompt.size() > kFitting
                                  ? fmt::format(R"( textLength="{}" lengthAdjust="spacingAndGlyphs")", kSide - 8)
                                  : "";
  return fmt::format(R"(<rect y="{0}" width="{1}" height="{2}" fill="#1b1e24"/>)"
                     R"(<text x="50%" y="{0}" dy="17" fill="#eee"{3}>{4}</text>)"
                     R"(<text x="50%" y="{0}" dy="34" fill="{5}" opacity="0">{6}{7}</text>)",
                     kSide, kSide, kCaption, squeeze, io::escape_markup(episode.prompt),
                     episode.succeeded() ? "#6fdc8c" : "#ff8a80", episode.succeeded() ? "done" : "failed",
                     track("opacity", shown));
}

}  // namespace

std::string animate(std::span<const Episode> episodes) {
  size_t moments = 0;
  for (const Episode& episode : episodes) moments = std::max(moments, episode.moments.size() + kPause);
  std::string svg =
      fmt::format(R"(<svg xmlns="http://www.w3.org/2000/svg" width="{0}" height="{1}" viewBox="0 0 {0} {1}" )"
                  R"(font-family="sans-serif" font-size="10.5" text-anchor="middle">)"
                  "\n",
                  kPitch * (episodes.size() - 1) + kSide, kSide + kCaption);
  for (size_t i = 0; i < episodes.size(); ++i) {
    svg += fmt::format("<svg x=\"{}\" width=\"{}\">\n{}{}\n</svg>\n", kPitch * i, kSide, table(episodes[i], moments),
                       caption(episodes[i], moments));
  }
  return svg + "</svg>\n";
}

}  // namespace tachy::demo
