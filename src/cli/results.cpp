#include "cli/results.h"

#include <fmt/ranges.h>

#include <algorithm>
#include <boost/algorithm/string/case_conv.hpp>

#include "core/write_file.h"
#include "io/tensors/npy.h"

namespace tachy::cli {
namespace {

// A task with one kind of file writes that under any name.
std::string kind_of_file(const std::filesystem::path& path, const Task& task) {
  const std::vector<std::string> known = extensions_of(task.out);
  if (known.size() == 1) return known.front();
  std::string extension = boost::to_lower_copy(path.extension().string(), std::locale::classic());
  if (std::ranges::count(known, extension) > 0) return extension;
  throw Error("the result would be written to {}; expected a name that ends in {}", path.string(),
              fmt::join(known, " or "));
}

std::string contents_of(const Field& field) {
  if (is_image(field)) return io::encode_png(image_in(field));
  if (const auto* text = std::get_if<std::string_view>(&field.value)) return std::string(*text);
  const auto& array = std::get<ArrayView>(field.value);
  const size_t size = element_count(array.shape) * array.type.size;
  return io::encode_npy({static_cast<const char*>(array.data), size}, array.type.name(), array.shape);
}

}  // namespace

std::vector<std::string> extensions_of(std::string_view form) {
  std::vector<std::string> extensions;
  for (size_t dot = form.find('.'); dot != std::string_view::npos; dot = form.find('.', dot + 1)) {
    extensions.emplace_back(form.substr(dot, form.find('|', dot) - dot));
  }
  return extensions;
}

void ResultFiles::check(const Task& task) const {
  const std::string kind = kind_of_file(main, task);
  // After `--out *.jpg`, it is the first of the inputs.
  const bool takes_many = task.maps_images || std::ranges::any_of(task.options, &Option::repeats);
  if (kind == ".npy" && takes_many && main.has_extension() && main.extension() != ".npy") {
    throw Error("the result would be written to {}; expected a name that ends in .npy", main.string());
  }
  kind == ".png" ? io::check_png_path(main) : check_writable(main);
  if (task.check_file != nullptr) task.check_file(kind);
  for (const auto& [key, file] : further) key == kPreview.name ? io::check_png_path(file) : check_writable(file);
}

bool ResultFiles::exist() const {
  return is_regular_file(main) &&
         std::ranges::all_of(further, [](const auto& file) { return is_regular_file(file.second); });
}

std::string ResultFiles::write(const Task& task, const Result& result) const {
  for (const auto& [key, file] : further) {
    write_file(file, contents_of(*std::ranges::find(result.fields, key, &Field::key)));
  }
  const Field& first = result.fields.front();
  const std::string kind = kind_of_file(main, task);
  write_file(main, kind == ".npy" || kind == ".png" ? contents_of(first) : task.encode(result, kind));
  const auto& array = std::get<ArrayView>(first.value);
  return is_image(first) ? fmt::format("{}x{}", array.shape[1], array.shape[0]) : describe(array);
}

}  // namespace tachy::cli
