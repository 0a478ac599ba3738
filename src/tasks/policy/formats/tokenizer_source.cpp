#include "tasks/policy/formats/tokenizer_source.h"

#include "core/error.h"
#include "io/hub.h"
#include "io/json.h"
#include "io/tokenizers/tokenizer.h"

namespace tachy {
namespace {

namespace fs = std::filesystem;

fs::path file_of(const fs::path& given) { return find_tokenizer_in(given).value_or(given); }

// A machine that has trained a policy has its tokenizer in a cache.
std::optional<fs::path> find_downloaded(const std::string& name) {
  const std::optional<fs::path> snapshot = io::find_model(name);
  if (name == kUsualTokenizer) {
    const fs::path openpi = io::path_from_environment("OPENPI_DATA_HOME", "~/.cache/openpi");
    std::vector<fs::path> copies{openpi / "big_vision/paligemma_tokenizer.model"};
    if (snapshot) copies.push_back(*snapshot / "tokenizer.model");
    for (const fs::path& copy : copies) {
      if (std::error_code unreadable; fs::exists(copy, unreadable)) return copy;
    }
  }
  return snapshot ? find_tokenizer_in(*snapshot) : std::nullopt;
}

Error missing(const PolicySpec& spec) {
  const std::string file = spec.tokenizer.string();
  if (spec.tokenizer_name.empty()) {
    return Error("{} is missing, though training saved it. Copy its folder from the run, or pass --tokenizer FILE",
                 file);
  }
  if (spec.tokenizer_name != kUsualTokenizer) {
    return Error(
        "{} is missing, and training used the tokenizer {:.200}, which is neither a folder nor in the hub's cache. "
        "Download it, or pass --tokenizer FILE",
        file, io::json_string(spec.tokenizer_name));
  }
  return Error(
      "{0} is missing, as in the checkpoints of openpi and of LeRobot before 0.7. Accept the licence at "
      "https://huggingface.co/{1} and run `hf download {1} tokenizer.model`; or put the file there, or pass "
      "--tokenizer FILE",
      file, kUsualTokenizer);
}

}  // namespace

void choose_tokenizer(PolicySpec& spec, const std::optional<fs::path>& given) {
  if (!spec.has_prompt()) {
    if (given) throw Error("a tokenizer is given, but {} reads no text; leave it out", spec.title);
    return;
  }
  spec.own_tokenizer = fs::exists(spec.tokenizer);
  if (spec.own_tokenizer) return;
  if (given) {
    spec.tokenizer = file_of(*given);
  } else if (const auto copy = find_downloaded(spec.tokenizer_name)) {
    spec.tokenizer = *copy;
    spec.choices.push_back(fmt::format("tokenizer: {} (the checkpoint has none)", copy->string()));
  }
}

PolicyTokenizer open_tokenizer(const PolicySpec& spec, const std::optional<fs::path>& given) {
  if (!given && !fs::exists(spec.tokenizer)) throw missing(spec);
  PolicyTokenizer tokenizer(spec.tokenizer);
  const io::Tokenizer* transformers = tokenizer.transformers();
  if (spec.prompt_format != PromptFormat::own && transformers != nullptr && !transformers->last_tokens().empty()) {
    throw Error("{}: post_processor puts a token after the text, which {}'s does not; that is not supported",
                spec.tokenizer.string(), spec.title);
  }
  if (!given || file_of(*given) == spec.tokenizer) return tokenizer;
  if (const auto text = tokenizer.disagreement(PolicyTokenizer(file_of(*given)))) {
    throw Error(
        "the tokenizer {} gives other ids than the checkpoint's own, {}, for example for {}. Leave out --tokenizer; "
        "or, if training did use it, move the checkpoint's away",
        given->string(), spec.tokenizer.string(), io::json_string(*text));
  }
  return tokenizer;
}

}  // namespace tachy
