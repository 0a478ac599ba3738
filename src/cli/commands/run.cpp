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

void make_folder(const fs::path& folder, const fs::path& input, std::string_view form) {
  std::error_code failure;
  if (std::ranges::count(extensions_of(form), folder.extension().string()) > 0 && !is_directory(folder)) {
    throw Error("{} gives a result for each image, so {} would be a folder; name one", input.string(), folder.string());
  }
  if (equivalent(folder, input, failure)) {
    throw Error("the results would be written among the inputs in {}; name another folder", folder.string());
  }
  create_directories(folder, failure);
  if (failure) throw Error("cannot make the folder {}: {}", folder.string(), failure.message());
}

std::string_view form_of(const OptionTable& table, std::string_view key) {
  return std::ranges::find(table, key, &Option::name)->form;
}

// Each is of the first kind that its option takes.
ResultFiles files_in(ResultFiles folders, const std::string& name, const Task& task, const OptionTable& table) {
  folders.main /= name + extensions_of(task.out).front();
  for (auto& [key, folder] : folders.further) folder /= name + extensions_of(form_of(table, key)).front();
  return folders;
}

// Each result is written as soon as it is known, and a file that is refused does not stop the others.
void run_many(const Invocation& call, const fs::path& input, const ManyImages& images, const OptionTable& table) {
  const Task& task = call.source->family.task;
  const ResultFiles folders = named_files(call, table);
  const std::unique_ptr<Model> model = call.open();
  make_folder(folders.main, input, task.out);
  for (const auto& [key, folder] : folders.further) make_folder(folder, input, form_of(table, key));

  Runner runner(call.engine(), call.reporter);
  std::vector<Field> request = call.options.fields(table);
  Field& image = *std::ranges::find(request, "image", &Field::key);
  int64_t written = 0;
  int64_t refused = 0;
  std::string refusal;
  for (int64_t i = 0; i < images.count; ++i) {
    call.reporter.progress("Images", i, images.count);
    image = images.next();
    const ResultFiles files = files_in(folders, images.name(i), task, table);
    if (call.options.flag(kResume) && files.exist()) continue;
    Result result;
    try {
      result = model->run(request, runner);
    } catch (const DeviceError&) {
      throw;
    } catch (const OutOfMemory&) {
      throw;
    } catch (const Error& error) {
      const auto* file = std::get_if<File>(&image.value);
      if (file == nullptr) throw Error("frame {} of {}: {}", i, input.string(), error.what());
      // If the first two fail alike, the fault is the request's, and all would.
      if (i == 1 && refusal == error.what()) throw Error("stopped, since the next image fails in the same way");
      refusal = error.what();
      const std::string name = file->path;
      call.reporter.log("error",
                        refusal.find(name) == std::string::npos ? fmt::format("{}: {}", name, refusal) : refusal);
      ++refused;
      continue;
    }
    files.write(task, result);
    ++written;
    runner.reporter.progress = no_progress;  // The first load has been shown.
  }
  call.reporter.progress("Images", images.count, images.count);
  const int64_t skipped = images.count - written - refused;
  call.reporter.log("wrote", fmt::format("{}, {} result{}{}", folders.main.string(), written, written == 1 ? "" : "s",
                                         skipped > 0 ? fmt::format(", beside {} from before", skipped) : ""));
  if (refused > 0) throw Error("{} of the {} images failed", refused, images.count);
}

void run_request(const Invocation& call) {
  const Task& task = call.source->family.task;
  const OptionTable table = call.source->family.options_to(Option::Use::request);
  const ResultFiles files = named_files(call, table);
  const std::vector<Field> request = call.options.fields(table);
  if (task.maps_images) {
    const fs::path input = std::get<File>(std::ranges::find(request, "image", &Field::key)->value).path;
    const std::optional<ManyImages> images = open_many_images(input, call.reporter);
    if (images) return run_many(call, input, *images, table);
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
