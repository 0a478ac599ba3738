#include "io/tokenizers/chat_template.h"

#include <algorithm>
#include <map>

#include "io/file.h"
#include "io/tokenizers/tokenizer_config.h"

namespace tachy::io {
namespace {

namespace fs = std::filesystem;

jinja::Template template_in(const fs::path& file) {
  const MappedFile mapped = map_file(file);
  std::string_view source = mapped.bytes();
  if (!is_utf8(source)) throw Error("{} is not UTF-8; save it in that encoding", file.string());
  if (source.starts_with("\uFEFF")) source.remove_prefix(3);  // An editor's byte order mark is no part of a prompt.
  return {source, file.filename().string()};
}

// By name. Files replace all the templates of the config.
std::map<std::string, jinja::Template> templates_in(const fs::path& folder, const Json& config) {
  std::map<std::string, jinja::Template> found;
  for (const auto& [name, file] : {std::pair("default", "chat_template.jinja"),
                                   std::pair("tool_use", "additional_chat_templates/tool_use.jinja")}) {
    if (fs::exists(folder / file)) found.emplace(name, template_in(folder / file));
  }
  const std::optional<Json> listed = config.find_set("chat_template");
  if (!found.empty() || !listed) return found;
  const auto add = [&](const std::string& name, const Json& source) {
    if (name != "default" && name != "tool_use") return;
    found.emplace(name, jinja::Template(source.string(), "the chat_template of tokenizer_config.json"));
  };
  if (listed->is_list()) {
    for (const Json& named : listed->items()) add(named["name"].string(), named["template"]);
  } else if (listed->is_object()) {
    for (const auto& [name, source] : listed->members()) add(name, source);
  } else {
    add("default", *listed);
  }
  return found;
}

std::vector<Tokenizer::Passage> passages_of(jinja::TextView text) {
  std::vector<Tokenizer::Passage> passages;
  while (!text.empty()) {
    const char32_t mark = jinja::mark_of(text.front());
    const size_t size = std::ranges::find(text, mark ^ jinja::kMarkup, jinja::mark_of) - text.begin();
    using enum Tokenizer::Specials;
    passages.push_back({jinja::to_utf8(text.substr(0, size)), mark == 0 ? as_text : as_tokens});
    text.remove_prefix(size);
  }
  return passages;
}

}  // namespace

jinja::Members chat_message(std::string_view role, std::string_view content) {
  return {{jinja::plain("role"), jinja::markup(role)}, {jinja::plain("content"), jinja::plain(content)}};
}

std::optional<ChatTemplate> ChatTemplate::find(const fs::path& folder) {
  const Json config = read_tokenizer_config(folder);
  const std::map<std::string, jinja::Template> found = templates_in(folder, config);
  if (!found.contains("default")) return std::nullopt;
  ChatTemplate chat(found.at("default"),
                    found.contains("tool_use") ? std::optional(found.at("tool_use")) : std::nullopt);
  for (const auto& [name, each] : found) std::ranges::copy(each.literals(), std::back_inserter(chat.literals_));
  chat.defaults_ = {{"add_generation_prompt", true}, {"documents", jinja::None()}, {"tools", jinja::None()}};
  chat.read_special_tokens(folder, config);
  chat.check_it_writes_messages();
  return chat;
}

ChatTemplate ChatTemplate::read(const fs::path& folder) {
  if (std::optional<ChatTemplate> found = find(folder)) return std::move(*found);
  throw Error("{} has no chat template, in which prompts are written. Use the model's own tokenizer", folder.string());
}

void ChatTemplate::read_special_tokens(const fs::path& folder, const Json& config) {
  const std::map<std::string, std::optional<std::string>> tokens = named_special_tokens(folder, config);
  for (const auto& [name, text] : tokens) {
    if (text) defaults_[name] = jinja::markup(literals_.emplace_back(*text));
  }
  // The other classes have defaults of their own, which only transformers knows.
  const std::optional<Json> type = config.find("tokenizer_class");
  if (type && (type->string() == "PreTrainedTokenizerFast" || type->string() == "TokenizersBackend")) return;
  for (const char* name : {"bos_token", "eos_token", "pad_token", "unk_token"}) {
    if (tokens.contains(name) || !(usual_.mentions(name) || (with_tools_ && with_tools_->mentions(name)))) continue;
    throw Error("the chat template uses {}, which {} lacks; add it there, as null if the model has none", name,
                (folder / "tokenizer_config.json").string());
  }
}

// Some templates expect a list of parts for a content, and a file that is no template has no place for one.
void ChatTemplate::check_it_writes_messages() const {
  constexpr std::string_view kContent = "31415926";
  std::string prompt;
  try {
    prompt = joined(apply({jinja::Value::dict(chat_message("user", kContent))}));
  } catch (const Error&) {
    return;  // It may need more than this one message. If not, every request reports the error.
  }
  if (prompt.find(kContent) == std::string::npos) {
    throw Error(
        "{} leaves the user's message out of the prompt; expected it to write each message's content, which is a "
        "string",
        usual_.name());
  }
}

std::vector<Tokenizer::Passage> ChatTemplate::apply(jinja::Items messages, jinja::Variables variables) const {
  const jinja::Template& chosen = with_tools_ && variables.contains("tools") ? *with_tools_ : usual_;
  variables["messages"] = jinja::Value::list(std::move(messages));
  variables.insert(defaults_.begin(), defaults_.end());
  return passages_of(chosen.render(variables));
}

std::string joined(std::span<const Tokenizer::Passage> passages) {
  std::string text;
  for (const Tokenizer::Passage& passage : passages) text += passage.text;
  return text;
}

}  // namespace tachy::io
