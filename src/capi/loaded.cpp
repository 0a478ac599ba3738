#include "capi/loaded.h"

#include <algorithm>

#include "io/text/printable.h"
#include "registry/registry.h"

namespace tachy::capi {
namespace {

constexpr auto kQuiet = Option::flag("quiet", "Write nothing to stderr");

Source source_named(const char* name, const Task* wanted) {
  require(name, "model");
  return find_source(name, wanted);
}

}  // namespace

Options read_options(const char* const* list, const OptionTable& table, std::string_view noun) {
  std::vector<std::string_view> texts;
  for (; list != nullptr && *list != nullptr; ++list) texts.emplace_back(*list);
  return {table + OptionTable{kQuiet}, texts, noun};
}

Notices::Notices(const Options& options) : quiet_(options.flag(kQuiet)) {}

void Notices::show(std::string_view kind, std::string_view text) {
  constexpr size_t kMaxShown = 256;  // Some quote a request, so there is no end of them.
  if (quiet_ || shown_.size() >= kMaxShown || !shown_.emplace(text).second) return;
  std::fputs(fmt::format("tachy: {}: {}\n", kind, io::printable(text)).c_str(), stderr);
}

Loaded::Loaded(const char* name, const char* const* options, const Task* wanted, const OptionTable& extra)
    : source_(source_named(name, wanted)),
      options_(read_options(options, all_engine_options() + source_.family.options_to(Option::Use::load) + extra,
                            source_.family.task.noun)),
      request_(source_.family.options_to(Option::Use::request)),
      model_(source_.open(options_)),
      runner_(engine_options(options_)),
      notices_(options_) {}

Warnings Loaded::prepare() {
  const Said said = use([&](Runner& runner) { metadata = model_->prepare(runner); });
  description = source_.family.description(metadata);
  return said.warnings;
}

Loaded::Said Loaded::use(const std::function<void(Runner&)>& work) {
  if (owner_ == std::this_thread::get_id()) throw Error("a listener cannot ask the model that it listens to");
  const std::lock_guard turn(mutex_);
  owner_ = std::this_thread::get_id();
  const std::shared_ptr<void> release(nullptr, [this](void*) {
    runner_.reporter = {};
    owner_ = std::thread::id();
  });
  Said said;
  runner_.reporter = {.log = [&](std::string_view kind, std::string_view text) {
    (kind == "warning" ? said.warnings : said.choices).emplace_back(text);
    notices_.show(kind, text);
  }};
  work(runner_);
  return said;
}

Loaded::Answer Loaded::run(const tachy_field* fields, size_t count, const Listener& listener) {
  std::vector<Field> request = read_fields(fields, count);
  for (Field& field : request) {
    const auto option = std::ranges::find(request_, field.key, &Option::name);
    const auto* text = std::get_if<std::string_view>(&field.value);
    if (text == nullptr || option == request_.end() || option->kind != Option::Kind::path) continue;
    if (text->find('\0') != std::string_view::npos)
      throw Error("'{}' holds a NUL character; expected a path", field.key);
    field.value = File{*text};
  }
  Answer answer;
  static_cast<Said&>(answer) = use([&](Runner& runner) {
    runner.reporter.progress = [&](std::string_view task, int64_t done, int64_t total) {
      if (listener.function == nullptr || task != listener.task || listener.function(listener.user, done, total) != 0)
        return;
      throw Error("the listener stopped the request after {} of {}", done, total);
    };
    answer.result = model_->run(request, runner);
  });
  return answer;
}

}  // namespace tachy::capi
