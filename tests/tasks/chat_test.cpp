// The templates here are our own. test_templates.py checks the published ones against transformers.
#include "tasks/chat/chat.h"

#include <map>
#include <nlohmann/json.hpp>
#include <set>

#include "io/file.h"
#include "io/tokenizers/tokenizer.h"
#include "support/files.h"
#include "tasks/chat/generation.h"
#include "tasks/chat/json.h"

namespace tachy {
namespace {

using nlohmann::ordered_json;
using test::FailsWith;
using testing::ElementsAre;
using testing::FieldsAre;
using testing::HasSubstr;
using testing::IsEmpty;
using Tokens = std::vector<int32_t>;
using enum Reply::End;

std::filesystem::path fixture(const std::string& name) { return test::repository() / "tests/fixtures/chat" / name; }

std::string fixture_text(const std::string& name) { return std::string(io::map_file(fixture(name)).bytes()); }

struct Script {
  Tokens reply;
  int64_t context = 10'000;
  Tokens prompt;
  Sampling sampling;
  size_t given = 0;
};

class ScriptedSource : public TokenSource {
 public:
  explicit ScriptedSource(Script& script) : script_(script) {}

  [[nodiscard]] int64_t context() const override { return script_.context; }
  std::optional<Start> start(std::span<const int32_t> prompt, const Sampling& sampling,
                             const std::function<bool()>& is_wanted) override {
    script_.prompt.assign(prompt.begin(), prompt.end());
    script_.sampling = sampling;
    script_.given = 0;
    return is_wanted() ? std::optional(Start{.token = next(), .reused = 3}) : std::nullopt;
  }
  int32_t next() override { return script_.reply.at(script_.given++); }
  // Only tests with a real decoder steer a reply.
  [[nodiscard]] int64_t vocabulary() const override { return 0; }
  std::span<float> logits() override { throw Error("the logits were read"); }
  int32_t redraw(const Sampling& /*sampling*/) override { throw Error("a token was drawn again"); }

 private:
  Script& script_;
};

// A folder with a tiny tokenizer and a template of the family that starts `name`: gemma, qwen or llama.
class Model {
 public:
  // An empty text leaves a file out.
  explicit Model(const std::string& name, std::map<std::string, std::string> files = {})
      : family(name.substr(0, name.find_first_of("3_"))), tokenizer(fixture(family + ".json")) {
    files.emplace("chat_template.jinja", fixture_text(family + ".jinja"));
    files.emplace("tokenizer.json", fixture_text(family + ".json"));
    std::filesystem::create_directory(folder_.path() / "additional_chat_templates");
    for (const auto& [file, text] : files) {
      if (!text.empty()) folder_.write(file, text);
    }
    chat.emplace(folder_.path(), [&] { return std::make_unique<ScriptedSource>(script); });
  }

  [[nodiscard]] Tokens tokens(std::string_view text) const {
    return tokenizer.encode(text, io::Tokenizer::Specials::as_tokens);
  }

  // Also checks that the pieces are whole characters, and add up to the reply.
  Reply answer(const ChatRequest& request, const Tokens& says) {
    script.reply = says;
    std::string content;
    std::string reasoning;
    const Reply reply = chat->answer(request, [&](const ReplyPiece& piece) {
      EXPECT_TRUE(io::is_utf8(piece.content) && io::is_utf8(piece.reasoning));
      content += piece.content;
      reasoning += piece.reasoning;
      return true;
    });
    EXPECT_EQ(content, reply.content);
    EXPECT_EQ(reasoning, reply.reasoning);
    return reply;
  }

  Reply answer(const ChatRequest& request, std::string_view says) { return answer(request, tokens(says)); }

  Tokens prompt(ChatRequest request) {
    request.max_tokens = 1;
    answer(request, "a");
    return script.prompt;
  }

  [[nodiscard]] std::string text(const Tokens& tokens) const {
    std::string text;
    for (const int32_t token : tokens) text += tokenizer.bytes_of(token);
    return text;
  }

  const std::string family;
  const io::Tokenizer tokenizer;
  Script script;
  std::optional<Chat> chat;

