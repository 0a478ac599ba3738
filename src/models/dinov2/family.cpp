// DINOv2 as an image encoder.
#include "models/dinov2/dinov2.h"
#include "tasks/vision/embedder.h"

namespace tachy::dinov2 {
namespace {

bool recognises(const std::filesystem::path& path) { return model_type(path) == "dinov2"; }

std::unique_ptr<Model> open_encoder(const Source& source, const Options& options) {
  const Config c = source.is_preset() ? Config() : read_config(io::Json::read(source.path / "config.json"));
  const ImageEncoder encoder{
      .encode = [c](Value images, nn::WeightSource& weights) { return with_class_token(tokens(images, weights, c)); },
      .patch = c.patch,
      .description = fmt::format("{} layers, {} wide, MLP {}", c.depth, c.width, c.hidden),
      .processor = {"BitImageProcessor"},
      .is_unused = [](const std::string& name) { return name == "embeddings.mask_token"; }};
  return make_embedder(encoder, source, options);
}

}  // namespace

extern const Family kFamily{"DINOv2", embedding::kTask, recognises, open_encoder, {"dinov2-small"}};

}  // namespace tachy::dinov2
