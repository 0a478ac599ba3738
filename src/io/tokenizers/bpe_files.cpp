// Reads the two tables of byte-pair encoding, from either form in which they are saved.
#include <nlohmann/json.hpp>
#include <sstream>
#include "io/tokenizers/bpe.h"

#include "io/file.h"

namespace tachy::io {
namespace {

namespace fs = std::filesystem;

Error wrong(const fs::path& path, std::string_view entry) {
  return Error("{} is not a tokenizer with a BPE model's vocabulary and merges: it has {:.100} among them",
               path.string(), entry);
}

// Older files join the two pieces with a space.
void add_joined_merge(const fs::path& path, std::string_view both, Bpe::Merges& merges) {
  const size_t space = both.find(' ');
  if (space == std::string_view::npos) throw wrong(path, both);
  merges.add(both.substr(0, space), both.substr(space + 1));
}

// Indentation is half of a tokenizer.json, and the parser is slow to skip it. No JSON string holds a line break.
std::string without_indentation(std::string_view text) {
  std::string rest;
  rest.reserve(text.size());
  for (size_t start = 0; start < text.size();) {
    const size_t end = std::min(text.find('\n', start), text.size() - 1) + 1;
    rest += text.substr(start, end - start);
    start = text.find_first_not_of(' ', end);
  }
  return rest;
}

// Fills model.vocab and model.merges straight from the parser's events, as they have a million strings between them.
class TableReader final : public nlohmann::json_sax<nlohmann::json> {
 public:
  TableReader(fs::path path, std::string text, Bpe::Vocabulary& vocabulary, Bpe::Merges& merges)
      : path_(std::move(path)), stream_(std::move(text)), vocabulary_(vocabulary), merges_(merges) {}

  // Returns the file with both tables left empty.
  Json read() {
    // Memory that is only reserved costs nothing, while growing would touch it twice.
    merges_.text.reserve(stream_.view().size());
    merges_.lengths.reserve(stream_.view().size() / 8);
    nlohmann::json::sax_parse(stream_, this);
    return Json::parse(rest_.append(stream_.view().substr(copied_)), path_.string());
  }

  bool key(std::string& text) override {
    if (depth_ == 1) in_model_ = text == "model";
    key_.swap(text);
    return true;
  }

  bool number_unsigned(uint64_t number) override {
    if (table_ != Table::vocabulary || number > INT32_MAX) return other(std::to_string(number));
    vocabulary_.set(key_, static_cast<int32_t>(number));
    return true;
  }

  bool string(std::string& text) override {
    if (table_ != Table::merges) return other(text);
    if (depth_ == kTableDepth) {
      add_joined_merge(path_, text, merges_);
    } else if (++pieces_ == 1) {
      left_.swap(text);
    } else {
      merges_.add(left_, text);
    }
    return true;
  }

  bool start_object(size_t /*size*/) override { return other("an object") && open(Table::vocabulary, "vocab"); }
  bool start_array(size_t /*size*/) override {
    if (table_ != Table::merges || depth_ != kTableDepth) other("a list");
    if (depth_ + 1 == kTableDepth && in_model_ && key_ == "vocab") throw wrong(path_, "a list of pieces");
    pieces_ = 0;
    return open(Table::merges, "merges");
  }
  bool end_object() override { return close(); }
  bool end_array() override { return close(); }

  bool null() override { return other("null"); }
  bool boolean(bool value) override { return other(value ? "true" : "false"); }
  bool number_integer(int64_t number) override { return other(std::to_string(number)); }
  bool number_float(double /*number*/, const std::string& text) override { return other(text); }
  bool binary(binary_t& /*bytes*/) override { return other("bytes"); }

  bool parse_error(size_t /*position*/, const std::string& /*token*/, const nlohmann::json::exception& error) override {
    const std::string_view reason = error.what();  // Starts with the library's own code, in brackets.
    throw Error("{} is not valid JSON in UTF-8: {:.200}", path_.string(), reason.substr(reason.find(' ') + 1));
  }

 private:
  enum class Table : uint8_t { none, vocabulary, merges };
  static constexpr int64_t kTableDepth = 3;

  // A value that only the rest of the file may hold.
  bool other(std::string_view value) {
    if (table_ != Table::none) throw wrong(path_, value);
    return true;
  }

  bool open(Table table, std::string_view name) {
    if (++depth_ != kTableDepth || !in_model_ || key_ != name) return true;
    table_ = table;
    rest_ += stream_.view().substr(copied_, position() - copied_);
    return true;
  }

  bool close() {
    if (table_ != Table::none && depth_ > kTableDepth && pieces_ != 2) other("a merge that is not of two pieces");
    if (depth_-- != kTableDepth || table_ == Table::none) return true;
    table_ = Table::none;
    copied_ = position() - 1;
    return true;
  }

  // Just past the bracket that the parser has reported.
  size_t position() { return stream_.tellg(); }

  fs::path path_;
  std::istringstream stream_;
  Bpe::Vocabulary& vocabulary_;
  Bpe::Merges& merges_;

  std::string rest_;
  size_t copied_ = 0;  // How much of the text is in `rest_` or in a table.
  int64_t depth_ = 0;
  bool in_model_ = false;
  Table table_ = Table::none;
  std::string key_;
  int64_t pieces_ = 0;  // Of the merge that is being read.
  std::string left_;
};

}  // namespace

Json read_bpe_file(const fs::path& path, Bpe::Vocabulary& vocabulary, Bpe::Merges& merges) {
  return TableReader(path, without_indentation(map_file(path).bytes()), vocabulary, merges).read();
}

void read_older_bpe_files(const fs::path& folder, Bpe::Vocabulary& vocabulary, Bpe::Merges& merges) {
  const fs::path pieces = folder / "vocab.json";
  TableReader(pieces, fmt::format(R"({{"model":{{"vocab":{}}}}})", map_file(pieces).bytes()), vocabulary, merges)
      .read();

  const fs::path pairs = folder / "merges.txt";
  std::istringstream lines{std::string(map_file(pairs).bytes())};
  for (std::string line; std::getline(lines, line);) {
    if (line.ends_with('\r')) line.pop_back();
    if (!line.empty() && !line.starts_with("#version")) add_joined_merge(pairs, line, merges);
  }
}

}  // namespace tachy::io
