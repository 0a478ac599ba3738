// Prints what tachy::Model gives for text, an image and a number, and tachy::Policy for a batch.
// Usage: any_model LANGUAGE_MODEL IMAGE_MODEL VIDEO_MODEL POLICY
#include <iostream>
#include <numeric>
#include <tachy/tachy.hpp>

int main(int argc, char** argv) try {
  if (argc != 5) throw tachy::Error("expected four models");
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

  std::vector<tachy::Request> batch(2);
  for (size_t row = 0; row < batch.size(); ++row) {
    for (const char* camera : {"base_0_rgb", "left_wrist_0_rgb", "right_wrist_0_rgb"}) {
      batch[row].view(camera, frames.data(), {16, 16, 3});
    }
    batch[row].set("state", std::vector<float>(8)).set("prompt", "go").set("seed", row);
  }
  for (const tachy::Actions& actions : tachy::Policy(argv[4], {"device=cpu", "max_batch=2"}).act_batch(batch)) {
    std::cout << actions.row(actions.steps - 1)[0] << ' ';
  }
  return 0;
} catch (const tachy::Error& error) {
  std::cerr << error.what() << '\n';
  return 1;
}
