// The settings in the folders of language, image, video and vision models and of two policies, and chat templates.
#include "fuzz/fuzz.h"
#include "models/cosmos3/config.h"
#include "models/decoder/config.h"
#include "models/dinov2/dinov2.h"
#include "models/dinov3/dinov3.h"
#include "models/flux/config.h"
#include "models/groot/folder.h"
#include "models/music3/config.h"
#include "models/pi0_fast/folder.h"
#include "models/sam3/config.h"
#include "tasks/chat/formats/template.h"
#include "tasks/chat/generation_config.h"
#include "tasks/vision/image_processor.h"

void tachy::fuzz::read(std::string_view input) {
  static const std::filesystem::path root = workspace() / "models";
  static const io::Tokenizer tokenizer(root / "decoder/llama/tokenizer.json");
  static Replacer files(root);
  if (input.empty()) return;
  const std::filesystem::path file = files.replace(input).lexically_relative(root);  // FAMILY/MODEL/...
  const std::filesystem::path& family = *file.begin();
  const std::filesystem::path folder = root / family / *std::next(file.begin());
  const auto json = [&](const char* name) { return io::Json::read(folder / name); };

  if (family == "flux") {
    flux::read_config(folder);
  } else if (family == "sam3") {
    sam3::read_config(folder);
  } else if (family == "music3") {
    music3::read_config(folder);
  } else if (family == "cosmos3") {
    cosmos3::read_config(folder);
  } else if (family == "groot") {
    const groot::Saved saved =
        folder.filename() == "droid" ? groot::read_nvidia_folder(folder, "droid") : groot::read_lerobot_folder(folder);
    const std::vector<float> ones(saved.scaling.state.size() + saved.scaling.action.front().size(), 1);
    std::ignore = saved.scaling.to_robot(ones, std::ssize(ones), ones);
  } else if (family == "pi0_fast") {
    const pi0_fast::Saved saved = pi0_fast::read_lerobot_folder(folder, std::nullopt);
    const pi0_fast::ReplyFormat format(saved.reply, PolicyTokenizer(saved.spec.tokenizer));
    std::vector<int32_t> reply;
    for (const char byte : input.substr(0, 16)) reply.push_back(800 + static_cast<uint8_t>(byte));
    std::ignore = format.actions(reply, saved.spec);
  } else if (family == "decoder") {
    decoder::read_config(json("config.json"));
    read_generation_config(folder, tokenizer);
    const ChatRequest request{.messages = {{.role = "user", .content = "Go"}}};
    std::ignore = ChatTemplate(folder).write(request, tokenizer);
  } else if (file.filename() == "preprocessor_config.json") {
    const ImageProcessor processor(json("preprocessor_config.json"), {}, {});
  } else if (family == "dinov2") {
    dinov2::read_config(json("config.json"));
  } else {
    dinov3::read_config(json("config.json"));
  }
}
