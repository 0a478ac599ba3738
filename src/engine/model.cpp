#include "engine/model.h"

#include "io/json.h"

namespace tachy {

OptionTable options_to(Option::Use use, OptionTable table) {
  std::erase_if(table, [&](const Option& option) { return option.use != use; });
  return table;
}

OptionTable Family::options_to(Option::Use use) const { return tachy::options_to(use, task.options + options); }

std::unique_ptr<Model> Source::open(const Options& options) const try {
  if (!is_preset() && options.has(kLayers)) throw Error("--layers is for random weights, and {} is a checkpoint", name);
  return family.open(*this, options);
} catch (const std::filesystem::filesystem_error& error) {
  throw Error("cannot read {:.300}: {}", error.path1().string(), error.code().message());
}

std::string setting_in(const std::filesystem::path& file, const std::string& key) {
  if (!is_regular_file(file)) return "";
  const std::optional<io::Json> value = io::Json::read(file).find(key);
  return value ? value->string() : "";
}

}  // namespace tachy
