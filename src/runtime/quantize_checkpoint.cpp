#include "runtime/quantize_checkpoint.h"

#include <algorithm>

#include "backends/cpu/cpu.h"
#include "core/error.h"
#include "core/write_file.h"
#include "io/file.h"
#include "io/quantization_config.h"
#include "models/pi05/checkpoint.h"
#include "plan/round_matmul.h"
#include "runtime/policy.h"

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

// The policy's description and tokenizer, and the statistics that those files name; but not a trainer's state.
void copy_description(const fs::path& from, const fs::path& to) {
  std::string description;
  for (const fs::directory_entry& entry : fs::directory_iterator(from)) {
    const fs::path name = entry.path().filename();
    const bool is_description = name.extension() == ".json" && name != "model.safetensors.index.json";
    if (is_description && !fs::is_empty(entry.path())) description += io::map_file(entry.path()).bytes();
    if (is_description || name == "tokenizer.model" || name == "assets") {
      fs::copy(entry.path(), to / name, fs::copy_options::recursive);
    }
  }
  for (const fs::directory_entry& entry : fs::directory_iterator(from)) {
    const fs::path name = entry.path().filename();
    if (name.extension() != ".safetensors" || name == "model.safetensors") continue;
    if (description.find(fmt::format("\"{}\"", name.string())) != std::string::npos) fs::copy(entry.path(), to / name);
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

}  // namespace

SavedCheckpoint quantize_checkpoint(const PolicySpec& spec, const EngineOptions& options, const fs::path& out,
                                    const Progress& progress) {
  check_new_folder(out);
  if ((fs::weakly_canonical(out) / "")
          .string()
          .starts_with(fs::weakly_canonical(spec.weights.parent_path() / "assets/").string())) {
    throw Error("{} is among the assets that it would copy; name another folder", out.string());
  }
  pi05::Checkpoint checkpoint(spec.weights, spec.settings);
  if (spec.weights.filename() == io::kAdapterWeights) {
    throw Error("{} is an adapter; merge it with PEFT's merge_and_unload, and quantise the result",
                spec.weights.string());
  }
  if (checkpoint.stored_precision()) {
    throw Error("{} is quantised already; start from the checkpoint that it was made of", spec.weights.string());
  }
  const PlanOptions chosen = plan_options(for_weights(options, checkpoint), true);
  if (!format_of(chosen.precision)) {
    throw Error("the precision is {}; expected --precision fp8, int8, mxfp8, nvfp4 or mxfp4, or --calibration",
                precision_name(chosen.precision));
  }
  const Graph graph = write_action_graph(checkpoint, checkpoint.config(), every_request(spec));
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

  SavedCheckpoint saved;
  io::Tensors tensors = checkpoint.tensors();
  int64_t done = 0;
  for (const auto& [name, format] : formats) {
    const HostTensor values = tensors.extract(name).mapped();
    tensors.merge(io::parts_of(name, quantize_matrix(values, format, site_of[name])));
    ++saved.matrices[format];
    progress("Quantising", ++done, std::ssize(formats));
  }
  for (const auto& [name, tensor] : tensors) saved.bytes += tensor.bytes();

  std::erase_if(sites, [&](const Site& site) { return goes_without_saying(site, chosen.precision, formats); });
  for (Site& site : sites) {
    if (!formats.contains(site.weights.front())) continue;
    site.rule = Rule::max;
    site.smoothing.clear();
  }
  write_folder(out, [&](const fs::path& folder) {
    copy_description(spec.weights.parent_path(), folder);
    write_file(folder / io::kQuantizationFile, io::quantization_text(chosen.precision, !sites.empty()));
    io::write_safetensors(folder / "model.safetensors", tensors);
    pi05::Checkpoint written(folder / "model.safetensors", spec.settings);
    if (sites.empty()) return;
    write_file(folder / io::kStoredCalibration, calibration_text({written.fingerprint(), sites, chosen.precision}));
  });
  return saved;
}

}  // namespace tachy
