// Applies a folder's chat template for test_templates.py. It is built with the tests, and not installed.
//
// Each line of stdin is {"folder": ..., "requests": [...]}. For each, it prints a list with every request's text and
// tokens, or its error.
#include <iostream>
#include <nlohmann/json.hpp>

#include "tasks/chat/formats/template.h"
#include "tasks/chat/json.h"

namespace tachy {
namespace {

nlohmann::json answer(const io::Json& order) {
  const std::filesystem::path folder = order["folder"].string();
  const ChatTemplate chat(folder);
  const io::Tokenizer tokenizer(folder / "tokenizer.json", chat.controls());
  nlohmann::json answers;
  for (const io::Json& request : order["requests"].items()) {
    try {
      const ChatPrompt prompt = chat.write(read_chat_request(request), tokenizer);
      answers.push_back({{"text", io::joined(prompt.passages)},
                         {"tokens", tokenizer.encode(prompt.passages)},
                         {"opens_thought", prompt.opens_thought}});
    } catch (const Error& error) {
      answers.push_back({{"error", error.what()}});
    }
  }
  return answers;
}

}  // namespace
}  // namespace tachy

int main() try {
  for (std::string line; std::getline(std::cin, line);) {
    std::cout << tachy::answer(tachy::io::Json::parse(line, "stdin")) << '\n';
  }
} catch (const std::exception& error) {
  std::cerr << error.what() << '\n';
  return 1;
}
