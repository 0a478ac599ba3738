#include "io/video/probe.h"

#include <algorithm>
#include <array>
#include <charconv>
#include <cmath>
#include <map>
#include <optional>

#include "io/file.h"
#include "io/video/video.h"

namespace tachy::io {
namespace {

namespace fs = std::filesystem;

// No playlist is among them, as ffmpeg passes over the parts that one lacks; and no bare stream, whose rate it guesses.
constexpr auto kContainers = "mov,matroska,avi,mpegts,mpeg,asf,flv,mxf,nut,ogg,gif,yuv4mpegpipe";
constexpr auto kEntries =
    "library_version=name,major:packet=pts,dts,flags:stream=codec_name,width,height,sample_aspect_ratio,field_order,"
    "color_space,color_primaries,color_transfer,time_base,r_frame_rate,avg_frame_rate,nb_frames:stream_side_data_list:"
    "format=format_name,duration";

std::optional<int64_t> integer(std::string_view text) {
  int64_t value = 0;
  return std::from_chars(text.begin(), text.end(), value).ec == std::errc() ? std::optional(value) : std::nullopt;
}

// Of "30000/1001" or "4:3". Zero if it is unknown.
double ratio(std::string_view text) {
  const int64_t above = integer(text).value_or(0);
  const int64_t below = integer(text.substr(text.find_first_of("/:") + 1)).value_or(0);
  return above > 0 && below > 0 ? static_cast<double>(above) / static_cast<double>(below) : 0;
}

struct Listing {
  std::map<std::string, std::string> fields;  // The last value of each key.
  int64_t frames = 0;
  std::vector<double> shown;  // When frames are, in the stream's ticks. Some containers lack one of these two.
  std::vector<double> decoded;

