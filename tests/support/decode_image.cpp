// decode_image FILE: prints the image that tachy reads as a PPM, for tests/io/test_images.py to compare with Pillow's.
#include <fmt/format.h>

#include <cstdio>
#include <exception>

#include "io/image/image.h"

int main(int argc, char** argv) try {
  if (argc != 2) return 2;
  const tachy::io::Image image = tachy::io::read_image(argv[1], tachy::io::Grey::accept);
  fmt::print("P6\n{} {}\n255\n", image.width, image.height);
  return std::fwrite(image.rgb.data(), image.rgb.size(), 1, stdout) == 1 ? 0 : 2;
} catch (const std::exception& error) {
  std::fputs(error.what(), stderr);
  return 1;
}
