#include <fmt/format.h>

#include <algorithm>
#include <cmath>

#include "core/error.h"
#include "io/tokenizers/tokenizer.h"
#include "io/tokenizers/tokenizer_config.h"
#include "models/smolvla/folder.h"

namespace tachy::smolvla {
namespace {

constexpr auto kVision = "vlm_with_expert.vlm.model.vision_model.";
constexpr auto kConnector = "vlm_with_expert.vlm.model.connector.modality_projection.proj.weight";
constexpr auto kLanguageLayers = "vlm_with_expert.vlm.model.text_model.layers.";
constexpr auto kExpertLayers = "vlm_with_expert.lm_expert.layers.";
constexpr auto kTokenTable = "vlm_with_expert.vlm.model.text_model.embed_tokens.weight";
constexpr auto kLanguageNorm = "vlm_with_expert.vlm.model.text_model.norm.weight";
constexpr auto kLanguageHead = "vlm_with_expert.vlm.lm_head.weight";

Stack measure(const Checkpoint& weights, const std::string& layers, const std::string& first_mlp_matrix) {
  const Shape& mlp = weights.matrix_shape(fmt::format("{}0.{}", layers, first_mlp_matrix));
  Stack stack{.width = mlp[1], .hidden = mlp[0]};
  while (weights.tensors().contains(fmt::format("{}{}.{}", layers, stack.depth, first_mlp_matrix))) ++stack.depth;
  return stack;
}

int64_t side_of_square(int64_t area) { return std::max<int64_t>(std::lround(std::sqrt(area)), 1); }

int64_t count_heads(const Checkpoint& weights, const std::string& matrix, int64_t head_dim) {
  const int64_t rows = weights.matrix_shape(matrix)[0];
  if (rows % head_dim == 0) return rows / head_dim;
  throw Error(
      "{}: tensor {} has {} rows; expected heads of {}. If the backbone has others, set vlm_model_name in config.json "
      "to a folder that has its config.json",
      weights.origin(), matrix, rows, head_dim);
}

void measure_vision(const Checkpoint& weights, Saved& saved) {
  const std::string root = kVision;
  nn::SiglipConfig& vision = saved.config.vision;
  const Stack stack = measure(weights, root + "encoder.layers.", "mlp.fc1.weight");
  std::tie(vision.width, vision.hidden, vision.depth) = std::tie(stack.width, stack.hidden, stack.depth);
  const int64_t head_dim = vision.width == 1152 ? 72 : 64;  // The first is SmolVLM2-2.2B's.
  vision.heads = saved.vision_heads > 0
                     ? saved.vision_heads
                     : count_heads(weights, root + "encoder.layers.0.self_attn.q_proj.weight", head_dim);
  const Shape& filters = weights.tensor(root + "embeddings.patch_embedding.weight").shape;
  vision.patch = side_of_square(element_count(filters) / vision.width / 3);
  vision.table_side = side_of_square(weights.matrix_shape(root + "embeddings.position_embedding.weight")[0]);
  saved.config.shuffle = side_of_square(weights.matrix_shape(kConnector)[1] / vision.width);

  const int64_t size = saved.spec.settings.image_size;
  if (size < vision.patch || size / vision.patch % saved.config.shuffle != 0) {
    throw Error(
        "resize_imgs_with_padding in config.json is [{0}, {0}]; expected a multiple of {1}, the side of a token", size,
        vision.patch * saved.config.shuffle);
  }
}

void measure_decoders(const Checkpoint& weights, Saved& saved) {
  Config& c = saved.config;
  c.vocabulary = weights.matrix_shape(kTokenTable)[0];
  c.language = measure(weights, kLanguageLayers, "mlp.up_proj.weight");
  c.expert = measure(weights, kExpertLayers, "mlp.up_proj.weight");
  c.heads = count_heads(weights, std::string(kLanguageLayers) + "0.self_attn.q_proj.weight", c.head_dim);
  c.kv_heads = count_heads(weights, std::string(kLanguageLayers) + "0.self_attn.k_proj.weight", c.head_dim);
  if (saved.most_language_layers > 0) c.language.depth = std::min(c.language.depth, saved.most_language_layers);
  c.expert.depth = saved.expert_layers > 0 ? saved.expert_layers : c.language.depth;
  if (c.language.depth % c.expert.depth != 0) {
    throw Error("num_expert_layers in config.json is {}; expected a divisor of the language model's {} layers",
                c.expert.depth, c.language.depth);
  }
}

void find_marks(const std::filesystem::path& file, int64_t vocabulary, ImageMarks& marks) {
  const io::Tokenizer tokenizer(file);
  auto names = io::named_special_tokens(file.parent_path(), io::read_tokenizer_config(file.parent_path()));
  const auto find = [&](const std::string& role, const std::string& usual) {
    const std::string text = names[role].value_or(usual);
    const std::optional<int32_t> token = tokenizer.added_token(text);
    if (token && *token < vocabulary) return *token;
    throw Error("{} has no token {:.100} within the model's vocabulary, and add_image_special_tokens needs it",
                file.string(), text);
  };
  marks.fake = find("fake_image_token", "<fake_token_around_image>");
  marks.global = find("global_image_token", "<global-img>");
}

}  // namespace

std::unique_ptr<Checkpoint> read_checkpoint(Saved& saved) {
  const auto without_root = [](const std::string& name) { return name.starts_with("model.") ? name.substr(6) : name; };
  const Checkpoint::Ties ties{{kTokenTable, kLanguageHead}};
  auto weights = std::make_unique<Checkpoint>(saved.spec.weights, io::OtherTypes::refuse, without_root, ties);
  // These only predict text.
  weights->drop([](const std::string& name) { return name == kLanguageNorm || name == kLanguageHead; });
  if (!saved.backbone.empty()) weights->extras.subfolders.push_back(saved.backbone);
  PolicySettings settings = saved.spec.settings;
  weights->settings = fmt::format("{} {} {}\n", settings.image_size, settings.chunk, settings.steps);

  Config& c = saved.config;
  measure_vision(*weights, saved);
  measure_decoders(*weights, saved);
  if (c.marks) find_marks(saved.spec.tokenizer, c.vocabulary, *c.marks);
  settings.steps = 1;
  weights->check_against([&](Graph& graph) { add_act(graph, "act", *weights, c, settings, {.pixel_bytes = 3}); });
  return weights;
}

}  // namespace tachy::smolvla
