// Prints what tachy::Model gives for text, an image and a number. Usage: any_model LANGUAGE_MODEL IMAGE_MODEL
// VIDEO_MODEL
#include <iostream>
#include <numeric>
#include <tachy/tachy.hpp>

int main(int argc, char** argv) try {
  if (argc != 4) throw tachy::Error("expected three models");
  tachy::Request question;
  question.set("prompt", "Hello").set("prompt", "Where is the block?").set("max_tokens", 12).set("greedy", true);
  const tachy::Model chat(argv[1], {"device=cpu"});
  std::cout << chat.description() << '\n' << chat.run(question).at("content").text << '\n';

  const tachy::Model painter(argv[2], {"device=cpu", "size=32x16"});
  const tachy::Array image = painter.run(tachy::Request().set("prompt", "A fox").set("steps", 1)).at("image");
  std::cout << image.shape.at(1) << ' ' << std::accumulate(image.bytes.begin(), image.bytes.end(), 0) << '\n';

  const std::vector<uint8_t> frames(5 * 16 * 16 * 3);
  const tachy::Model video(argv[3], {"device=cpu", "chunk=4", "resolution=256", "compute_steps=1", "fps=12.3"});
  const tachy::Results results = video.run(tachy::Request().view("video", frames.data(), {5, 16, 16, 3}));
  std::cout << results.at("fps").number << ' ' << results.at("actions").values.size() << '\n';
  std::cout << results.warnings.back() << '\n';
  return 0;
} catch (const tachy::Error& error) {
  std::cerr << error.what() << '\n';
  return 1;
}
