// `tachy quantize`: saves a checkpoint with the codes and scales that loading it would compute. Format:
// docs/reference/formats.md.
#include <algorithm>
#include <map>
#include <set>

#include "backends/cpu/cpu.h"
#include "core/write_file.h"
#include "engine/checkpoint.h"
#include "io/file.h"
#include "io/tensors/quantization_config.h"
#include "plan/passes/round_matmul.h"
#include "tools/command.h"

namespace tachy::tools {
namespace {

namespace fs = std::filesystem;

constexpr auto kOut = Option::output("out", "A new folder", "DIR").mandatory();

StoredMatrix quantize_matrix(HostTensor values, Format format, const Site& site, bool plain) {
  const int64_t outputs = values.shape.end()[-2];
  values.shape = {row_count(values.shape), values.shape.back()};
  Graph graph;
  graph.begin_entry("quantize");
  const QuantizedWeights weights = quantize_weights(graph.tensor("values", values), outputs, format, site, plain);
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
  matrix.rotated = weights.rotated;
  if (weights.matrix.tensor_scale) matrix.tensor_scale = read("tensor scale");
  if (!site.smoothing.empty()) matrix.input_factors = HostTensor::from(DType::f32, {values.shape[1]}, site.smoothing);
  return matrix;
}

// Of any variant, such as model.safetensors.index.fp16.json.
bool is_index(const fs::path& name) {
  return name.extension() == ".json" && name.string().find(".index.") != std::string::npos;
}

// The model's description, tokenizer and chat template, and the statistics that those files name; but not a trainer's
// state.
void copy_description(const fs::path& from, const fs::path& to) {
  std::string description;
  for (const fs::directory_entry& entry : fs::directory_iterator(from)) {
    const fs::path name = entry.path().filename();
    const bool is_description = name.extension() == ".json" && !is_index(name);
    if (is_description && !fs::is_empty(entry.path())) description += io::map_file(entry.path()).bytes();
    if (is_description || name == "tokenizer.model" || name == "chat_template.jinja" ||
        name == "additional_chat_templates" || name == "assets") {
      fs::copy(entry.path(), to / name, fs::copy_options::recursive);
    }
  }
  for (const fs::directory_entry& entry : fs::directory_iterator(from)) {
    const fs::path name = entry.path().filename();
    if (name.extension() != ".safetensors" || name == "model.safetensors") continue;
    if (description.find(fmt::format("\"{}\"", name.string())) != std::string::npos) fs::copy(entry.path(), to / name);
  }
}

// Its tokenizers and configurations, without its weights.
void copy_subfolder(const fs::path& from, const fs::path& to) {
  const std::set<fs::path> of_weights{".safetensors", ".bin", ".pth", ".pt", ".ckpt"};
  fs::create_directories(to);
  for (const fs::directory_entry& entry : fs::directory_iterator(from)) {
    const fs::path name = entry.path().filename();
    if (entry.is_regular_file() && !of_weights.contains(name.extension()) && !is_index(name)) {
      fs::copy(entry.path(), to, fs::copy_options::skip_existing);
    }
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

PlanOptions choose_rounding(const Checkpoint& weights, const Blueprint& blueprint, const EngineOptions& options) {
  if (weights.has_lora()) {
    throw Error("{} has an adapter; merge it with PEFT's merge_and_unload, and quantise the result", weights.origin());
  }
  if (weights.has_codes()) {
    throw Error("{} is quantised already; start from the checkpoint that it was made of", weights.origin());
  }
  PlanOptions chosen = plan_options(options_for(blueprint, options), true);
  if (!format_of(chosen.precision)) {
    throw Error("the precision is {}; expected --precision fp8, int8, mxfp8, nvfp4 or mxfp4, or a --calibration",
                precision_name(chosen.precision));
  }
  return chosen;
}

void run_quantize(const Invocation& call) {
  const std::unique_ptr<Model> model = call.open();
  const Blueprint blueprint = model->blueprint();
  const auto& checkpoint = dynamic_cast<const Checkpoint&>(*blueprint.weights);
  const Checkpoint::Extras& extras = checkpoint.extras;
  const fs::path out = *call.options.text(kOut);
  check_out(extras.folder, out);
  const PlanOptions chosen = choose_rounding(checkpoint, blueprint, call.engine());
  const Graph graph = blueprint.write();
  std::map<std::string, Format> formats = quantized_weights(graph, chosen);
  std::vector<Site> sites = with_overrides(before_rounding(graph), chosen.sites, chosen.overrides);
  std::map<std::string, Site> site_of;
  for (const Site& site : sites) {
    for (const std::string& name : site.weights) site_of[name] = site;
  }
  // Loading quantises what cannot be stored as codes: the filters of a convolution that runs as a plain matmul, and
  // weights that a side path needs as they were.
  std::erase_if(formats, [&](const auto& entry) {
    const std::string& name = entry.first;
    if (checkpoint.tensor(name).shape.size() <= 3) return !site_of[name].outliers.empty();
    if (!site_of.contains(name)) sites.push_back({.weights = {name}, .precision = chosen.precision});
    return true;
  });

  if (formats.empty())
    throw Error(
        "no matrix would be quantised, as convolutions and thin ones never are; take out an --override, or calibrate "
        "with a larger --max-error");

  io::Tensors tensors = checkpoint.tensors();
  tensors.insert(extras.tensors.begin(), extras.tensors.end());
  const auto& heads = extras.tied_heads;
  std::erase_if(sites, [&](const Site& site) { return goes_without_saying(site, chosen.precision, formats); });
  for (Site& site : sites) {
    if (!formats.contains(site.weights.front())) continue;
    site.rule.reset();
    site.smoothing.clear();
    if (heads.contains(site.weights.front())) site.weights.front() = heads.at(site.weights.front());
  }

  std::map<Format, int64_t> counts;
  int64_t done = 0;
  for (const auto& [name, format] : formats) {
    const HostTensor values = tensors.at(name);
    const std::string stored = values.shape.size() == 3 ? io::stack_name(name) : name;
    // Tokens are still looked up in the whole table, so a tied head's codes become a head of their own.
    const bool is_tied = heads.contains(name);
    if (!is_tied) tensors.erase(name);
    tensors.merge(
        io::parts_of(is_tied ? heads.at(name) : stored, quantize_matrix(values, format, site_of[name], chosen.plain)));
    ++counts[format];
    call.reporter.progress("Quantising", ++done, std::ssize(formats));
  }
  int64_t bytes = 0;
  for (const auto& [name, tensor] : tensors) bytes += tensor.bytes();

  write_folder(out, [&](const fs::path& folder) {
    copy_description(extras.folder, folder);
    for (const fs::path& inner : extras.subfolders) copy_subfolder(extras.folder / inner, folder / inner);
    write_file(folder / io::kQuantizationFile, io::quantization_text(chosen.precision, chosen.plain, !sites.empty()));
    io::write_safetensors(folder / "model.safetensors", tensors);
    // This also shows that the copy loads.
    const std::unique_ptr<Model> copy = Source{call.source->family, out, folder}.open(call.options.without(kWeights));
    auto& saved = dynamic_cast<Checkpoint&>(*copy->blueprint().weights);
    if (sites.empty()) return;
    Calibration calibration{saved.layout(), sites, chosen.precision, "{}", chosen.plain};
    if (!holds_only_precisions(calibration) || !saved.settings.empty()) calibration.checkpoint = saved.fingerprint();
    write_file(folder / io::kStoredCalibration, calibration_text(calibration));
  });
  call.reporter.log("wrote", out.string());
  for (const auto& [format, count] : counts) fmt::print("{:<11}{} matrices\n", traits(format).name, count);
  fmt::print("weights    {:.1f} MB\n", static_cast<double>(bytes) / 1e6);
}

}  // namespace

Command quantize() {
  return {"quantize",
          "Save a checkpoint with its weights in a low-bit format",
          run_quantize,
          kPrecisionOptions + kCalibrationOptions + OptionTable{kOut},
          {Option::Use::load}};
}

}  // namespace tachy::tools