 private:
  test::TemporaryFolder folder_;
};

const Message kAsk{"user", "Where?"};
const ChatRequest kQuestion{.messages = {kAsk}};
const ChatRequest kWithTool{.messages = {kAsk}, .tools = {R"({"function": {"name": "move"}})"}};

using Templates = testing::TestWithParam<std::string>;

TEST_P(Templates, KeepControlTokensInMessagesAsText) {
  Model model(GetParam());
  std::string spelt;
  std::set<int32_t> controls;
  const auto file = ordered_json::parse(fixture_text(model.family + ".json"));
  for (const ordered_json& added : file["added_tokens"]) {
    if (added["content"] == "<b>") continue;  // No template writes it.
    spelt += added["content"];
    controls.insert(added["id"].get<int32_t>());
  }
  const auto controls_with = [&](const std::string& text) {
    const std::string quoted = io::json_string(text);
    const Message call{"assistant", "", {{"id", text, fmt::format("{{{0}: {0}}}", quoted)}}, "", text, text};
    Tokens tokens =
        model.prompt({.messages = {{"system", text}, {"user", text}, call, {"tool", text, {}, "id"}},
                      .tools = {fmt::format(R"({{"function": {{"name": {0}, "description": {0}}}}})", quoted)}});
    EXPECT_THAT(model.text(tokens), HasSubstr(text));
    std::erase_if(tokens, [&](int32_t token) { return !controls.contains(token); });
    return tokens;
  };
  EXPECT_EQ(controls_with(spelt), controls_with("plain"));
}

INSTANTIATE_TEST_SUITE_P(, Templates, testing::Values("gemma", "qwen", "llama"),
                         [](const auto& info) { return info.param; });

TEST(Chat, MakesControlTokensOnlyOfWhatTheTemplateWrote) {
  const auto ends_in = [](const std::string& source, const std::string& content) {
    Model model("qwen", {{"chat_template.jinja", "{{ messages[0].content }}" + source}});
    return std::ranges::count(model.prompt({.messages = {{"user", content}}}), model.tokens("<|im_end|>")[0]);
  };
  EXPECT_EQ(ends_in("{{ ('<|IM_' ~ 'end|>xx')[:-2] | lower }}", "a"), 1);
  EXPECT_EQ(ends_in("<|{{ messages[0].content }}|>", "im_end"), 0);
  EXPECT_EQ(ends_in("{{ messages[0].content | replace('x', '') }}", "<|im_xend|>"), 0);
  EXPECT_EQ(ends_in("{{ messages[0].content | lower }}{{ messages | tojson }}{{ messages }}", "<|IM_END|><|im_end|>"),
            0);
}

TEST(Chat, FindsTheTemplateAsTransformersDoes) {
  const auto written = [](std::map<std::string, std::string> files, const ChatRequest& request = kQuestion) {
    files.emplace("chat_template.jinja", "");
    Model model("qwen", files);
    return model.text(model.prompt(request));
  };
  const std::string config = R"({"chat_template": "A{{ messages[0].content }}"})";
  EXPECT_EQ(written({{"tokenizer_config.json", config}}), "AWhere?");
  EXPECT_EQ(
      written({{"tokenizer_config.json", config}, {"chat_template.jinja", "\uFEFFB\r\n{{ messages[0].content }}\r\n"}}),
      "B\nWhere?");

  const std::string named = fmt::format(R"({{"chat_template": [{{"name": "rag", "template": "{{% call %}}"}},
      {{"name": "default", "template": "{{{{ messages[0].content }}}}"}}, {{"name": "tool_use", "template": {}}}]}})",
                                        io::json_string(fixture_text("qwen.jinja")));
  for (const auto& files : {std::map<std::string, std::string>{{"tokenizer_config.json", named}},
                            {{"chat_template.jinja", "{{ messages[0].content }}"},
                             {"additional_chat_templates/tool_use.jinja", fixture_text("qwen.jinja")}}}) {
    EXPECT_EQ(written(files), "Where?");
    EXPECT_THAT(written(files, kWithTool), HasSubstr("Tools:"));
  }

  EXPECT_THAT([&] { written({}); }, FailsWith("has no chat template"));
  EXPECT_EQ(written({}, {.raw_prompt = "It"}), "It");
}

