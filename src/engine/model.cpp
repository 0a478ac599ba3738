#include "engine/model.h"

#include <nlohmann/json.hpp>

#include "io/json.h"

namespace tachy {
namespace {

using nlohmann::ordered_json;

ordered_json describe_options(const OptionTable& table) {
  constexpr std::array kKinds{"flag", "integer", "number", "text", "choice", "path", "data", "flag"};
  ordered_json all = ordered_json::object();
  for (const Option& option : table) {
    ordered_json& entry = all[std::string(option.name)] = {{"kind", kKinds.at(static_cast<size_t>(option.kind))},
                                                           {"help", option.help},
                                                           {"required", option.required},
                                                           {"repeats", option.repeats}};
    for (const std::string_view choice : option.choices) entry["choices"].push_back(choice);
  }
  return all;
}

}  // namespace

OptionTable options_to(Option::Use use, OptionTable table) {
  std::erase_if(table, [&](const Option& option) { return option.use != use; });
  return table;
}

OptionTable Family::options_to(Option::Use use) const { return tachy::options_to(use, task.options + options); }

std::string Family::description(std::string_view metadata) const {
  return ordered_json{{"task", task.name},
                      {"family", name},
                      {"fields", describe_options(options_to(Option::Use::request))},
                      {"options", describe_options(all_engine_options() + options_to(Option::Use::load))},
                      {"metadata", ordered_json::parse(metadata)}}
      .dump();
}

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
