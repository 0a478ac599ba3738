// Real-ESRGAN and its relatives as upscalers.
#include <algorithm>
#include "io/hub.h"
#include "models/esrgan/esrgan.h"
#include "tasks/vision/upscaler.h"

namespace tachy::esrgan {
namespace {

bool recognises(const std::filesystem::path& path) {
  const std::filesystem::path file = is_directory(path) ? io::find_weights(path) : path;
  const auto is_dense = [](const std::string& name) {
    return name.find(".rdb1.conv") != std::string::npos || name.find(".RDB1.conv") != std::string::npos;
  };
  return (file == path || exists(file)) && std::ranges::any_of(io::read_tensor_names(file), is_dense);
}

std::unique_ptr<Model> open_upscaler(const Source& source, const Options& options) {
  Config c;
  std::shared_ptr<nn::WeightSource> weights = std::make_shared<nn::RandomWeights>(1);
  if (!source.is_preset()) {
    const auto checkpoint = std::make_shared<Checkpoint>(io::require_weights(source.path), io::OtherTypes::convert);
    const std::optional<Config> found = find_config(*checkpoint);
    if (!found)
      throw Error("{} holds no RRDBNet; expected a whole one. Save or download it again", checkpoint->origin());
    c = *found;
    checkpoint->check_against(
        [&](Graph& graph) { upscale(graph.input("image", DType::f32, {8, 8, 3}), *checkpoint, c); });
    weights = checkpoint;
  }
  const auto forward = [c](Value image, nn::WeightSource& from) { return upscale(image, from, c); };
  const std::string description = fmt::format("RRDBNet, {} blocks, {} wide", c.depth, c.width);
  return make_upscaler({forward, c.scale(), c.unshuffle > 1, description, weights}, options);
}

}  // namespace

extern const Family kFamily{
    "Real-ESRGAN, BSRGAN and ESRGAN", upscaling::kTask, recognises, open_upscaler, {"real-esrgan"}};

}  // namespace tachy::esrgan
