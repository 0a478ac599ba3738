// The pipeline's entry points.
#include "graph/ops.h"
#include "models/h3/autoencoders.h"
#include "models/h3/pipeline.h"
#include "models/h3/tiles.h"
#include "plan/passes.h"

namespace tachy::h3 {
namespace {

Value read_prompt(Graph& graph, const nn::Weights& model, const nn::Qwen3VlConfig& c, const Sizes& sizes) {
  const nn::Weights w = model / "text_encoder.model";
  const int64_t rows = sizes.text_rows;
  const Value table = (w / "language_model.embed_tokens").weight({c.vocabulary, c.width});
  Value x = gather(table, graph.input("tokens", DType::i32, {1, rows}));
  nn::Deepstack deepstack;
  if (sizes.key_frames > 0) {
    const Value images = graph.input("images", DType::f32, {sizes.key_frames, 3, sizes.height, sizes.width});
    const nn::Qwen3VlImages seen = nn::qwen3_vl_images(images, w, c);
    deepstack = {seen.deepstack, graph.input("sources", DType::i32, {1, rows}),
                 graph.input("is_image", DType::f32, {1, rows, 1})};
    x = x * logical_not(deepstack.is_image) + choose(seen.tokens, deepstack.sources) * deepstack.is_image;
  }
  const Value positions = graph.input("positions", DType::f32, {1, rows, 3});
  return nn::qwen3_vl_layers({x, positions, graph.input("start", DType::i32, {1})}, deepstack, w, c);
}

}  // namespace

void Pipeline::write_graph(Graph& graph) const {
  const nn::Weights w(graph, weights);
  const int64_t tile_height = Tiles(sizes.height, 1).size;
  const int64_t tile_width = Tiles(sizes.width, 1).size;
  const auto floats = [&](const char* name, const Shape& shape) { return graph.input(name, DType::f32, shape); };
  const auto text = [&](int64_t width) {
    return with_length(floats("text", {1, sizes.text_rows, width}), graph.input("token_count", DType::i32, {1}));
  };
  const auto begin = [&](const char* name) {
    graph.begin_entry(name);
    return Graph::Scope(graph, name);
  };

  if (sizes.key_frames > 0) {
    const Graph::Scope scope = begin("key_frame");
    graph.output("moments", encode_frame(floats("pixels", {tile_height, tile_width, 3}), w, config));
  }
  {
    const Graph::Scope scope = begin("text");
    graph.output("rows", read_prompt(graph, w, config.text, sizes));
  }
  {
    const Graph::Scope scope = begin("refine");
    graph.output("rows", refine_text(text(config.text.width), w, config.transformer));
  }
  {
    const Graph::Scope scope = begin("pass");
    const Sequence sequence{.video = floats("video", {1, sizes.video_rows(), config.video_row_width()}),
                            .key_rows = sizes.key_rows(),
                            .audio = floats("audio", {1, sizes.audio_rows(), config.audio.channels()}),
                            .text = text(config.transformer.width),
                            .positions = floats("positions", {1, sizes.rows(), 3}),
                            .modulations = graph.input("modulations", DType::i32, {1, sizes.rows()})};
    const auto [video, audio] = velocities(sequence, schedule_of(sizes.steps, config), w, config.transformer);
    graph.output("video_velocity", video);
    graph.output("audio_velocity", audio);
  }
  {
    const Graph::Scope scope = begin("clip");
    const Shape shape{kClipLatents + kTailLatents, tile_height / kLatentPixels, tile_width / kLatentPixels,
                      config.video.channels()};
    graph.output("pixels", decode_clip(floats("latents", shape), w, config));
  }
  const Graph::Scope scope = begin("sound");
  const Shape shape{kSoundChannels, sizes.audio_latents(), config.audio.channels()};
  graph.output("samples", decode_sound(floats("latents", shape), w, config));
}

Blueprint Pipeline::blueprint() const {
  const auto write = [*this] {
    Graph graph;
    write_graph(graph);
    return graph;
  };
  Blueprint blueprint{.weights = &weights,
                      .write = write,
                      .key = fmt::format("{}x{} {} {} {} {}", sizes.width, sizes.height, sizes.frames, sizes.steps,
                                         sizes.key_frames, sizes.text_rows),
                      .stages = {{index_of(kRefine), index_of(kClip)}, low_memory}};
  // Their errors reach the result directly, or they take too little time to matter. A pattern must match a matmul that
  // is rounded.
  const auto keep_wide = [&](const char* pattern, int64_t least_side) {
    if (least_side > kThinMatrix) blueprint.wide.emplace_back(pattern);
  };
  keep_wide("transformer.proj_out.*", std::min(config.transformer.width, config.video_row_width()));
  keep_wide("vae.*", config.decoder.width());
  if (sizes.key_frames > 0) keep_wide("text_encoder.model.visual.*", 4 * config.text.vision.width());
  return blueprint;
}

}  // namespace tachy::h3
