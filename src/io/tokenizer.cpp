#include "io/tokenizer.h"

#include <algorithm>
#include <nlohmann/json.hpp>

#include "io/file.h"

namespace tachy::io {
namespace {

bool is_set(const Json& object, const char* key) {
  const auto value = object.find(key);
  return value && value->text() != "false" && value->text() != R"("")";
}

void refuse_if_set(const Json& object, std::initializer_list<const char*> keys) {
  for (const char* key : keys) {
    if (is_set(object, key)) throw object[key].unexpected("none, as it is not supported");
  }
}

}  // namespace

// `Json` keeps its keys in order, which takes quadratic time, so the two large tables are taken out first.
struct Tokenizer::File {
  Bpe::Vocabulary vocabulary;
  std::vector<std::pair<std::string, std::string>> merges;
  Json rest;

  explicit File(const std::filesystem::path& path) : rest(Json::parse(take_tables(path), path.string())) {}

  std::string take_tables(const std::filesystem::path& path) try {
    auto all = nlohmann::json::parse(map_file(path).bytes(), [&](int depth, auto /*event*/, auto& /*value*/) {
      if (depth > Json::kMaxDepth)
        throw Error("{} nests JSON more than {} levels deep", path.string(), Json::kMaxDepth);
      return true;
    });
    nlohmann::json& model = all.at("model");
    if (model.value("type", "BPE") != "BPE")
      throw Error("{}: model.type is {:.40}; expected BPE", path.string(), model["type"].dump());
    std::exchange(model.at("vocab"), nullptr).get_to(vocabulary);
    for (const nlohmann::json& merge : std::exchange(model.at("merges"), nullptr)) {
      // Older files join the two with a space.
      const std::string both = merge.is_string() ? merge.get<std::string>() : "";
      const size_t space = both.find(' ');
      if (space == std::string::npos) {
        merges.emplace_back(merge.at(0), merge.at(1));
      } else {
        merges.emplace_back(both.substr(0, space), both.substr(space + 1));
      }
    }
    return all.dump();
  } catch (const nlohmann::json::exception& error) {
    throw Error("{} is not a tokenizer with a vocabulary and merges: {:.200}", path.string(), error.what());
  }

  [[nodiscard]] Bpe model() const {
    const Json config = rest["model"];
    refuse_if_set(config, {"dropout", "continuing_subword_prefix", "end_of_word_suffix"});
    const bool byte_fallback = is_set(config, "byte_fallback");
    if (!byte_fallback) refuse_if_set(config, {"unk_token"});
    for (int byte = 0; byte_fallback && byte < 256; ++byte) {
      if (vocabulary.contains(fmt::format("<0x{:02X}>", byte))) continue;
      throw config["byte_fallback"].unexpected(fmt::format("false, or the piece <0x{:02X}>", byte));
    }
    Bpe bpe(vocabulary, byte_fallback, is_set(config, "ignore_merges"));
    for (const auto& [left, right] : merges) bpe.add_merge(left, right);
    return bpe;
  }
};

Tokenizer::Tokenizer(const std::filesystem::path& path) : Tokenizer(File(path)) {}

Tokenizer::Tokenizer(const File& file)
    : steps_(read_text_steps(file.rest)), decode_(read_decoder(file.rest)), model_(file.model()) {
  for (const auto& [piece, token] : file.vocabulary) pieces_[token] = piece;
  for (const Json& entry : file.rest["added_tokens"].items()) {
    refuse_if_set(entry, {"single_word", "lstrip", "rstrip"});
    if (file.rest.find("normalizer")) refuse_if_set(entry, {"normalized"});
    const Added added{entry["content"].string(), static_cast<int32_t>(entry["id"].integer(0, INT32_MAX)),
                      entry["special"].boolean()};
    if (added.text.empty()) throw entry["content"].unexpected("some text");
    added_[added.text.front()].push_back(added);
    pieces_[added.token] = added.text;
  }
  for (auto& [first, all] : added_)
    std::ranges::sort(all, std::greater(), [](const Added& each) { return each.text.size(); });
}

const Tokenizer::Added* Tokenizer::added_at(std::string_view text) const {
  const auto all = added_.find(text.front());
  if (all == added_.end()) return nullptr;
  const auto found = std::ranges::find_if(all->second, [&](const Added& each) { return text.starts_with(each.text); });
  return found == all->second.end() ? nullptr : &*found;
}

std::vector<int32_t> Tokenizer::encode(std::string_view text, Specials specials) const {
  if (!is_utf8(text)) throw Error("the text is not UTF-8");
  std::vector<int32_t> tokens;
  size_t done = 0;
  for (size_t at = 0; at < text.size();) {
    const Added* added = added_at(text.substr(at));
    if (added && (!added->is_special || specials == Specials::as_tokens)) {
      encode_plain(text.substr(done, at - done), tokens);
      tokens.push_back(added->token);
      done = at + added->text.size();
    }
    at += added ? added->text.size() : 1;
  }
  encode_plain(text.substr(done), tokens);
  return tokens;
}

void Tokenizer::encode_plain(std::string_view text, std::vector<int32_t>& tokens) const {
  if (text.empty()) return;
  std::vector<std::string> words{std::string(text)};
  for (const TextStep& step : steps_) {
    for (const std::string& word : std::exchange(words, {})) step(word, words);
  }
  for (const std::string& word : words) model_.encode(word, tokens);
}

std::string Tokenizer::bytes_of(int32_t token) const {
  const auto piece = pieces_.find(token);
  return piece == pieces_.end() ? "" : decode_(piece->second);
}

}  // namespace tachy::io
