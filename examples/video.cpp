// Prints the time and the action between each two frames of a video.
// Usage: video_cpp MODEL VIDEO [OPTION=VALUE...]
#include <cstdio>
#include <tachy/tachy.hpp>

int main(int argc, char** argv) {
  if (argc < 3) {
    std::fputs("usage: video_cpp MODEL VIDEO [OPTION=VALUE...]\n", stderr);
    return 2;
  }
  try {
    const tachy::VideoModel model(argv[1], std::vector<std::string>(argv + 3, argv + argc));
    const tachy::VideoModel::Result actions = model.infer(tachy::Request().set("video", argv[2]));
    for (size_t step = 0; step < actions.steps; ++step) {
      std::printf("%.3f", static_cast<double>(step) / actions.fps);
      for (size_t i = 0; i < actions.width; ++i) std::printf(" %.9g", actions.row(step)[i]);
      std::putchar('\n');
    }
  } catch (const tachy::Error& error) {
    std::fprintf(stderr, "error: %s\n", error.what());
    return 1;
  }
}