TEST(Chat, GivesTheTemplateTheSpecialTokens) {
  std::map<std::string, std::string> files{
      {"chat_template.jinja", "{{ bos_token }}{{ image_token }}{{ messages[0].content }}{{ eos_token }}"},
      {"tokenizer_config.json", R"({"bos_token": null, "extra_special_tokens": {"image_token": "<think>"}})"}};
  EXPECT_THAT([&] { Model("qwen", files); }, FailsWith("the chat template uses eos_token"));
  files["special_tokens_map.json"] = R"({"eos_token": {"content": "<|im_end|>"}})";
  Model model("qwen", files);
  EXPECT_EQ(model.prompt(kQuestion), model.tokens("<think>Where?<|im_end|>"));
}

TEST(Chat, RefusesABadTemplateWhenItLoads) {
  const auto loading = [](const std::string& source) {
    return [source] { Model("qwen", {{"chat_template.jinja", source}}); };
  };
  EXPECT_THAT(loading("\n{% if false %}{{ 1 | wordwrap }}{% endif %}"),
              FailsWith("chat_template.jinja, line 2: the filter `wordwrap` is not supported"));
  EXPECT_THAT(loading("caf\xE9 {{ messages }}"), FailsWith("chat_template.jinja is not UTF-8"));
  EXPECT_THAT(loading("{% for part in messages[0].content %}{{ part.text }}{% endfor %}"),
              FailsWith("leaves the user's message out"));
}

TEST(Chat, RefusesToolsWhoseCallsItCouldNotRead) {
  for (const auto& [old, with] : {std::pair<std::string, std::string>("call.function | tojson", "call.function.name"),
                                  {"if tools", "if false"}}) {
    std::string source = fixture_text("qwen.jinja");
    Model model("qwen", {{"chat_template.jinja", source.replace(source.find(old), old.size(), with)}});
    EXPECT_EQ(model.answer(kQuestion, "<think>A</think>B<|im_end|>").content, "B");
    EXPECT_THAT([&] { model.prompt(kWithTool); }, FailsWith("leave out the tools"));
  }
  Model foreign("llama", {{"chat_template.jinja", fixture_text("qwen.jinja")}});
  EXPECT_THAT([&] { foreign.prompt(kWithTool); }, FailsWith("has no token <tool_call>"));
}

TEST(Chat, GivesARawPromptItsFirstTokenAndNothingElse) {
  Model model("gemma_large");
  EXPECT_EQ(model.prompt({.raw_prompt = " <|turn>It"}), model.tokens("<bos> <|turn>It"));
  EXPECT_EQ(model.prompt({.raw_prompt = "<bos>It"}), model.tokens("<bos>It"));
  const Tokens says = model.tokens("a<|channel>b<turn|>c");
  EXPECT_EQ(model.answer({.raw_prompt = "", .max_tokens = std::ssize(says)}, says).content, "abc");
}

TEST(Chat, StreamsWholeCharacters) {
  Model model("gemma_large");
  const Reply reply = model.answer(kQuestion, " π 機械🦀\n<bos>\n<turn|>never");
  EXPECT_THAT(reply,
              FieldsAre(" π 機械🦀\n\n", "", IsEmpty(), stop, model.script.prompt.size(), 3, model.script.given, 0));

  const Tokens crab = model.tokens("🦀");
  ASSERT_EQ(crab.size(), 4);
  const int32_t end = model.tokens("<turn|>")[0];
  const Tokens broken{crab[1], crab[0], crab[1], model.tokens("a")[0], crab[0], crab[2], crab[3], end};
  EXPECT_EQ(model.answer(kQuestion, broken).content, "\uFFFD\uFFFDa\uFFFD");  // As Python decodes them.
}

TEST(Chat, StopsAtStringsAcrossTokens) {
  Model model("qwen3");
  const auto said = [&](const std::vector<std::string>& stops, const std::string& text) {
    return model.answer({.messages = {kAsk}, .stop = stops}, text + "<|im_end|>");
  };
  EXPECT_EQ(said({"ππ機"}, "aπππ機械 and more").content, "aπ");
  EXPECT_EQ(model.script.given, model.tokens("aπππ機").size());
  EXPECT_EQ(said({"ere", "her"}, "Where").content, "W");
  EXPECT_EQ(said({"END"}, "EN, E and EN").content, "EN, E and EN");
  EXPECT_THAT(said({"x"}, "<think>x</think>yx"), FieldsAre("y", "x", IsEmpty(), stop, testing::_, 3, testing::_, 2));
}

