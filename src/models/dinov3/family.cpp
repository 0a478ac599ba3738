// DINOv3 as an image encoder.
#include "models/dinov3/dinov3.h"
#include "tasks/vision/embedder.h"

namespace tachy::dinov3 {
namespace {

bool recognises(const std::filesystem::path& path) { return model_type(path) == "dinov3_vit"; }

std::unique_ptr<Model> open_encoder(const Source& source, const Options& options) {
  const Config c = source.is_preset() ? Config() : read_config(io::Json::read(source.path / "config.json"));
  const ImageEncoder encoder{
      .encode = [c](Value images, nn::WeightSource& weights) { return with_class_token(tokens(images, weights, c)); },
      .patch = c.patch,
      .description = fmt::format("{} layers, {} wide, MLP {}", c.depth, c.width, c.hidden),
      .processor = {"DINOv3ViTImageProcessor", io::Filter::bilinear, false},
      .is_unused = [](const std::string& name) { return name == "embeddings.mask_token"; },
      // transformers has the layers both with this prefix and without.
      .rename =
          [](const std::string& name) { return name.substr(name.starts_with("model.") ? name.find('.') + 1 : 0); }};
  return make_embedder(encoder, source, options);
}

}  // namespace

extern const Family kFamily{"DINOv3", embedding::kTask, recognises, open_encoder, {"dinov3-small"}};

}  // namespace tachy::dinov3
