// Embeds image files through the interface that every family has. Usage: embed_cpp MODEL IMAGE...
#include <cstdio>
#include <fstream>
#include <sstream>
#include <tachy/tachy.hpp>

int main(int argc, char** argv) {
  try {
    if (argc < 3) throw tachy::Error("usage: embed_cpp MODEL IMAGE...");
    const tachy::Model model(argv[1]);

    tachy::Request request;
    for (int i = 2; i < argc; ++i) {
      std::ostringstream contents;
      contents << std::ifstream(argv[i], std::ios::binary).rdbuf();
      if (!contents) throw tachy::Error(std::string("cannot read ") + argv[i]);
      request.add(tachy::Request().set("image", contents.str()));
    }

    const tachy::Array embeddings = model.run(request).at("embeddings");  // [images, width]
    const size_t width = embeddings.shape[1];
    for (size_t i = 0; i < embeddings.values.size(); ++i) {
      std::printf("%.9g%c", embeddings.values[i], (i + 1) % width == 0 ? '\n' : ' ');
    }
    return 0;
  } catch (const tachy::Error& error) {
    std::fprintf(stderr, "%s\n", error.what());
    return 1;
  }
}
