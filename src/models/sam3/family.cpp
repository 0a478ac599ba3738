// SAM3 as a segmentation model. An image's features stay on the device, for any number of prompts.
#include <algorithm>

#include "engine/checkpoint.h"
#include "engine/checks.h"
#include "io/tokenizers/encoder_tokenizer.h"
#include "models/sam3/examples.h"
#include "plan/passes.h"
#include "tasks/segment/segmenter.h"

namespace tachy::sam3 {
namespace {

enum Entry : uint8_t { kImageEntry, kTextEntry, kExamplesEntry, kMasksEntry };

// The text of a prompt that has only boxes.
constexpr auto kNoText = "visual";

std::string usual_name(std::string name) {
  for (const auto& [prefix, usual] : {std::pair<std::string_view, std::string_view>{"detector_model.", ""},
                                      {"text_encoder.text_model.", "text_encoder."}}) {
    if (name.starts_with(prefix)) name.replace(0, prefix.size(), usual);
  }
  return name;
}

// The video tracker, and what the reference loads but needs for no instance mask.
bool is_unused(const std::string& name) {
  constexpr std::array kParts{"tracker_model.",
                              "tracker_neck.",
                              "vision_encoder.neck.fpn_layers.3.",
                              "text_encoder.embeddings.position_ids",
                              "text_encoder.text_projection.",
                              "mask_decoder.semantic_projection.",
                              "mask_decoder.pixel_decoder.conv_layers.2.",
                              "mask_decoder.pixel_decoder.norms.2."};
  return std::ranges::any_of(kParts, [&](const char* part) { return name.starts_with(part); });
}

Config preset_config(const Options& options) {
  Config c;
  if (const std::optional<int64_t> layers = options.integer(kLayers)) {
    c.backbone.stack.layers = c.text.layers = *layers;
    c.backbone.global_layers.insert(*layers - 1);
  }
  return c;
}

class Sam3 final : public segment::Segmenter {
 public:
  Sam3(const Source& source, const Options& options)
      : Segmenter(options), config_(source.is_preset() ? preset_config(options) : read_config(source.path)) {
    weights_ = std::make_unique<nn::RandomWeights>(1);
    if (source.is_preset()) return;
    tokenizer_ = io::EncoderTokenizer::clip(source.path);
    auto checkpoint = std::make_unique<Checkpoint>(io::find_weights(source.path), io::OtherTypes::convert, usual_name);
    checkpoint->drop(is_unused);
    checkpoint->check_against([&](Graph& graph) { write_entries(graph, *checkpoint); });
    weights_ = std::move(checkpoint);
  }

  Blueprint blueprint() override {
    Blueprint blueprint{weights_.get(), [this] {
                          Graph graph;
                          write_entries(graph, *weights_);
                          return graph;
                        }};
    // Only the image encoder has enough work to gain from eight bits.
    if (config_.width > kThinMatrix) blueprint.wide = {"detr_*", "geometry_*", "mask_*", "dot_product_*"};
    if (config_.text.width > kThinMatrix) blueprint.wide.emplace_back("text_*");
    return blueprint;
  }

  std::vector<std::string> describe(const Reporter& /*reporter*/) override {
    const Backbone& b = config_.backbone;
    return {fmt::format("images     {0}x{0}, through {1} layers, {2} wide", b.side, b.stack.layers, b.width),
            fmt::format("prompts    {} tokens, through {} layers, {} wide; up to {} boxes", config_.text.rows,
                        config_.text.layers, config_.text.width, segment::kMostExamples),
            fmt::format("masks      up to {0} for a prompt, made at {1}x{1}", config_.queries, mask_side())};
  }

