// BiRefNet as a matting model.
#include <algorithm>

#include "models/birefnet/folder.h"

namespace tachy::birefnet {
namespace {

bool recognises(const std::filesystem::path& path) {
  const std::filesystem::path file = is_directory(path) ? io::find_weights(path) : path;
  const auto is_its = [](const std::string& name) { return name.find("decoder.decoder_block4.") != std::string::npos; };
  return (file == path || exists(file)) && std::ranges::any_of(io::read_tensor_names(file), is_its);
}

matting::Network network(const Config& c, matting::Resolution resolution, std::shared_ptr<nn::WeightSource> weights) {
  const auto& [first, second, third, fourth] = c.swin.depths;
  return {[c](Value image, nn::WeightSource& from) { return alpha(image, from, c); }, std::move(resolution),
          fmt::format("Swin, {} layers, {} wide, windows of {}{}", first + second + third + fourth, c.swin.width,
                      c.swin.window, c.stacks_by_column ? "; blocks stacked as before November 2024" : ""),
          std::move(weights)};
}

std::unique_ptr<Model> open_matting(const Source& source, const Options& options) {
  const std::optional<matting::Resolution> given = matting::given_resolution(options);
  if (source.is_preset()) {
    const matting::Resolution size = given.value_or(matting::Resolution{1024, 1024, "as BiRefNet was trained"});
    // Vectors around 1 keep the batch norms' variances positive.
    return matting::make_model(network({}, size, std::make_shared<nn::RandomWeights>(1, 1)), options);
  }
  const Folder folder = read_folder(source.path, given);
  return matting::make_model(network(folder.config, folder.resolution, folder.weights), options);
}

}  // namespace

extern const Family kFamily{"BiRefNet", matting::kTask, recognises, open_matting, {"birefnet"}};

}  // namespace tachy::birefnet
