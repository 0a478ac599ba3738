#include "tasks/segment/segmenter.h"

#include <algorithm>
#include <map>
#include <numeric>

#include "core/percentile.h"
#include "engine/checks.h"
#include "tasks/segment/masks.h"
#include "tasks/vision/images.h"

namespace tachy::segment {
namespace {

constexpr int64_t kMostMaskBytes = int64_t{1} << 32;
constexpr size_t kUsualImages = 16;
constexpr int64_t kTimedSide = 1008;
constexpr int64_t kTimedMasks = 4;

constexpr auto kImage = Option::data("image", "A JPEG, PNG, WebP or BMP file; or a folder of them, or a video")
                            .in(Option::Use::request)
                            .mandatory()
                            .spelt("IMAGE");
constexpr auto kThreshold =
    Option::number("threshold", "Keep the objects that score above this (default: 0.3)", 0, 1).in(Option::Use::request);
constexpr auto kMaskThreshold =
    Option::number("mask_threshold", "A mask holds the pixels whose probability is above this (default: 0.5)", 0, 1)
        .in(Option::Use::request);
constexpr auto kMaxMasks =
    Option::integer("max_masks", "Keep at most this many of the best for each prompt").in(Option::Use::request);
constexpr auto kSize = Option::text("size", "The images' size (default: 1008x1008)", "WxH").in(Option::Use::workload);
constexpr auto kSamplePrompt =
    Option::text("prompt", "What to find in the images (default: object)").in(Option::Use::samples);

// The image whose features the graph holds.
struct Encoded {
  io::Image image;
};

// The best `most` of those above the threshold, in the model's order.
std::vector<int32_t> choose_best(const std::vector<float>& scores, float threshold, int64_t most) {
  std::vector<int32_t> chosen(scores.size());
  std::iota(chosen.begin(), chosen.end(), 0);
  std::erase_if(chosen, [&](int32_t i) { return scores[i] <= threshold; });
  std::ranges::stable_sort(chosen, std::greater(), [&](int32_t i) { return scores[i]; });
  chosen.resize(std::min(most, std::ssize(chosen)));
  std::ranges::sort(chosen);
  return chosen;
}

void check_finite(std::span<const float> values) {
  if (all_finite(values)) return;
  throw Error("the results are not finite; the weights may be damaged, or need a wider --precision");
}

}  // namespace

Result Segmenter::run(Fields request, Runner& runner) {
  const Options given(options_to(Option::Use::request, kTask.options), request, kTask.noun);
  io::Image image = image_of(*given.find(kImage));
  const int64_t height = image.height;
  const int64_t width = image.width;
  const std::vector<Prompt> prompts = read_prompts(given, width, height);
  for (const Prompt& prompt : prompts) check(prompt);
  const auto threshold = static_cast<float>(given.number(kThreshold).value_or(0.3));
  const auto mask_threshold = static_cast<float>(given.number(kMaskThreshold).value_or(0.5));

  runner.load(blueprint());
  io::Image& encoded = runner.state<Encoded>().image;
  const bool is_reused = encoded.width == width && encoded.rgb == image.rgb;
  if (!is_reused) {
    encoded = {};
    encode(image, runner);
    encoded = std::move(image);
  }

  std::vector<uint8_t> all_masks;
  std::vector<float> scores;
  std::vector<float> boxes;
  std::vector<uint8_t> labels;
  MaskScaler scaler(mask_side(), height, width);
  const int64_t area = mask_side() * mask_side();
  for (int64_t label = 0; label < std::ssize(prompts); ++label) {
    const Candidates found = detect(prompts[label], runner);
    check_finite(found.scores);
    check_finite(found.boxes);
    const std::vector<int32_t> chosen =
        choose_best(found.scores, threshold, given.integer(kMaxMasks).value_or(INT32_MAX));
    const int64_t count = std::ssize(scores) + std::ssize(chosen);
    if (count * height * width > kMostMaskBytes) {
      throw Error("{} masks of {}x{} would take over 4 GiB; raise the threshold, or set max_masks", count, width,
                  height);
    }
    all_masks.resize(count * height * width);
    std::vector<float> probabilities;
    for (int64_t i = 0; i < std::ssize(chosen); ++i) {
      if (i % kMasksAtOnce == 0) {
        probabilities = masks(std::span(chosen).subspan(i, std::min(kMasksAtOnce, std::ssize(chosen) - i)), runner);
        check_finite(probabilities);
      }
      scaler.scale(std::span(probabilities).subspan(i % kMasksAtOnce * area, area), mask_threshold,
                   std::span(all_masks).subspan(scores.size() * height * width, height * width));
      scores.push_back(found.scores[chosen[i]]);
      labels.push_back(label);
      for (int edge = 0; edge < 4; ++edge) {
        boxes.push_back(found.boxes[4 * chosen[i] + edge] * static_cast<float>(edge % 2 == 0 ? width : height));
      }
    }
    if (prompts.size() > 1) runner.reporter.progress("Prompts", label + 1, std::ssize(prompts));
  }

  const int64_t count = std::ssize(scores);
  std::optional<io::Image> preview;
  if (given.flag(kPreview)) preview = tinted(encoded, all_masks);
  Result result{
      {array_field("masks", "|u1", {count, height, width}, std::move(all_masks)),
       float_field("scores", {count}, std::move(scores)), float_field("boxes", {count, 4}, std::move(boxes)),
       array_field("labels", "|u1", {count}, std::move(labels)), number_field("features_reused", is_reused ? 1 : 0)},
      count == 0 ? ": nothing matches" : ""};
  if (preview) result.fields.push_back(image_field(kPreview.name, *std::move(preview)));
  return result;
}

std::string Segmenter::prepare(Runner& runner) {
  runner.load(blueprint());
  return metadata();
}

Output Segmenter::probe(const io::Image& image, const std::string& text, std::vector<int32_t>& chosen, Runner& runner) {
  Output output;
  // Scores, boxes and masks weigh alike, though their sizes differ.
  const auto add = [&](const std::vector<float>& values) {
    for (const float value : values) output.normalized.push_back(value / std::sqrt(static_cast<float>(values.size())));
  };
  runner.load(blueprint());
  runner.state<Encoded>() = {};
  encode(image, runner);
  for (const Prompt& prompt : {Prompt{text}, Prompt{text, {{0.25F, 0.25F, 0.75F, 0.75F}}}}) {
    const Candidates found = detect(prompt, runner);
    check_finite(found.scores);
    if (chosen.empty()) chosen = choose_best(found.scores, -1, kTimedMasks);
    add(found.scores);
    add(found.boxes);
    add(masks(chosen, runner));
  }
  return output;
}

// Each has a new image and a text, and keeps the same number of masks, whatever the weights.
class Segmenter::Requests final : public Workload {
 public:
  Requests(Segmenter& model, int64_t width, int64_t height)
      : model_(model),
        images_(random_images({}, width, height, std::bind_front(&Requests::answer, this))),
        touring_(random_images({}, width, height, [&model](const Field& image, Runner& runner) {
          std::vector<int32_t> chosen;
          return model.probe(image_of(image), "cat", chosen, runner);
        })) {
    blueprint = model.blueprint();
  }

