// A report as HTML, with its plots as SVG.
#include <fmt/format.h>

#include <algorithm>
#include <cmath>

#include "io/image/thumbnail.h"
#include "io/text/printable.h"
#include "tools/accuracy/report.h"

namespace tachy::accuracy {
namespace {

using io::escape_markup;

constexpr auto kStyle = R"(
:root { color-scheme: light dark; --actual: #e0620d; --expected: #3f92d2; --noise: #8a8f98; --rule: #8884 }
body { font: 15px/1.5 system-ui, sans-serif; max-width: 62rem; margin: 2rem auto; padding: 0 1rem; overflow-wrap: anywhere }
h1 { font-size: 1.5rem } h2 { margin: 2.2rem 0 .3rem; font-size: 1.2rem } h3 { margin: 0; font-size: 1rem }
.verdict { padding: .6rem 1rem; border-left: .35rem solid #2e9e5b; background: #2e9e5b1c }
.failed { border-color: #d1342f; background: #d1342f1c }
.wide { overflow-x: auto }
table { border-collapse: collapse; width: 100%; font-variant-numeric: tabular-nums }
th, td { padding: .25rem .6rem; text-align: right; border-bottom: 1px solid var(--rule) }
th { overflow-wrap: normal } td { white-space: nowrap } .left { text-align: left; white-space: normal; min-width: 7rem }
.bars { width: 25% } .bar { height: .45rem; margin: 2px 0; background: currentColor; min-width: 1px }
article { padding: .8rem 0 } article + article { border-top: 1px solid var(--rule) } article p { margin: .2rem 0 }
summary { cursor: pointer } figure { display: flow-root; margin: 0 } figcaption { font-size: .75rem } img { display: block; width: 100% }
.images, .plots { display: grid; gap: .6rem; margin: .6rem 0 }
.images { grid-template-columns: repeat(auto-fill, minmax(min(14rem, 45%), 1fr)) }
.plots { grid-template-columns: repeat(auto-fill, minmax(17rem, 1fr)) }
svg { overflow: visible } figure > svg { display: block; width: calc(100% - 64px); margin: 10px 6px 22px 58px; font-size: 11px }
figure:has(svg) figcaption { margin-left: 58px; font-weight: bold }
text, circle { fill: currentColor } line { stroke: var(--rule) }
polyline { fill: none; stroke: currentColor; stroke-linejoin: round; vector-effect: non-scaling-stroke }
.key { display: inline-block }
.actual { color: var(--actual) } .expected { color: var(--expected) } .noise { color: var(--noise) }
polyline.expected { stroke-width: 4; opacity: .5 } polyline.actual { stroke-width: 1.5 } polyline.noise { opacity: .5 }
@media (max-width: 40rem) {
  table { font-size: .75rem } th, td { padding: .25rem .2rem } tr > :last-child { display: none }
}
)";

struct Series {
  std::string_view kind;  // A class of the style.
  std::vector<double> values;
};

struct Plot {
  std::string title;
  bool logarithmic = false;  // Then it has dots alone, as its values are unrelated.
  std::vector<Series> series;
};

// Heights are in pixels and widths in per cent, so that it fits any screen and its text keeps its size.
std::string draw(Plot plot) {
  constexpr double kHeight = 120;
  constexpr double kSmallest = 1e-9;
  double low = INFINITY;
  double high = -INFINITY;
  for (Series& series : plot.series) {
    for (double& value : series.values) {
      if (plot.logarithmic) value = std::log10(std::clamp(value, kSmallest, 1 / kSmallest));
      low = std::min(low, plot.logarithmic ? std::floor(value) : value);
      high = std::max(high, plot.logarithmic ? std::floor(value) + 1 : value);
    }
  }
  const auto y = [&](double value) { return kHeight * (high > low ? (high - value) / (high - low) : 0.5); };
  const size_t count = plot.series.front().values.size();
  const auto x = [&](size_t i) { return 100 * (static_cast<double>(i) + 0.5) / static_cast<double>(count); };

  std::string svg;
  const int gaps = plot.logarithmic ? static_cast<int>(high - low) : 2;
  for (int i = 0; i <= gaps; ++i) {
    const double level = low + (high - low) * i / gaps;
    svg += fmt::format(R"(<line x2="100%" y1="{0:.1f}" y2="{0:.1f}"/>)"
                       R"(<text x="-6" y="{0:.1f}" dy="4" text-anchor="end">{1:.3g}</text>)",
                       y(level), plot.logarithmic ? std::pow(10, level) : level);
  }
  for (const size_t i : {size_t{0}, count - 1}) {
    svg += fmt::format(R"(<text x="{:.2f}%" y="{}" text-anchor="middle">{}</text>)", x(i), kHeight + 16, i + 1);
  }
  for (const auto& [kind, values] : plot.series) {
    if (plot.logarithmic || count == 1) {
      for (size_t i = 0; i < count; ++i) {
        svg += fmt::format(R"(<circle class="{}" cx="{:.2f}%" cy="{:.1f}" r="2.5"/>)", kind, x(i), y(values[i]));
      }
      continue;
    }
    svg += fmt::format(R"(<svg viewBox="0 0 100 {}" preserveAspectRatio="none"><polyline class="{}" points=")", kHeight,
                       kind);
    for (size_t i = 0; i < count; ++i) svg += fmt::format("{:.1f},{:.1f} ", x(i), y(values[i]));
    svg += R"("/></svg>)";
  }
  return fmt::format("<figure><figcaption>{}</figcaption><svg height=\"{}\">{}</svg></figure>\n",
                     escape_markup(plot.title), kHeight, svg);
}

std::string bar(std::string_view kind, double value, double full) {
  return fmt::format(R"(<div class="bar {}" style="width:{:.1f}%"></div>)", kind, full > 0 ? 100 * value / full : 0);
}

std::string key(std::string_view kind, std::string_view text) {
  return fmt::format(R"(<b class="key {}">● {}</b>)", kind, escape_markup(text));
}

std::string verdict(const Report& report) {
  const std::vector<std::string> failures = report.failures();
  std::string text = failures.empty()
                         ? fmt::format("<b>Passed:</b> the relative error is {:.3g}, within the limit of {}.",
                                       report.error, report.limit)
                         : fmt::format("<b>Failed:</b> {}.", escape_markup(fmt::to_string(fmt::join(failures, "; "))));
  if (report.has_noise) text += fmt::format(" Other noise alone gives {:.3g}.", report.noise_error);
  if (report.calibrated) text += fmt::format(" Static scales saturated in {} requests.", report.answers.saturated);
  for (const std::string& warning : report.warnings) text += "<br><b>Warning:</b> " + escape_markup(warning);
  return fmt::format("<p class=\"verdict{}\">{}</p>\n", failures.empty() ? "" : " failed", text);
}

std::string joints(const Report& report) {
  if (report.joints.empty()) return "";
  std::string html = fmt::format(
      "<h2>Each joint, in robot units</h2>\n<p>The bars compare the mean {} with the mean change from {}, which the "
      "robot lives with in any precision.</p>\n<div class=\"wide\"><table><tr><th class=\"left\">Joint<th>Mean error"
      "<th>Worst error<th>Other noise, mean<th>Other noise, worst<th class=\"bars\">\n",
      key("actual", "error"), key("noise", "other noise"));
  for (const auto& [name, error, noise, limit] : report.joints) {
    const double full = std::max(error.mean, noise.mean);
    html += fmt::format("<tr><td class=\"left\">{}<td>{:.3g}<td>{:.3g}<td>{:.3g}<td>{:.3g}<td>{}{}\n",
                        escape_markup(name), error.mean, error.worst, noise.mean, noise.worst,
                        bar("actual", error.mean, full), bar("noise", noise.mean, full));
  }
  return html + "</table></div>\n";
}

std::string observations(const Report& report) {
  Plot plot{"Relative error", true, {{"noise"}, {"actual"}}};
  for (const Report::Case& one : report.cases) {
    plot.series[0].values.push_back(one.noise_error);
    plot.series[1].values.push_back(one.error);
  }
  if (!report.has_noise) plot.series.erase(plot.series.begin());
  return fmt::format("<h2>Each observation</h2>\n<p>{} {}</p>\n{}", key("actual", "error"),
                     report.has_noise ? key("noise", "other noise") : "", draw(plot));
}

std::string images(const Sample& sample) {
  constexpr int64_t kSide = 320;
  if (!sample.images) return "";
  std::string html;
  for (const auto& [name, image] : sample.images()) {
    html += fmt::format(R"(<figure><img alt="" src="data:image/webp;base64,{}"><figcaption>{}</figcaption></figure>)",
                        io::to_base64(io::encode_thumbnail(image, kSide)), escape_markup(name));
  }
  return fmt::format("<div class=\"images\">{}</div>\n", html);
}

std::string actions(const Report& report, const Report::Example& example) {
  if (report.joints.empty()) return "";
  std::string plots;
  for (size_t joint = 0; joint < report.joints.size(); ++joint) {
    const auto column = [&](const std::vector<float>& chunk) {
      std::vector<double> values;
      for (size_t i = joint; i < chunk.size(); i += report.joints.size()) values.push_back(chunk[i]);
      return values;
    };
    plots += draw({.title = report.joints[joint].name,
                   .series = {{"noise", column(example.with_other_noise)},
                              {"expected", column(example.expected)},
                              {"actual", column(example.actual)}}});
  }
  return fmt::format(
      "<details{}><summary>{}</summary>\n<p>Each joint over the chunk's actions: {} {} {}</p>\n"
      "<div class=\"plots\">{}</div></details>\n",
      &example == &report.worst.front() ? " open" : "", escape_markup(report.largest_difference(example)),
      key("expected", report.reference), key("actual", report.candidate), key("noise", "fp32 with other noise"), plots);
}

std::string worst_observations(const Report& report) {
  std::string html = "<h2>The worst observations</h2>\n";
  for (const Report::Example& example : report.worst) {
    const Sample& sample = example.sample;
    html += fmt::format("<article><h3>{}</h3>\n<p>Relative error {:.3g}{}</p>\n{}{}</article>\n",
                        escape_markup(sample.name), example.error,
                        sample.prompt.empty() ? "" : fmt::format(", for “{}”", escape_markup(sample.prompt)),
                        images(sample), actions(report, example));
  }
  return html;
}

std::string matmuls(const Report& report) {
  constexpr size_t kShown = 20;
  if (report.matmuls.empty()) return "";
  std::string html = fmt::format(
      "<h2>The matmuls that contribute most</h2>\n<p>Each of {} matmuls was rounded alone, on the worst observations, "
      "with all "
      "else in float32. A share is of the sum of those errors' squares.</p>\n<div class=\"wide\"><table><tr><th "
      "class=\"left\">Matmul"
      "<th>Error alone<th>Share<th class=\"bars\">\n",
      report.matmuls.size());
  for (const Contribution& matmul : std::span(report.matmuls).first(std::min(kShown, report.matmuls.size()))) {
    html += fmt::format("<tr><td class=\"left\">{}<td>{:.3g}<td>{:.1f}%<td>{}\n", escape_markup(matmul.name),
                        matmul.error, 100 * matmul.share, bar("actual", matmul.share, report.matmuls.front().share));
  }
  return html + "</table></div>\n";
}

}  // namespace

std::string to_html(const Report& report) {
  return fmt::format(
             "<!doctype html>\n<html lang=\"en\">\n<meta charset=\"utf-8\">\n"
             "<meta name=\"viewport\" content=\"width=device-width, initial-scale=1\">\n<title>{0}</title>\n"
             "<style>{1}</style>\n<h1>{0}</h1>\n<p><code>{2}</code> on {3} observations of <code>{4}</code>, on "
             "{5}.</p>\n",
             escape_markup(fmt::format("tachy check: {} against {}", report.candidate, report.reference)), kStyle,
             escape_markup(report.model), report.cases.size(), escape_markup(report.data),
             escape_markup(report.answers.device)) +
         verdict(report) + joints(report) + observations(report) + worst_observations(report) + matmuls(report);
}

}  // namespace tachy::accuracy
