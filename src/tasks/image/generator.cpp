#include "tasks/image/generator.h"

namespace tachy {
namespace {

constexpr auto kSize =
    Option::text("size", "Image size in multiples of 16, unless a request names one (default: 1024x1024)", "WxH")
        .spelt("--size,--frame");

constexpr auto kUse = Option::Use::request;
constexpr auto kPrompt = Option::text("prompt", "What to draw").in(kUse).mandatory();
constexpr auto kImage =
    Option::data("image", "A reference image to edit or draw from; once for each. The first gives the default size",
                 "FILE")
        .in(kUse)
        .repeated();
constexpr auto kWidth = Option::integer("width", "Overrides the width of --size", 0).in(kUse);
constexpr auto kHeight = Option::integer("height", "Overrides the height of --size", 0).in(kUse);
constexpr auto kGuidance =
    Option::number("guidance", "Guidance scale, if it has one (default: the model's)", 0, 100).in(kUse);
constexpr auto kComputeSteps =
    Option::text("compute_steps", "Only these of the steps: an approximation (default: all)", "I,J,...|COUNT").in(kUse);
constexpr auto kLatents = Option::data("latents", "The sampler's starting point", "FILE.npy").in(kUse);

// A count may come as a number.
std::string steps_of(const Field& field) {
  const auto* array = std::get_if<ArrayView>(&field.value);
  return array == nullptr || array->type.is_text() ? text_of(field) : std::to_string(natural_of(field, INT32_MAX));
}

}  // namespace

const Task image::kTask{
    .name = "image",
    .noun = "a text-to-image model",
    .command = "draw",
    .summary = "Turn a prompt into an image, or edit one",
    .out = "FILE.png",
    .options = {kSize, kPrompt, kImage, kWidth, kHeight, kSteps, kGuidance, kComputeSteps, kSeed, kLatents}};

void ImageSize::check() const {
  const auto suits = [](int64_t side) { return side > 0 && side <= kLongest && side % kGrain == 0; };
  if (suits(width) && suits(height)) return;
  throw Error("the size is {}x{}; expected multiples of {} up to {}, such as 1024x768", width, height, kGrain,
              kLongest);
}

ImageSize image_size_named(std::string_view text) {
  const std::optional<std::pair<int64_t, int64_t>> sides = io::size_named(text);
  if (!sides) throw Error("the size is '{:.40}'; expected WxH, such as 1024x768", text);
  const ImageSize size{sides->first, sides->second};
  size.check();
  return size;
}

ImageModel::ImageModel(const Options& options)
    : Model(options), usual_size(options.has(kSize) ? image_size_named(*options.text(kSize)) : ImageSize()) {}

Result ImageModel::run(Fields request, Runner& runner) {
  const Options given(options_to(kUse, image::kTask.options), request, image::kTask.noun);
  const std::vector<Field> images = given.fields({kImage});
  if (std::ssize(images) > image::kMostReferences) {
    throw Error("there are {} reference images; expected at most {}", images.size(), image::kMostReferences);
  }
  std::vector<io::Image> references;
  for (const Field& field : images) {
    const auto* file = std::get_if<File>(&field.value);
    const std::string name = file ? file->path.string() : fmt::format("reference image {}", references.size() + 1);
    references.push_back(fit_reference(image_of(field), name));
  }
  const ImageSize size =
      references.empty() || options_.has(kSize) ? usual_size : ImageSize{references[0].width, references[0].height};
  ImageRequest asked{.prompt = *given.text(kPrompt),
                     .size = {given.integer(kWidth).value_or(size.width), given.integer(kHeight).value_or(size.height)},
                     .steps = given.integer(image::kSteps),
                     .guidance = given.number(kGuidance),
                     .seed = static_cast<uint64_t>(given.integer(kSeed).value_or(0)),
                     .references = std::move(references)};
  if (const Field* steps = given.find(kComputeSteps)) asked.computed_steps = steps_of(*steps);
  if (const Field* latents = given.find(kLatents)) {
    check(asked);  // The size bounds what is read.
    asked.latents = matrix_of(*latents, asked.size.tokens(), token_width(), "a row for each 16x16 pixels");
  }
  GeneratedImage drawn = draw(asked, runner);
  runner.reporter.log_all("warning", drawn.warnings);
  return {{image_field("image", std::move(drawn.image))}};
}

Samples ImageModel::samples(const std::filesystem::path& data, const Reporter& /*reporter*/) {
  constexpr size_t kUsualPrompts = 4;
  Samples samples{.blueprint = blueprint(), .has_noise = true};
  for (const auto& [name, prompt] : choose_lines(data, sample_count(kUsualPrompts))) {
    const ImageRequest request{.prompt = prompt, .size = usual_size, .seed = samples.cases.size()};
    check(request);
    const auto run = [this, request](Runner& runner, const Variation& variation) {
      ImageRequest varied = request;
      varied.seed = variation.seed.value_or(request.seed);
      return output_of(draw(varied, runner).image);
    };
    samples.cases.push_back({name, run, prompt});
  }
  return samples;
}

}  // namespace tachy