  void tour(Runner& runner) override { touring_->tour(runner); }
  Job next() override { return images_->next(); }

  Figures figures(const std::vector<double>& sorted_ms, Runner& runner) override {
    constexpr size_t kMostRepeats = 20;
    std::vector<double> ms(std::min(sorted_ms.size(), kMostRepeats));
    for (double& each : ms) {
      const auto start = Clock::now();
      answer(last_image_, runner);
      each = ms_since(start);
    }
    Figures all = images_->figures(sorted_ms, runner);
    all.insert(all.end(), {{"masks", kTimedMasks}, {"next_prompt_ms", percentile(ms, 50)}});
    return all;
  }

 private:
  Output answer(const Field& image, Runner& runner) {
    last_image_ = image;
    model_.run(
        std::vector{image, text_field(kPrompt.name, fmt::format("cat {}", ++answered_ % 10)),
                    number_field(kThreshold.name, 0), array_field(kMaxMasks.name, "<i8", {}, std::vector{kTimedMasks})},
        runner);
    return {};
  }

  Segmenter& model_;
  std::unique_ptr<Workload> images_;
  std::unique_ptr<Workload> touring_;
  Field last_image_;
  int64_t answered_ = 0;
};

std::unique_ptr<Workload> Segmenter::workload(Workload::Purpose /*purpose*/) {
  const auto [width, height] = options_.size(kSize).value_or(std::pair(kTimedSide, kTimedSide));
  return std::make_unique<Requests>(*this, width, height);
}

Samples Segmenter::samples(const std::filesystem::path& data, const Reporter& /*reporter*/) {
  const std::string text = options_.text(kSamplePrompt).value_or("object");
  check({text});
  // Every run of an image makes the masks of the objects that its first run chose, so that they can be compared.
  const auto chosen = std::make_shared<std::map<std::filesystem::path, std::vector<int32_t>>>();
  const auto job = [this, text, chosen](const Field& image, Runner& runner) {
    return probe(image_of(image), text, (*chosen)[std::get<File>(image.value).path], runner);
  };
  return {.blueprint = blueprint(), .cases = image_samples(data, sample_count(kUsualImages), job), .probes = 2};
}

const Task kTask{.name = "segmentation",
                 .noun = "a segmentation model",
                 .command = "segment",
                 .summary = "Find the objects that a text or a box describes, as masks",
                 .out = "FILE.json|FILE.npy",
                 .options = {kImage, kPrompt, kBox, kNegativeBox, kThreshold, kMaskThreshold, kMaxMasks, kPreview,
                             kSize, kSamplePrompt},
                 .encode = [](const Result& result, std::string_view /*extension*/) { return coco_json(result); },
                 .maps_images = true,
                 .has_large_results = true};

}  // namespace tachy::segment
