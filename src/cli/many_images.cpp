#include "cli/many_images.h"

#include <algorithm>
#include <boost/algorithm/string/case_conv.hpp>
#include <map>
#include <set>

#include "io/video/video.h"

namespace tachy::cli {
namespace {

// They may be photos too, such as an iPhone's HEIC files.
void warn_of_the_rest(const std::filesystem::path& folder, const std::vector<std::filesystem::path>& images,
                      const Reporter& reporter) {
  std::set<std::string> rest;
  for (const std::filesystem::path& path : std::filesystem::directory_iterator(folder)) {
    const std::string name = path.filename();
    if (!name.starts_with('.') && !std::ranges::binary_search(images, path)) rest.insert(name);
  }
  if (rest.empty()) return;
  reporter.log("warning", fmt::format("only JPEG, PNG, WebP and BMP files are read, which leaves out {}{}",
                                      (folder / *rest.begin()).string(),
                                      rest.size() > 1 ? fmt::format(" and {} more", rest.size() - 1) : ""));
}

ManyImages images_of_folder(const std::filesystem::path& folder, const Reporter& reporter) {
  const auto files = std::make_shared<const std::vector<std::filesystem::path>>(io::list_images(folder));
  warn_of_the_rest(folder, *files, reporter);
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
  if (is_directory(path)) return images_of_folder(path, reporter);
  if (!kVideos.contains(boost::to_lower_copy(path.extension().string(), std::locale::classic()))) return std::nullopt;
  return frames_of_video(path, reporter);
}

}  // namespace tachy::cli
