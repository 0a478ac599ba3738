// A report as HTML, with its plots as SVG.
#include <fmt/format.h>

#include <algorithm>
#include <cmath>

#include "io/text/printable.h"
#include "tools/accuracy/report.h"

namespace tachy::accuracy {
namespace {

using io::escape_markup;

constexpr auto kStyle = R"(
:root { color-scheme: light dark; --actual: #d95f02; --expected: #2b7bba; --noise: #8a8f98; --rule: #8884 }
body { font: 15px/1.5 system-ui, sans-serif; max-width: 62rem; margin: 2rem auto; padding: 0 1rem; overflow-wrap: anywhere }
h2 { margin: 2.2rem 0 .3rem; font-size: 1.15rem }
.verdict { padding: .6rem 1rem; border-left: .35rem solid #2e9e5b; background: #2e9e5b1c }
.failed { border-color: #d1342f; background: #d1342f1c }
.wide { overflow-x: auto } .wide > * { min-width: 40rem }
table { border-collapse: collapse; width: 100%; font-variant-numeric: tabular-nums }
th, td { padding: .25rem .6rem; text-align: right; border-bottom: 1px solid var(--rule); white-space: nowrap }
.left { text-align: left } .bars { width: 30% }
.bar { height: .45rem; margin: 2px 0; background: currentColor; min-width: 1px }
.plots { display: grid; grid-template-columns: repeat(auto-fill, minmax(17rem, 1fr)); gap: 1rem }
svg { width: 100%; font-size: 11px } svg text { fill: currentColor } svg line { stroke: var(--rule) }
polyline { fill: none; stroke: currentColor; stroke-width: 1.5 } circle { fill: currentColor }
.actual { color: var(--actual) } .expected { color: var(--expected) } .noise { color: var(--noise) }
polyline.actual { stroke-dasharray: 4 3 }
)";

struct Series {
  std::string_view kind;  // A class of the style.
  std::vector<double> values;
};

struct Plot {
  std::string title;
  double width = 0;
  bool logarithmic = false;  // Then it has dots alone, as its values are unrelated.
  std::vector<Series> series;
};

std::string draw(Plot plot) {
  constexpr double kLeft = 58;
  constexpr double kTop = 24;
  constexpr double kHeight = 130;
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
  const auto y = [&](double value) { return kTop + kHeight * (high > low ? (high - value) / (high - low) : 0.5); };
  const size_t count = plot.series.front().values.size();
  const auto x = [&](size_t i) {
    return kLeft + (plot.width - kLeft) * (static_cast<double>(i) + 0.5) / static_cast<double>(count);
  };

  std::string svg = fmt::format(R"(<svg viewBox="0 0 {} {}" role="img"><text x="{}" y="12">{}</text>)", plot.width,
                                kTop + kHeight + 24, kLeft, plot.title);
  const int gaps = plot.logarithmic ? static_cast<int>(high - low) : 2;
  for (int i = 0; i <= gaps; ++i) {
    const double level = low + (high - low) * i / gaps;
    svg += fmt::format(R"(<line x1="{0}" x2="{1}" y1="{2:.1f}" y2="{2:.1f}"/>)"
                       R"(<text x="{0}" y="{2:.1f}" dx="-6" dy="4" text-anchor="end">{3:.3g}</text>)",
                       kLeft, plot.width, y(level), plot.logarithmic ? std::pow(10, level) : level);
  }
  for (const size_t i : {size_t{0}, count - 1}) {
    svg += fmt::format(R"(<text x="{:.1f}" y="{}" text-anchor="{}">{}</text>)", x(i), kTop + kHeight + 18,
                       i == 0 ? "start" : "end", i + 1);
  }
  for (const Series& series : plot.series) {
    std::string points;
    for (size_t i = 0; i < count; ++i) {
      points += fmt::format("{:.1f},{:.1f} ", x(i), y(series.values[i]));
      svg +=
          fmt::format(R"(<circle class="{}" cx="{:.1f}" cy="{:.1f}" r="2"/>)", series.kind, x(i), y(series.values[i]));
    }
    if (!plot.logarithmic) svg += fmt::format(R"(<polyline class="{}" points="{}"/>)", series.kind, points);
  }
  return svg + "</svg>\n";
}

std::string bar(std::string_view kind, double value, double full) {
  return fmt::format(R"(<div class="bar {}" style="width:{:.1f}%"></div>)", kind, full > 0 ? 100 * value / full : 0);
}

std::string key(std::string_view kind, std::string_view text) {
  return fmt::format(R"(<b class="{}">● {}</b>)", kind, escape_markup(text));
}

std::string verdict(const Report& report) {
  const std::vector<std::string> failures = report.failures();
  std::string text = failures.empty()
                         ? fmt::format("<b>Passed:</b> the relative error is {:.3g}, within the limit of {}.",
                                       report.error, report.limit)
                         : fmt::format("<b>Failed:</b> {}.", fmt::join(failures, "; "));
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
  for (size_t i = 0; i < report.joints.size(); ++i) {
    const auto& [error, noise, limit] = report.joints[i];
    const double full = std::max(error.mean, noise.mean);
    html += fmt::format("<tr><td class=\"left\">{}<td>{:.3g}<td>{:.3g}<td>{:.3g}<td>{:.3g}<td>{}{}\n", i, error.mean,
                        error.worst, noise.mean, noise.worst, bar("actual", error.mean, full),
                        bar("noise", noise.mean, full));
  }
  return html + "</table></div>\n";
}

std::string observations(const Report& report) {
  Plot plot{"relative error, by observation", 900, true, {{"noise"}, {"actual"}}};
  for (const Report::Case& one : report.cases) {
    plot.series[0].values.push_back(one.noise_error);
    plot.series[1].values.push_back(one.error);
  }
  if (!report.has_noise) plot.series.erase(plot.series.begin());
  return fmt::format("<h2>Each observation</h2>\n<p>{} {}</p>\n<div class=\"wide\">{}</div>\n", key("actual", "error"),
                     report.has_noise ? key("noise", "other noise") : "", draw(plot));
}

std::string worst_observation(const Report& report) {
  const Report::Case& worst = *std::ranges::max_element(report.cases, {}, &Report::Case::error);
  std::string plots;
  for (size_t joint = 0; joint < report.joints.size(); ++joint) {
    const auto column = [&](const std::vector<float>& chunk) {
      std::vector<double> values;
      for (size_t i = joint; i < chunk.size(); i += report.joints.size()) values.push_back(chunk[i]);
      return values;
    };
    plots += draw({.title = fmt::format("joint {}, by action", joint),
                   .width = 300,
                   .series = {{"noise", column(worst.with_other_noise)},
                              {"expected", column(worst.expected)},
                              {"actual", column(worst.actual)}}});
  }
  const std::string prompt = worst.prompt.empty() ? "" : fmt::format(", “{}”", escape_markup(worst.prompt));
  std::string heading =
      fmt::format("<h2>The worst observation</h2>\n<p>It is {}{}, with a relative error of {:.3g}.</p>\n",
                  escape_markup(worst.name), prompt, worst.error);
  if (plots.empty()) return heading;
  return heading + fmt::format("<p>{} {} {}</p>\n<div class=\"plots\">{}</div>\n", key("expected", report.reference),
                               key("actual", report.candidate), key("noise", "fp32 with other noise"), plots);
}

std::string matmuls(const Report& report) {
  constexpr size_t kShown = 20;
  if (report.matmuls.empty()) return "";
  std::string html = fmt::format(
      "<h2>The matmuls that contribute most</h2>\n<p>Each of {} was rounded alone, on the worst observations, with all "
      "else in float32. A share "
      "is "
      "of the sum of those errors' squares.</p>\n<div class=\"wide\"><table><tr><th class=\"left\">Matmul"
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
         verdict(report) + joints(report) + observations(report) + worst_observation(report) + matmuls(report);
}

}  // namespace tachy::accuracy
