#include "serve/openai/image_request.h"

#include <fmt/format.h>

#include <algorithm>
#include <map>
#include <random>

#include "serve/openai/parameters.h"

namespace tachy::serve {
namespace {

using io::Json;

constexpr int64_t kMaxImages = 10;

// Images are made in one way only, which these values name.
const std::map<std::string_view, std::string_view> kImageWays{
    {"background", R"("auto")"}, {"output_format", R"("png")"},        {"partial_images", "0"},
    {"quality", R"("auto")"},    {"response_format", R"("b64_json")"}, {"stream", "false"}};

// A count, or a list of the steps.
std::string read_computed_steps(const Json& value) {
  if (!value.is_list()) return std::to_string(value.integer(1, INT32_MAX));
  std::vector<int64_t> steps;
  for (const Json& step : value.items()) steps.push_back(step.integer(0, INT32_MAX));
  if (std::ranges::count(steps, 0) == 0) throw value.unexpected("step 0 among them");
  return steps.size() == 1 ? "1" : fmt::to_string(fmt::join(steps, ","));
}

// Says whether it knew the key.
bool read_image_parameter(const std::string& key, const Json& value, ImageOrder& order) {
  ImageRequest& image = order.first;
  if (key == "prompt") {
    image.prompt = value.string();
  } else if (key == "n") {
    order.count = value.integer(1, kMaxImages);
  } else if (key == "size") {
    if (value.string() != "auto") image.size = image_size_named(value.string());
  } else if (key == "seed") {
    image.seed = value.integer(0, INT64_MAX - kMaxImages);
  } else if (key == "num_inference_steps") {
    image.steps = value.integer(1, INT32_MAX);
  } else if (key == "guidance_scale") {
    image.guidance = value.number();
  } else if (key == "compute_steps") {
    image.computed_steps = read_computed_steps(value);
  } else if (const auto way = kImageWays.find(key); way != kImageWays.end()) {
    require_off(value, way->second);
  } else {
    return key == "user";
  }
  return true;
}

}  // namespace

ImageOrder read_order(std::string_view body, const std::string& served, ImageSize usual_size) {
  ImageOrder order{.first = {.size = usual_size, .seed = std::random_device()()}};
  int64_t values = 0;
  read_parameters(body, "prompt", values, [&](const std::string& key, const Json& value) {
    if (key != "model") return read_image_parameter(key, value, order);
    require_served(value.string(), served);
    return true;
  });
  if (order.count > 1 && order.count * order.first.size.width * order.first.size.height > io::kMaxImagePixels) {
    throw ApiError(400, fmt::format("the images have more than {} pixels together; ask for fewer", io::kMaxImagePixels),
                   "n");
  }
  return order;
}

}  // namespace tachy::serve