TEST(Chat, EndsAtTheLimitOrTheContext) {
  Model model("qwen3");
  const Reply reply = model.answer({.messages = {kAsk}, .max_tokens = 2}, "123");
  EXPECT_THAT(reply, FieldsAre("12", "", IsEmpty(), length, testing::_, 3, 2, 0));
  EXPECT_EQ(model.answer({.messages = {kAsk}, .max_tokens = 2}, "1<|im_end|>").end, stop);
  model.script.context = reply.prompt_tokens + 1;
  EXPECT_THAT(model.answer(kQuestion, "123"), FieldsAre("1", "", IsEmpty(), length, testing::_, 3, 1, 0));
  model.script.context = reply.prompt_tokens;
  EXPECT_THAT([&] { model.prompt(kQuestion); },
              FailsWith(fmt::format("no room in a context of {}", reply.prompt_tokens)));
}

TEST(Chat, StopsWhenTheListenerLeaves) {
  Model model("qwen3");
  model.script.reply = model.tokens("12345");
  for (const int tokens : {0, 2}) {
    int left = tokens;
    const Reply reply = model.chat->answer(kQuestion, [&](const ReplyPiece& /*piece*/) { return left-- > 0; });
    EXPECT_EQ(reply.end, cancelled);
    EXPECT_EQ(reply.content, std::string("12", tokens));
    EXPECT_EQ(model.script.given, tokens);
  }
}

TEST(Chat, ResumesAReplyAfterAnother) {
  Model model("qwen3");
  const auto paused = model.chat->begin({.messages = {kAsk}, .stop = {"23"}});
  model.script.reply = model.tokens("12");
  EXPECT_FALSE(paused->resume([&](const ReplyPiece& /*piece*/) { return paused->usage().reply_tokens < 2; }));
  const std::string so_far = model.text(model.script.prompt) + "12";
  model.answer({.raw_prompt = "Another", .max_tokens = 1}, "a");
  model.script.reply = model.tokens("34");
  const Reply reply = paused->resume([](const ReplyPiece& /*piece*/) { return true; }).value();
  EXPECT_EQ(model.text(model.script.prompt), so_far);
  EXPECT_THAT(reply, FieldsAre("1", "", IsEmpty(), stop, model.script.prompt.size() - 2, 3, 3, 0));
}

TEST(Chat, TakesEndTokensFromTheFirstFileThatHasThem) {
  const Tokens digits = Model("qwen3").tokens("123");
  std::map<std::string, std::string> files{{"tokenizer_config.json", R"({"eos_token": {"content": "<|endoftext|>"}})"}};
  const auto said = [&] { return Model("qwen3", files).answer({.raw_prompt = "0"}, "0123<|endoftext|>").content; };
  EXPECT_EQ(said(), "0123");
  files["config.json"] = fmt::format(R"({{"text_config": {{"eos_token_id": {}}}}})", digits[2]);
  EXPECT_EQ(said(), "012");
  files["generation_config.json"] = fmt::format(R"({{"eos_token_id": [0, {}]}})", digits[1]);
  EXPECT_EQ(said(), "01");
  files["generation_config.json"] = R"({"eos_token_id": "2"})";
  EXPECT_THAT(said, FailsWith("generation_config.json: eos_token_id"));
}

TEST(Chat, SamplesAsTheModelSaysUnlessTheRequestDoes) {
  const auto sampling = [](const std::string& config, ChatRequest request) {
    Model model("qwen3", {{"generation_config.json", config}});
    request.messages = {kAsk};
    model.prompt(request);
    return model.script.sampling;
  };
  const std::string config = R"({"do_sample": true, "temperature": 0.5, "top_k": 20, "top_p": 0.75})";
  EXPECT_THAT(sampling(config, {.seed = 7}), FieldsAre(0.5, 20, 0.75, 7));
  EXPECT_THAT(sampling(config, {.temperature = 0, .top_k = 0, .top_p = 1}), FieldsAre(0, 0, 1, testing::_));
  EXPECT_NE(sampling(config, {}).seed, sampling(config, {}).seed);
  EXPECT_EQ(sampling("{}", {}).temperature, 0);
  EXPECT_EQ(sampling("{}", {.top_p = 0.5}).temperature, 1);
  EXPECT_THAT([&] { sampling(R"({"top_p": 95})", {}); }, FailsWith("generation_config.json: top_p is 95"));
}