  void add(std::string_view line) {
    const size_t equals = line.find('=');
    const std::string key(line.substr(0, equals));
    fields[key] = line.substr(equals + 1);
    if (key == "major") fields[fields["name"]] = fields[key];  // A library's version.
    // A packet's flags come last. D marks what an edit list leaves out.
    if (key != "flags" || line.find('D') != std::string_view::npos) return;
    ++frames;
    if (const auto time = integer(fields["pts"])) shown.push_back(static_cast<double>(*time));
    if (const auto time = integer(fields["dts"])) decoded.push_back(static_cast<double>(*time));
  }
};

Listing list_packets(const fs::path& path, const std::vector<std::string>& options = {}) {
  Process ffprobe = run_on_video("ffprobe", options, path,
                                 {"-select_streams", "V:0", "-show_entries", kEntries, "-of", "default=nw=1"});
  Listing listing;
  std::string line;
  std::array<uint8_t, 4096> buffer{};
  while (const size_t count = ffprobe.read(buffer)) {
    for (const uint8_t byte : std::span(buffer).first(count)) {
      if (byte == '\n') {
        listing.add(std::exchange(line, ""));
      } else {
        line += static_cast<char>(byte);
      }
    }
    if (listing.frames > kMaxVideoFrames) {
      throw Error("{} has over {} frames; cut it into parts", path.string(), kMaxVideoFrames);
    }
  }
  const std::string complaint = ffprobe.complaint();
  if (complaint.find("not on whitelist") != std::string::npos) {
    throw Error(
        "{} is not a video in a container such as MP4 or Matroska. If it is a playlist or a bare stream, copy it into "
        "one with `ffmpeg -i FILE -c copy NEW.mp4`",
        path.string());
  }
  if (!complaint.empty()) throw damaged_video(path, complaint);
  return listing;
}

// ffprobe takes a cut between two frames for the end of an AVI, whose header counts ticks, and in later versions of an
// MP4, whose header also counts the frames that an edit list skips.
bool ends_early(const fs::path& path, Listing& listing, const std::vector<double>& times) {
  const int64_t promised = integer(listing.fields["nb_frames"]).value_or(0);
  const std::string& container = listing.fields["format_name"];
  if (container == "avi") return 2 * times.back() - times.end()[-2] < static_cast<double>(promised);
  return container.starts_with("mov") && listing.frames < promised &&
         list_packets(path, {"-ignore_editlist", "1"}).frames < promised;
}

// In ticks, in the order of showing.
std::vector<double> frame_times(const fs::path& path, Listing& listing) {
  if (listing.frames < 2) {
    throw Error("{} has {} frames of video; expected at least 2", path.string(), listing.frames);
  }
  if (!std::ranges::is_sorted(listing.decoded)) throw damaged_video(path, "its time runs backwards");
  std::vector<double> times = std::move(std::ssize(listing.shown) == listing.frames ? listing.shown : listing.decoded);
  std::ranges::sort(times);
  if (std::ssize(times) < listing.frames || times.front() == times.back() || ratio(listing.fields["time_base"]) == 0) {
    throw damaged_video(path, "its frames lack times");
  }
  if (ends_early(path, listing, times)) throw damaged_video(path, "it ends before its header says");
  return times;
}

// Containers round times, some to milliseconds.
bool is_even(const std::vector<double>& seconds, double fps) {
  for (size_t i = 0; i < seconds.size(); ++i) {
    if (std::abs(seconds[i] * fps - static_cast<double>(i)) > 0.25) return false;
  }
  return true;
}

// A stated rate that the frames keep to; or one that they nearly do, as when a few were dropped; or their mean.
double choose_fps(const std::vector<double>& seconds, std::array<double, 2> stated) {
  for (const double fps : stated) {
    if (is_even(seconds, fps)) return fps;
  }
  const double mean = static_cast<double>(seconds.size() - 1) / seconds.back();
  return std::abs(stated[0] / mean - 1) < 0.05 ? stated[0] : std::max(std::round(100 * mean), 1.0) / 100;
}

// An MP4 in fragments counts only its first, and a Matroska file that was streamed has no duration.
bool records_length(Listing& listing) {
  const std::string& container = listing.fields["format_name"];
  if (container.starts_with("matroska")) return integer(listing.fields["duration"]).has_value();
  return (container.starts_with("mov") || container == "avi") && integer(listing.fields["nb_frames"]) >= listing.frames;
}

std::string kind_of_hdr(Listing& listing) {
  const std::string& transfer = listing.fields["color_transfer"];
  if (transfer == "smpte2084" || transfer == "arib-std-b67") return transfer == "smpte2084" ? "PQ" : "HLG";
  // Dolby Vision's base layer may have no tags. Only with a compatibility of 2 is it an ordinary video.
  const bool is_dolby = listing.fields.contains("dv_profile") && listing.fields["dv_bl_signal_compatibility_id"] != "2";
  return is_dolby ? "Dolby Vision" : "";
}

// From ffmpeg 7 on, a reserved matrix is refused before any filter could change it. So it is changed in the container
// and in the bitstream, which earlier releases neither need nor can do.
std::vector<std::string> options_for_tags(Listing& listing) {
  if (listing.fields["color_space"] != "reserved" || integer(listing.fields["libavfilter"]) < 10) return {};
  const std::map<std::string, std::string> filters{
      {"av1", "av1_metadata=matrix_coefficients=2"},    {"h264", "h264_metadata=matrix_coefficients=2"},
      {"hevc", "hevc_metadata=matrix_coefficients=2"},  {"mpeg2video", "mpeg2_metadata=matrix_coefficients=2"},
      {"prores", "prores_metadata=colorspace=unknown"}, {"vp9", "vp9_metadata=color_space=unknown"}};
  const auto filter = filters.find(listing.fields["codec_name"]);
  return {"-colorspace", "unknown", "-bsf:v", filter == filters.end() ? "null" : filter->second};
}

// Later releases' scaler refuses these two, though they change no pixel.
std::string filter_for_tags(Listing& listing) {
  const bool is_reserved =
      listing.fields["color_primaries"] == "reserved" || listing.fields["color_transfer"] == "reserved";
  return is_reserved ? "setparams=color_primaries=unknown:color_trc=unknown" : "null";
}

}  // namespace

Process run_on_video(const std::string& program, const std::vector<std::string>& before, const fs::path& path,
                     const std::vector<std::string>& after) {
  std::vector<std::string> arguments{program,    "-v", "error", "-protocol_whitelist", "file", "-format_whitelist",
                                     kContainers};
  arguments.insert(arguments.end(), before.begin(), before.end());
  arguments.insert(arguments.end(), {"-i", "file:" + path.string()});
  arguments.insert(arguments.end(), after.begin(), after.end());
  return {std::move(arguments), "install ffmpeg (`sudo apt-get install ffmpeg`), or give a folder of frames"};
}

Error damaged_video(const fs::path& path, std::string_view reason) {
  // As in "[h264 @ 0x55d0c8] ", which says nothing to a user.
  while (reason.starts_with('[') && reason.find("] ") != std::string_view::npos) {
    reason.remove_prefix(reason.find("] ") + 2);
  }
  if (const std::string own = "file:" + path.string() + ": "; reason.starts_with(own)) reason.remove_prefix(own.size());
  return Error("{} is damaged, truncated or not a video ({}). `ffmpeg -i FILE NEW.mp4` saves what can be read",
               path.string(), reason);
}

VideoProbe probe_video(const fs::path& path) {
  map_file(path);  // For its messages. A pipe, which could not be read twice, is among them.
  Listing listing = list_packets(path);
  auto& fields = listing.fields;
  const double aspect = ratio(fields["sample_aspect_ratio"]);
  VideoProbe probe{.height = integer(fields["height"]).value_or(0),
                   .width = integer(fields["width"]).value_or(0),
                   .pixel_aspect = aspect > 0 ? aspect : 1,
                   .rotation = (360 - integer(fields["rotation"]).value_or(0) % 360) % 360,
                   .is_interlaced = fields["field_order"].size() == 2,  // "tt", "bb", "tb" or "bt".
                   .hdr = kind_of_hdr(listing),
                   .tag_options = options_for_tags(listing),
                   .tag_filter = filter_for_tags(listing),
                   .records_length = records_length(listing),
                   .times = frame_times(path, listing)};
  if (probe.height < 1 || probe.width < 1) throw damaged_video(path, "its frames have no size");

  std::vector<double>& times = probe.times;
  const double tick = ratio(fields["time_base"]);
  for (const double first = times.front(); double& time : times) time = (time - first) * tick;
  probe.fps = choose_fps(times, {ratio(fields["r_frame_rate"]), ratio(fields["avg_frame_rate"])});
  probe.is_even = is_even(times, probe.fps);
  for (double& time : times) time = probe.is_even ? std::round(time * probe.fps) : time * probe.fps;
  return probe;
}

}  // namespace tachy::io
