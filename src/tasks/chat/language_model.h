// Language models: a prompt in, a reply out.
#pragma once

#include <filesystem>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "engine/model.h"
#include "tasks/chat/chat.h"
#include "tasks/chat/token_stream.h"

namespace tachy {

struct DecoderOptions {
  std::optional<int64_t> context;  // By default the model's, up to 8,192.
  float kv_bits = 0;               // 2, 3, 3.5 or 4 quantise the cache; 0 does not.
  // Only measurements ask for these.
  std::optional<int64_t> longest_run;
  bool scores = false;            // Whether `TokenStream::score` works.
  std::vector<std::string> taps;  // Further outputs of every entry point.
};

// What a family of language models derives from.
class LanguageModel : public Model {
 public:
  struct Sizes {
    int64_t context = 0;
    int64_t layers = 0;
    bool has_experts = false;  // Then layer N's choice of them can be tapped as "experts.N".
  };

  // `folder` has the tokenizer and the chat template.
  LanguageModel(std::filesystem::path folder, const Options& options) : Model(options), folder_(std::move(folder)) {}

  Result run(Fields request, Runner& runner) final;
  std::string prepare(Runner& runner) final { return fmt::format(R"({{"context": {}}})", chat(runner).context()); }
  Blueprint blueprint() final { return graph(decoder_options()).blueprint; }
  std::unique_ptr<Workload> workload(Workload::Purpose purpose) final;
  // `data` is a text file, with a sample on each line.
  Samples samples(const std::filesystem::path& data, const Reporter& reporter) final;

  // The one that goes with the runner. The first call loads it, and reports its warnings.
  Chat& chat(Runner& runner);
  // As the user chose them.
  [[nodiscard]] DecoderOptions decoder_options() const;
  virtual DecoderGraph graph(const DecoderOptions& options) = 0;
  [[nodiscard]] virtual Sizes sizes() const = 0;
  virtual std::unique_ptr<TokenSource> load(Runner& runner) {
    return std::make_unique<TokenStream>(graph(decoder_options()), runner);
  }

 private:
  std::filesystem::path folder_;
};

namespace chat {

extern const Task kTask;
inline constexpr auto kPrompt =
    Option::text("prompt", "Answer this. Only the command may lack it, and read stdin").in(Option::Use::request);

// A request with its settings and any system message.
ChatRequest request_of(const Options& request);
// Adds what the user says, or makes that the raw prompt if the request asks for one.
void add_turn(ChatRequest& chat, const Options& request, const std::string& text);
// From the fields of a whole request, and to those of its result.
ChatRequest request_of(Fields request);
Result result_of(const Reply& reply);
OptionTable workload_options();

}  // namespace chat
}  // namespace tachy
