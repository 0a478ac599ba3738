#include "cli/many_images.h"

#include <boost/algorithm/string/case_conv.hpp>
#include <map>
#include <set>

#include "io/video/video.h"

namespace tachy::cli {
namespace {

ManyImages images_of_folder(const std::filesystem::path& folder) {
  const auto files = std::make_shared<const std::vector<std::filesystem::path>>(io::list_images(folder));
  std::map<std::string, std::string> by_stem;
  for (const std::filesystem::path& file : *files) {
    if (const auto [other, is_new] = by_stem.emplace(file.stem(), file.filename()); !is_new) {
      throw Error("{} and {} would have the same result file; rename one", file.string(), other->second);
    }
  }
  return {std::ssize(*files), [files](int64_t index) { return files->at(index).stem().string(); },
          [files, at = size_t{0}]() mutable { return Field{"image", File{files->at(at++)}}; }};
}

ManyImages frames_of_video(const std::filesystem::path& file, const Reporter& reporter) {
  const io::Video video = io::open_video_file(file, std::nullopt);
  reporter.log_all("using", video.choices);
  reporter.log_all("warning", video.warnings);
  const auto next = [read = video.next] {
    const HostTensor frame = read();
    return Field{"image", ArrayView{ElementType::parse("|u1"), frame.shape, {}, frame.data.get()}, frame.data};
  };
  return {video.frames, [](int64_t index) { return fmt::format("{:07}", index); }, next};
}

}  // namespace

std::optional<ManyImages> open_many_images(const std::filesystem::path& path, const Reporter& reporter) {
  static const std::set<std::string> kVideos{".3gp", ".avi",  ".flv", ".gif", ".m2ts", ".m4v", ".mkv",  ".mov",
                                             ".mp4", ".mpeg", ".mpg", ".mts", ".ogv",  ".ts",  ".webm", ".wmv"};
  if (is_directory(path)) return images_of_folder(path);
  if (!kVideos.contains(boost::to_lower_copy(path.extension().string(), std::locale::classic()))) return std::nullopt;
  return frames_of_video(path, reporter);
}

}  // namespace tachy::cli
