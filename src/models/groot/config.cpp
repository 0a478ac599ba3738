// The model's sizes, and how its images are made.
#include <fmt/format.h>

#include <algorithm>

#include "engine/model.h"
#include "engine/qwen3_vl_files.h"
#include "engine/settings.h"
#include "io/hub.h"
#include "models/groot/folder.h"
#include "tasks/policy/formats/robot_settings.h"
#include "tasks/policy/processing/policy_tokenizer.h"

namespace tachy::groot {
namespace {

namespace fs = std::filesystem;
using io::Json;

constexpr auto kModel = "GR00T N1.7";
constexpr int64_t kMaxDepth = 256;
constexpr int64_t kMaxHeads = 256;
constexpr int64_t kMaxEdge = 1024;

bool has_key(const Json& object, const std::string& key) {
  return std::ranges::any_of(object.members(), [&](const auto& member) { return member.first == key; });
}

bool is_published(const std::string& backbone) { return backbone.substr(0, backbone.find('@')) == kPublishedBackbone; }

// Nothing for the published backbone, if it is not on this machine: its settings are the defaults here.
std::optional<fs::path> find_backbone(const Json& settings, const fs::path& folder, Saved& saved) {
  const std::string name = settings.find("model_name") ? settings["model_name"].string() : kPublishedBackbone;
  std::optional<fs::path> found = find_named(folder, name);
  if (found) saved.consulted.push_back(*found);
  if (found || is_published(name)) return found;
  throw settings["model_name"].unexpected(
      fmt::format("\"{}\", or a folder or a downloaded model with the backbone's config.json", kPublishedBackbone));
}

Stack read_blocks(const Json& settings) {
  require(settings, kModel, {{"activation_fn", R"("gelu-approximate")"}, {"attention_bias", "true"}});
  if (settings.find("positional_embeddings") || !has_key(settings, "positional_embeddings")) {
    throw settings.unexpected("positional_embeddings to be null");
  }
  return {size_or(settings, "num_layers", 12, kMaxDepth), size_or(settings, "num_attention_heads", 8, kMaxHeads),
          size_or(settings, "attention_head_dim", 64, 256)};
}

std::array<int64_t, 2> read_pair(const Json& pair) {
  if (pair.items().size() != 2) throw pair.unexpected("a height and a width");
  return {pair.items()[0].integer(1, kMaxEdge), pair.items()[1].integer(1, kMaxEdge)};
}

}  // namespace

void refuse_version(const fs::path& folder, std::string_view version) {
  throw Error("{} is a GR00T {}, whose Eagle backbone is not supported; expected N1.7. Fine-tune nvidia/GR00T-N1.7-3B",
              folder.string(), version);
}

void require_version(const fs::path& folder) {
  const std::string type = model_type(folder);
  if (type == "gr00t_n1") refuse_version(folder, "N1");
  if (type == "gr00t_n1_5") refuse_version(folder, "N1.5");
  if (type == "Gr00tN1d6") refuse_version(folder, "N1.6");
  require(Json::read(folder / "config.json"), kModel, {{"model_type", R"("Gr00tN1d7")", false}});
}

std::optional<fs::path> find_named(const fs::path& folder, const std::string& name) {
  std::error_code unreadable;
  return fs::is_directory(folder / name, unreadable) ? folder / name : io::find_model(name);
}

void read_model(const Json& config, const fs::path& folder, Saved& saved) {
  require(config, kModel, {{"state_history_length", "1"}, {"backbone_model_type", R"("qwen")"}});
  Config& c = saved.config;
  const auto backbone = find_backbone(config, folder, saved);
  if (backbone && config.find("model_name") && !is_published(config["model_name"].string())) {
    c.backbone = read_qwen3_vl_config(Json::read(*backbone / "config.json"));
  } else {
    c.backbone.text.depth = 28;
  }
  c.backbone.text.depth = std::min(c.backbone.text.depth, size_or(config, "select_layer", 16));

  c.norms_features = flag_or(config, "use_vlln", true);
  if (has_key(config, "vl_self_attention_cfg")) {
    const auto mixer = config.find("vl_self_attention_cfg");
    c.mixer = mixer && mixer->find_set("num_layers") ? read_blocks(*mixer) : Stack{};
  }
  if (const auto dit = config.find("diffusion_model_cfg")) {
    require(*dit, kModel,
            {{"norm_type", R"("ada_norm")"},
             {"norm_elementwise_affine", "false"},
             {"interleave_self_attention", "true", false}});
    if (number_or(*dit, "norm_eps", 1e-5F) != 1e-5F) throw(*dit)["norm_eps"].unexpected("1e-5");
    c.dit = read_blocks(*dit);
  }
  c.text_period =
      flag_or(config, "use_alternate_vl_dit", true) ? size_or(config, "attend_text_every_n_blocks", 2, kMaxDepth) : 0;
  c.hidden = size_or(config, "hidden_size", c.hidden);
  c.positions = flag_or(config, "add_pos_embed", true) ? size_or(config, "max_seq_len", c.positions) : 0;
  c.timesteps = size_or(config, "num_timestep_buckets", c.timesteps, 1 << 24);
  if (const auto rate = config.find("rtc_ramp_rate")) saved.ramp_rate = static_cast<float>(rate->number(1e-3, 1e3));

  PolicySettings& settings = saved.spec.settings;
  settings.noise_rows = settings.chunk = size_or(config, "action_horizon", c.horizon, kMaxChunk);
  settings.state_width = size_or(config, "max_state_dim", c.state_width, kMaxWidth);
  settings.action_width = size_or(config, "max_action_dim", c.action_width, kMaxWidth);
  settings.steps = size_or(config, "num_inference_timesteps", c.steps, kMaxSteps);
}

void read_framing(const Json& settings, const fs::path& folder, Saved& saved) {
  Framing& framing = saved.config.framing;
  framing.letterbox = flag_or(settings, "letter_box_transform", false);
  framing.by_area = flag_or(settings, "use_albumentations", false);
  // NVIDIA's trainer leaves both sizes out if it has these two.
  if (!framing.by_area || !settings.find("shortest_image_edge") || !settings.find("crop_fraction")) {
    const auto [height, width] = read_pair(settings["image_target_size"]);
    const auto kept = settings.find("image_crop_size");
    framing.height = framing.edge = height;
    framing.width = width;
    framing.crop = kept ? static_cast<double>(read_pair(*kept)[0]) / static_cast<double>(height) : 1;
  }
  framing.edge = size_or(settings, "shortest_image_edge", framing.edge, kMaxEdge);
  if (const auto fraction = settings.find("crop_fraction")) framing.crop = fraction->number();
  if (framing.crop <= 0 || framing.crop > 1) framing.crop = 1;

  PolicySpec& spec = saved.spec;
  const auto backbone = find_backbone(settings, folder, saved);
  if (settings.find("model_name")) spec.tokenizer_name = settings["model_name"].string();
  spec.tokenizer = folder / "tokenizer.json";
  if (!backbone) return;
  if (!exists(spec.tokenizer) && *backbone == folder / spec.tokenizer_name)
    spec.tokenizer = *backbone / "tokenizer.json";
  if (exists(*backbone / "preprocessor_config.json") || !is_published(spec.tokenizer_name)) {
    framing.processor = read_qwen3_vl_processor(*backbone, saved.config.backbone.patch);
  }
}

}  // namespace tachy::groot
