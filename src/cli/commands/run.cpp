// A task's own command: one request, or one for each image of a folder or a video.
#include <algorithm>

#include "cli/commands/commands.h"
#include "cli/many_images.h"
#include "cli/results.h"

namespace tachy::cli {
namespace {

namespace fs = std::filesystem;

constexpr auto kResume = Option::flag("resume", "Of a folder or a video, skip the images whose results are there");

Option out_option(const Task& task) {
  const auto* help = task.maps_images ? "Write the result here; for a folder or a video, the folder of the results"
                                      : "Write the result here";
  return Option::output("out", help, task.out).mandatory();
}

ResultFiles named_files(const Invocation& call, const OptionTable& request) {
  ResultFiles files{*call.options.text(out_option(call.source->family.task))};
  for (const Option& option : request) {
    if (option.kind != Option::Kind::output || !call.options.has(option)) continue;
    files.further.emplace_back(option.name, *call.options.text(option));
  }
  return files;
}

void make_folder(const fs::path& folder, const fs::path& input, std::string_view extension) {
  std::error_code failure;
  if (folder.extension() == extension && !is_directory(folder)) {
    throw Error("{} gives a result for each image, so {} would be a folder; name one", input.string(), folder.string());
  }
  if (equivalent(folder, input, failure)) {
    throw Error("the results would be written among the inputs in {}; name another folder", folder.string());
  }
  create_directories(folder, failure);
  if (failure) throw Error("cannot make the folder {}: {}", folder.string(), failure.message());
}

// Each result is written as soon as it is known, and an image that is refused does not stop the others.
void run_many(const Invocation& call, const fs::path& input, const ManyImages& images, const ResultFiles& folders,
              std::vector<Field> request) {
  const Task& task = call.source->family.task;
  const std::string extension = extensions_of(task.out).front();
  const std::unique_ptr<Model> model = call.open();
  make_folder(folders.main, input, extension);
  for (const auto& [key, folder] : folders.further) make_folder(folder, input, ".png");

  Runner runner(call.engine(), call.reporter);
  Field& image = *std::ranges::find(request, "image", &Field::key);
  int64_t skipped = 0;
  int64_t refused = 0;
  for (int64_t i = 0; i < images.count; ++i) {
    call.reporter.progress("Images", i, images.count);
    image = images.next();
    ResultFiles files = folders;
    files.main /= images.name(i) + extension;
    for (auto& [key, file] : files.further) file /= images.name(i) + ".png";
    const auto is_there = [](const auto& further) { return exists(further.second); };
    if (call.options.flag(kResume) && exists(files.main) && std::ranges::all_of(files.further, is_there)) {
      ++skipped;
      continue;
    }
    try {
      if (const auto* file = std::get_if<File>(&image.value)) {
        image = image_field("image", io::read_image(file->path, io::Grey::accept, task.alpha));
      }
    } catch (const Error& error) {
      call.reporter.log("error", error.what());
      ++refused;
      continue;
    }
    try {
      files.write(task, model->run(request, runner));
    } catch (const Error& error) {
      throw Error("at {} of {}: {}", images.name(i), input.string(), error.what());
    }
    runner.reporter.progress = no_progress;  // The first load has been shown.
  }
  call.reporter.progress("Images", images.count, images.count);
  call.reporter.log("wrote", fmt::format("{}, {} results{}", folders.main.string(), images.count - skipped - refused,
                                         skipped > 0 ? fmt::format(", beside {} that were there", skipped) : ""));
  if (refused > 0) throw Error("{} of the {} images could not be read, and have no result", refused, images.count);
}

void run_request(const Invocation& call) {
  const Task& task = call.source->family.task;
  const OptionTable table = call.source->family.options_to(Option::Use::request);
  const ResultFiles files = named_files(call, table);
  const std::vector<Field> request = call.options.fields(table);
  if (task.maps_images) {
    const fs::path input = std::get<File>(std::ranges::find(request, "image", &Field::key)->value).path;
    const std::optional<ManyImages> images = open_many_images(input, call.reporter);
    if (images) return run_many(call, input, *images, files, request);
    if (call.options.flag(kResume))
      throw Error("--resume is for a folder or a video, and {} is neither", input.string());
  }
  files.check(task);
  const std::unique_ptr<Model> model = call.open();
  Runner runner(call.engine(), call.reporter);
  const Result result = model->run(request, runner);
  const std::string what = files.write(task, result);
  call.reporter.log("wrote", fmt::format("{}, {}{}", files.main.string(), what, result.remark));
}

}  // namespace

Command task_command(const Task& task) {
  OptionTable options{out_option(task)};
  if (task.maps_images) options.push_back(kResume);
  return {task.command,
          task.summary,
          run_request,
          options + all_engine_options(),
          {Option::Use::load, Option::Use::request},
          &task};
}

}  // namespace tachy::cli