 private:
  void write_entries(Graph& graph, nn::WeightSource& source) const {
    const nn::Weights w(graph, source);
    // Gives the value as later entry points see it.
    const auto keep = [&](const std::string& name, Value value, Value zero) {
      const Value state = graph.state(name, DType::f32, {1, row_count(value.shape()), value.dim(-1)});
      write(state, reshape(value, state.shape()), zero);
      return reshape(state, value.shape());
    };

    graph.begin_entry("image");
    Value zero = graph.input("zero", DType::i32, {1});
    const int64_t side = config_.backbone.side;
    Pyramid pyramid = encode_image(graph.input("pixels", DType::u8, {1, side, side, 3}), w, config_);
    for (size_t i = 0; i < pyramid.size(); ++i) pyramid.at(i) = keep(fmt::format("level {}", i), pyramid.at(i), zero);

    Value objects;
    Value pixels;
    for (const bool has_examples : {false, true}) {
      graph.begin_entry(has_examples ? "text and boxes" : "text");
      zero = graph.input("zero", DType::i32, {1});
      Tokens prompt{encode_text(graph.input("tokens", DType::i32, {1, config_.text.rows}), w, config_),
                    graph.input("token_mask", DType::f32, {config_.text.rows})};
      if (has_examples) {
        const Tokens more = encode_examples(example_inputs(graph, config_), pyramid, w, config_);
        prompt = {concat({prompt.rows, more.rows}, 1), concat({prompt.present, more.present}, 0)};
      }
      const Detections found = detect_objects(pyramid, prompt, w, config_);
      graph.output("scores", found.scores);
      graph.output("centred_boxes", found.boxes);
      objects = keep("objects", found.objects, zero);
      pixels = keep("pixels", found.pixels, zero);
    }

    graph.begin_entry("masks");
    graph.output("masks", draw_masks(gather(objects, graph.input("chosen", DType::i32, {kMasksAtOnce})), pixels));
  }

  // A preset has no tokenizer, and takes the bytes.
  [[nodiscard]] std::vector<int32_t> tokens_of(const segment::Prompt& prompt) const {
    const std::string text = prompt.text.value_or(kNoText);
    std::vector<int32_t> tokens(text.begin(), text.end());
    if (tokenizer_) {
      tokens = tokenizer_->encode(text);
      tokens.insert(tokens.begin(), tokenizer_->frame().start.value());
      tokens.push_back(tokenizer_->frame().end);
    }
    if (std::ssize(tokens) > config_.text.rows) {
      throw Error("the prompt '{:.100}' has {} tokens; expected at most {}. Name one kind of object in a few words",
                  text, tokens.size(), config_.text.rows);
    }
    check_tokens(tokens, config_.text.vocabulary);
    return tokens;
  }

  [[nodiscard]] int64_t mask_side() const override { return 4 * config_.backbone.grid(); }
  void check(const segment::Prompt& prompt) const override { std::ignore = tokens_of(prompt); }

  void encode(const io::Image& image, Runner& runner) const override {
    const int64_t side = config_.backbone.side;
    const Ports ports = runner.ports(kImageEntry);
    ports.write("zero", std::array{0});
    ports.write("pixels", io::resize_as_torchvision(config_.preprocessing.filter, image, side, side).rgb);
    runner.run(kImageEntry);
  }

  segment::Candidates detect(const segment::Prompt& prompt, Runner& runner) const override {
    const Entry entry = prompt.examples.empty() ? kTextEntry : kExamplesEntry;
    const Ports ports = runner.ports(entry);
    std::vector<int32_t> tokens = tokens_of(prompt);
    std::vector<float> present(tokens.size(), 1);
    tokens.resize(config_.text.rows);
    present.resize(config_.text.rows);
    ports.write("zero", std::array{0});
    ports.write("tokens", tokens);
    ports.write("token_mask", present);
    if (entry == kExamplesEntry) write_examples(ports, prompt.examples, config_);
    runner.run(entry);

    std::vector<float> boxes = ports.floats("centred_boxes");
    for (size_t box = 0; box < boxes.size(); box += 4) {
      for (const size_t axis : {box, box + 1}) {
        const float half = boxes[axis + 2] / 2;
        boxes[axis + 2] = boxes[axis] + half;
        boxes[axis] -= half;
      }
    }
    return {ports.floats("scores"), std::move(boxes)};
  }

  std::vector<float> masks(std::span<const int32_t> chosen, Runner& runner) const override {
    const Ports ports = runner.ports(kMasksEntry);
    std::array<int32_t, kMasksAtOnce> all{};
    std::ranges::copy(chosen, all.begin());
    ports.write("chosen", all);
    runner.run(kMasksEntry);
    std::vector<float> probabilities(chosen.size() * mask_side() * mask_side());
    ports.read("masks", std::span(probabilities));
    return probabilities;
  }

  Config config_;
  std::optional<io::EncoderTokenizer> tokenizer_;
  std::unique_ptr<nn::WeightSource> weights_;
};

bool recognises(const std::filesystem::path& path) {
  const std::string type = model_type(path);
  return type == "sam3" || type == "sam3_video";
}

}  // namespace

extern const Family kFamily{"SAM3", segment::kTask, recognises, open<Sam3>, {"sam3"}, {kLayers}};

}  // namespace tachy::sam3