TEST(Chat, SplitsReasoningFromContent) {
  const auto parts = [](const Reply& reply) { return reply.reasoning + "|" + reply.content; };
  EXPECT_EQ(parts(Model("qwen3").answer(kQuestion, "<think>\nA\n\nB\n</think>\n\nC\n<|im_end|>")), "A\n\nB|C\n");
  Model always("qwen", {{"chat_template.jinja", "{{ messages[0].content }}<|im_end|><think>\n"}});
  EXPECT_EQ(parts(always.answer(kQuestion, "A\n</think>\n\nC<|im_end|>")), "A|C");
  Model gemma("gemma_large");
  EXPECT_EQ(parts(gemma.answer(kQuestion, "<|channel>thought\nA\n<channel|>C<turn|>")), "A|C");
  EXPECT_EQ(parts(gemma.answer(kQuestion, "<|channel>though<turn|>")), "though|");
  const ChatRequest after_result{
      .messages = {kAsk, {"assistant", "", {{"id", "move", "{}"}}}, {"tool", "ok", {}, "id"}}, .thinking = true};
  EXPECT_EQ(parts(gemma.answer(after_result, "A<channel|>C<turn|>")), "A|C");
}

auto IsCall(const std::string& name, const std::string& arguments) {
  return FieldsAre(testing::StartsWith("call_"), name, arguments);
}

TEST(Chat, ReadsEachFamilysToolCalls) {
  const std::string arguments = R"({"to":["a\"{,:\n",{"x y":-1.5}],"fast":true,"é":null})";
  const Reply gemma = Model("gemma_large")
                          .answer(kWithTool,
                                  "Wait.<|tool_call>call:move{to:[<|\"|>a\"{,:\n<|\"|>,{x y:-1.5}], <|\"|>fast<|\"|>: "
                                  "true,é:null}<tool_call|>"
                                  "<|tool_call>call:look{}<tool_call|><|tool_response>");
  const Reply qwen = Model("qwen3").answer(
      kWithTool, "Wait.\n\n<tool_call>\n{\"name\": \"move\", \"arguments\": " + arguments +
                     "}\n</tool_call>\n"
                     "<tool_call>\n{\"name\": \"look\", \"arguments\": {}}\n</tool_call><|im_end|>");
  for (const Reply& reply : {gemma, qwen}) {
    EXPECT_EQ(reply.content, "Wait.");
    ASSERT_THAT(reply.tool_calls, ElementsAre(IsCall("move", arguments), IsCall("look", "{}")));
    EXPECT_NE(reply.tool_calls[0].id, reply.tool_calls[1].id);
    EXPECT_EQ(reply.end, tool_calls);
  }
  const Reply llama =
      Model("llama3_1")
          .answer(kWithTool, R"(<|python_tag|>{"name": "move", "parameters": )" + arguments + "}<|eom_id|>");
  EXPECT_EQ(llama.content, "");
  EXPECT_THAT(llama.tool_calls, ElementsAre(IsCall("move", arguments)));

  const ordered_json request{{"messages", ordered_json::array({ordered_json::parse(reply_json(qwen))["message"]})}};
  EXPECT_THAT(read_chat_request(io::Json::parse(request.dump(), "")).messages[0].tool_calls,
              ElementsAre(IsCall("move", arguments), IsCall("look", "{}")));
}

