#include "tools/quantize.h"

#include <algorithm>

#include "backends/cpu/cpu.h"
#include "core/error.h"
#include "core/write_file.h"
#include "io/file.h"
#include "io/tensors/quantization_config.h"
#include "models/decoder/checkpoint.h"
#include "models/decoder/model.h"
#include "models/pi05/checkpoint.h"
#include "plan/round_matmul.h"
#include "tasks/policy/policy.h"

namespace tachy {
namespace {

namespace fs = std::filesystem;

StoredMatrix quantize_matrix(const HostTensor& values, Format format, const Site& site) {
  Graph graph;
  graph.begin_entry("quantize");
  const QuantizedWeights weights = quantize_weights(graph.tensor("values", values), format, site);
  graph.output("codes", weights.matrix.codes);
  graph.output("scales", weights.matrix.scales);
  if (weights.matrix.tensor_scale) graph.output("tensor scale", *weights.matrix.tensor_scale);
  const Plan plan = compile(graph, {});
  const std::unique_ptr<Executor> executor = cpu::load(plan, no_progress);
  executor->run(0);
  const auto read = [&](const std::string& name) {
    const View& view = plan.entries.front().outputs.at(name);
    std::vector<std::byte> bytes(bytes_of(view.dtype, element_count(view.shape)));
    executor->read(view.buffer, 0, bytes);
    return HostTensor::from(view.dtype, view.shape, std::move(bytes));
  };
  StoredMatrix matrix{read("codes"), read("scales"), traits(format).block_in(values.shape[1])};
  if (weights.matrix.tensor_scale) matrix.tensor_scale = read("tensor scale");
  if (!site.smoothing.empty()) matrix.input_factors = HostTensor::from(DType::f32, {values.shape[1]}, site.smoothing);
  return matrix;
}

// The model's description, tokenizer and chat template, and the statistics that those files name; but not a trainer's
// state.
void copy_description(const fs::path& from, const fs::path& to) {
  std::string description;
  for (const fs::directory_entry& entry : fs::directory_iterator(from)) {
    const fs::path name = entry.path().filename();
    const bool is_description = name.extension() == ".json" && !name.string().ends_with(".index.json");
    if (is_description && !fs::is_empty(entry.path())) description += io::map_file(entry.path()).bytes();
    if (is_description || name == "tokenizer.model" || name == "chat_template.jinja" || name == "assets") {
      fs::copy(entry.path(), to / name, fs::copy_options::recursive);
    }
  }
  for (const fs::directory_entry& entry : fs::directory_iterator(from)) {
    const fs::path name = entry.path().filename();
    if (name.extension() != ".safetensors" || name == "model.safetensors") continue;
    if (description.find(fmt::format("\"{}\"", name.string())) != std::string::npos) fs::copy(entry.path(), to / name);
  }
}

// `file` is relative to both. transformers needs the files beside it too.
void copy_tokenizer(const fs::path& from, const fs::path& to, const fs::path& file) {
  const fs::path folder = file.parent_path();
  if (folder.empty() || *folder.begin() == "..") return;
  fs::create_directories(to / folder);
  for (const fs::directory_entry& entry : fs::directory_iterator(from / folder)) {
    if (entry.is_regular_file()) fs::copy(entry.path(), to / folder, fs::copy_options::skip_existing);
  }
}

// Whether loading would treat the site as it should from its stored weights alone.
bool goes_without_saying(const Site& site, Precision precision, const std::map<std::string, Format>& stored) {
  if (site.weights.empty()) return true;
  const auto found = stored.find(site.weights.front());
  if (found == stored.end()) return site.precision == Precision::bf16;
  return !site.range && site.input_rule == InputRule::max &&
         site.precision == (format_of(precision) == found->second ? precision : precision_of(found->second));
}

void check_out(const fs::path& from, const fs::path& out) {
  check_new_folder(out);
  if ((fs::weakly_canonical(out) / "").string().starts_with(fs::weakly_canonical(from / "assets/").string())) {
    throw Error("{} is among the assets that it would copy; name another folder", out.string());
  }
}

PlanOptions choose_rounding(const fs::path& file, nn::WeightSource& weights, const EngineOptions& options) {
  if (weights.stored_precision()) {
    throw Error("{} is quantised already; start from the checkpoint that it was made of", file.string());
  }
  PlanOptions chosen = plan_options(for_weights(options, weights), true);
  if (!format_of(chosen.precision)) {
    throw Error(
        "the precision is {}; expected --precision fp8, int8, mxfp8, nvfp4 or mxfp4, or a policy's --calibration",
        precision_name(chosen.precision));
  }
  return chosen;
}

// A checkpoint of either kind.
struct Original {
  fs::path folder;
  io::Tensors tensors;
  std::optional<std::string> tied_head;
  // Loads the new folder, and gives its fingerprint.
  std::function<std::string(const fs::path&)> reopen;
  fs::path tokenizer;  // Relative to `folder`, if it may be in a folder of its own.
};

SavedCheckpoint save(Original original, const Graph& graph, const PlanOptions& chosen, const fs::path& out,
                     const Progress& progress) {
  std::map<std::string, Format> formats = quantized_weights(graph, chosen);
  std::vector<Site> sites = with_overrides(before_rounding(graph), chosen.sites, chosen.overrides);
  std::map<std::string, Site> site_of;
  for (const Site& site : sites) {
    for (const std::string& name : site.weights) site_of[name] = site;
  }
  // A side path needs the weights as they were, so loading quantises those.
  std::erase_if(formats, [&](const auto& entry) { return !site_of[entry.first].outliers.empty(); });

  if (formats.empty())
    throw Error("no matrix would be quantised; take out an --override, or calibrate with a larger --max-error");

  io::Tensors& tensors = original.tensors;
  const auto is_stack = [&](const std::string& name) { return tensors.at(name).shape.size() == 3; };
  std::erase_if(sites, [&](const Site& site) {
    return goes_without_saying(site, chosen.precision, formats) || is_stack(site.weights.front());
  });
  for (Site& site : sites) {
    if (!formats.contains(site.weights.front())) continue;
    site.rule = Rule::max;
    site.smoothing.clear();
    if (site.weights.front() == original.tied_head) site.weights.front() = decoder::kHead;
  }
  // The plan finds the codes of a stack of experts only once a site has given it their precision.
  for (const auto& [name, tensor] : tensors) {
    const std::optional<Precision> own = site_of[name].precision;
    if (!is_stack(name) || !(own || formats.contains(name))) continue;
    sites.push_back({.weights = {name}, .precision = own.value_or(chosen.precision)});
  }

  SavedCheckpoint saved;
  int64_t done = 0;
  for (const auto& [name, format] : formats) {
    HostTensor values = tensors.at(name);
    values.shape = {row_count(values.shape), values.shape.back()};
    // Tokens are still looked up in the whole table, so a tied head's codes become a head of their own.
    const bool is_tied = name == original.tied_head;
    const std::string stored = is_stack(name) ? io::stack_name(name) : name;
    if (!is_tied) tensors.erase(name);
    tensors.merge(io::parts_of(is_tied ? decoder::kHead : stored, quantize_matrix(values, format, site_of[name])));
    ++saved.matrices[format];
    progress("Quantising", ++done, std::ssize(formats));
  }
  for (const auto& [name, tensor] : tensors) saved.bytes += tensor.bytes();

  write_folder(out, [&](const fs::path& folder) {
    copy_description(original.folder, folder);
    copy_tokenizer(original.folder, folder, original.tokenizer);
    write_file(folder / io::kQuantizationFile, io::quantization_text(chosen.precision, !sites.empty()));
    io::write_safetensors(folder / "model.safetensors", tensors);
    const std::string fingerprint = original.reopen(folder);
    if (sites.empty()) return;
    write_file(folder / io::kStoredCalibration, calibration_text({fingerprint, sites, chosen.precision}));
  });
  return saved;
}

}  // namespace

SavedCheckpoint quantize_checkpoint(const PolicySpec& spec, const EngineOptions& options, const fs::path& out,
                                    const Progress& progress) {
  check_out(spec.weights.parent_path(), out);
  pi05::Checkpoint checkpoint(spec.weights, spec.settings);
  if (spec.weights.filename() == io::kAdapterWeights) {
    throw Error("{} is an adapter; merge it with PEFT's merge_and_unload, and quantise the result",
                spec.weights.string());
  }
  const PlanOptions chosen = choose_rounding(spec.weights, checkpoint, options);
  const Graph graph = write_action_graph(checkpoint, checkpoint.config(), every_request(spec));
  const auto reopen = [&](const fs::path& folder) {
    return pi05::Checkpoint(folder / "model.safetensors", spec.settings).fingerprint();
  };
  const fs::path folder = spec.weights.parent_path();
  const fs::path tokenizer =
      spec.own_tokenizer ? spec.tokenizer.lexically_normal().lexically_relative(folder.lexically_normal()) : "";
  return save({folder, checkpoint.tensors(), std::nullopt, reopen, tokenizer}, graph, chosen, out, progress);
}

SavedCheckpoint quantize_language_model(const fs::path& model, const EngineOptions& options, const fs::path& out,
                                        const Progress& progress) {
  check_out(model, out);
  decoder::Checkpoint checkpoint(model);
  const PlanOptions chosen = choose_rounding(checkpoint.file(), checkpoint, options);
  const Graph graph = write_decoder_graph(checkpoint, checkpoint.config(), {});
  const auto reopen = [](const fs::path& folder) { return decoder::Checkpoint(folder).fingerprint(); };
  return save({model, checkpoint.tensors(), checkpoint.tied_head(), reopen}, graph, chosen, out, progress);
}

}  // namespace tachy
