// Draws a picture, and writes it to standard output as a PPM file.
// Usage: draw_cpp MODEL PROMPT WIDTH HEIGHT [OPTION=VALUE...]
#include <cstdio>
#include <tachy/tachy.hpp>

int main(int argc, char** argv) {
  if (argc < 5) {
    std::fputs("usage: draw_cpp MODEL PROMPT WIDTH HEIGHT [OPTION=VALUE...] > picture.ppm\n", stderr);
    return 2;
  }
  try {
    const tachy::Painter painter(argv[1], std::vector<std::string>(argv + 5, argv + argc));
    tachy::Request request;
    request.set("prompt", argv[2]).set("width", std::stoi(argv[3])).set("height", std::stoi(argv[4]));
    const tachy::Picture picture = painter.draw(request);
    std::printf("P6\n%zu %zu\n255\n", picture.width, picture.height);
    std::fwrite(picture.rgb.data(), 1, picture.rgb.size(), stdout);
  } catch (const std::exception& error) {
    std::fprintf(stderr, "error: %s\n", error.what());
    return 1;
  }
}