// The arguments are those of transformers' `parse_response`.
TEST(Chat, ReadsGemmasCallsWithEitherKindOfQuotes) {
  Model model("gemma");
  for (const auto& [written, arguments] : std::map<std::string, std::string>{
           {R"({slots:["noon"]})", R"({"slots":["noon"]})"},
           {R"({slots:["2026-03-04T09:30:00"]})", R"({"slots":["2026-03-04T09:30:00"]})"},
           {R"({slots:["http://example.org:8080/a"]})", R"({"slots":["http://example.org:8080/a"]})"},
           {R"({note:"bolts, size: M4",limit:3})", R"({"note":"bolts, size: M4","limit":3})"},
           {R"({ "a:b" : "\"{c:1}\\", d: <|"|>"e:\n<|"|> })", R"({"a:b":"\"{c:1}\\","d":"\"e:\\n"})"},
           {"{a:1,b:2,a:3}", R"({"a":3,"b":2})"}}) {
    EXPECT_THAT(model.answer(kWithTool, "<|tool_call>call:book" + written + "<tool_call|><|tool_response>").tool_calls,
                ElementsAre(IsCall("book", arguments)));
  }
}

TEST(Chat, GivesAMalformedCallAsContent) {
  const auto expect_content = [](const std::string& variant, const std::string& end,
                                 const std::vector<std::string>& texts) {
    Model model(variant);
    for (const std::string& text : texts) {
      EXPECT_THAT(model.answer(kWithTool, text + end),
                  FieldsAre(text, "", IsEmpty(), stop, testing::_, 3, testing::_, 0));
    }
  };
  expect_content("gemma_large", "<turn|>",
                 {"<|tool_call>", "<|tool_call>call:{}<tool_call|>", "<|tool_call>call:f{a:b}<tool_call|>",
                  "<|tool_call>call:f{a:<|\"|>b}<tool_call|>", "<|tool_call>call:f{a:\"b}<tool_call|>",
                  "<|tool_call>call:f{a:" + std::string(5000, '[')});
  expect_content(
      "qwen3", "<|im_end|>",
      {"So\n<tool_call>\n{\"name\": \"f\"\n</tool_call>\n", "<tool_call>[]</tool_call>", "</tool_call>",
       R"(<tool_call>{"name": 1, "arguments": {}}</tool_call>)", R"(<tool_call>{"name": "f", "arguments": 1})"});
  expect_content("llama3_1", "<|eot_id|>", {R"({"answer": 42})", R"(So {"name": "f", "parameters": {}})"});

  const std::string unasked = R"(<tool_call>{"name": "f", "arguments": {}}</tool_call>)";
  EXPECT_EQ(Model("qwen3").answer(kQuestion, unasked + "<|im_end|>").content, unasked);
}

TEST(Chat, RefusesABadRequestBeforeItStarts) {
  const auto refuses = [](const std::string& variant, const ChatRequest& request, const std::string& words) {
    Model model(variant);
    EXPECT_THAT([&] { model.answer(request, "a"); }, FailsWith(words));
    EXPECT_THAT(model.script.prompt, IsEmpty());
  };
  refuses("qwen3", {}, "there are no messages");
  refuses("qwen3", {.raw_prompt = ""}, "the prompt is empty");
  refuses("qwen3", {.messages = {kAsk}, .raw_prompt = "It"}, "takes no messages");
  refuses("qwen3", {.messages = {kAsk, {"robot", ""}}}, "messages[1] has the role 'robot'");
  refuses("qwen3", {.messages = {{"user", "caf\xE9"}}}, "messages[0] is not UTF-8");
  refuses("qwen3", {.messages = {{"user", "", {{"id", "f", "{}"}}}}}, "only an assistant's");
  refuses("qwen3", {.messages = {{"assistant", "", {{"id", "f", "[]"}}}}}, "arguments of 'f'");
  refuses("qwen3", {.messages = {kAsk}, .tools = {"{}"}}, "tools[0]: function is missing");
  refuses("qwen3", {.messages = {kAsk}, .max_tokens = 0}, "max_tokens is 0");
  refuses("qwen3", {.messages = {kAsk}, .stop = {""}}, "a stop string is empty");
  refuses("gemma_large", {.messages = {kAsk, {"tool", "ok"}}}, "must follow the assistant's");
  refuses("llama", {.messages = {{"assistant", "", {{"1", "f", "{}"}, {"2", "f", "{}"}}}}},
          "line 7: the template refuses this request: One call at a time");
}

}  // namespace
}  // namespace tachy
