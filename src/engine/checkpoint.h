#pragma once

#include <filesystem>
#include <functional>
#include <map>
#include <mutex>
#include <set>
#include <string>
#include <vector>

#include "io/tensors/peft.h"
#include "io/tensors/quantized_weights.h"
#include "nn/weights.h"

namespace tachy {

// The weights in a user's files, under the names that a model asks for. They are mapped, and not read. Some may be
// stored quantised, and some may have LoRA factors, which the plan's set-up merges on the device.
class Checkpoint final : public nn::WeightSource {
 public:
  // Gives a tensor's usual name, where libraries or their releases spell it in several ways.
  using Rename = std::function<std::string(const std::string&)>;
  using Filter = std::function<bool(const std::string&)>;
  // If the files lack a tensor that is a key, it is the one that the value names.
  using Ties = std::map<std::string, std::string>;

  // A safetensors file, the index of several, or a PEFT adapter's, which names its base.
  Checkpoint(const std::filesystem::path& file, io::OtherTypes others, const Rename& rename = {},
             const Ties& ties = {});
  // What was read from such a file, and has been rearranged since.
  Checkpoint(const std::filesystem::path& file, io::ModelWeights weights);
  // The parts of a diffusers folder. Each tensor is named "PART.NAME".
  Checkpoint(const std::filesystem::path& folder, const std::vector<std::string>& parts, io::OtherTypes others,
             const Rename& rename = {}, const Ties& ties = {});

  // Forgets tensors that the model has no use for. A quantised copy still holds those that are `set_aside`.
  void drop(const Filter& is_unused);
  void set_aside(const Filter& is_wanted_elsewhere);
  // Takes these tensors, under their usual names, in place of any that it has. `source` is for messages.
  void replace(const io::ModelWeights& given, const std::string& source);
  void add_lora(const std::multimap<std::string, io::LoraFactors>& factors);
  // A forward pass is the only list of a model's tensors. This writes a small one, and throws unless the files hold
  // exactly what that asks for.
  void check_against(const std::function<void(Graph&)>& forward);

  Value load(Graph& graph, const std::string& name, const Shape& shape) override;
  // Of `settings`, and of the tensors' names, types and contents. The first call reads every byte. Calibration files
  // hold it, so it must stay as docs/guides/accuracy.md defines it. Any thread may ask for it.
  std::string fingerprint() override;
  // Of the tensors' names, types and shapes alone. That is enough for a calibration that holds only precisions.
  [[nodiscard]] std::string layout() const;
  [[nodiscard]] std::optional<StoredPrecision> stored_precision() const override { return weights_.run_as; }

  [[nodiscard]] const io::Tensors& tensors() const { return weights_.tensors; }
  // These throw if it is missing.
  [[nodiscard]] const HostTensor& tensor(const std::string& name) const;
  [[nodiscard]] const Shape& matrix_shape(const std::string& name) const;
  // The tensors that no graph has asked for.
  [[nodiscard]] std::vector<std::string> unasked() const;
  [[nodiscard]] bool has_codes() const { return !weights_.matrices.empty(); }
  [[nodiscard]] bool has_lora() const { return !factors_.empty(); }
  [[nodiscard]] const std::string& origin() const { return origin_; }

  // For a file that keeps a model's tensors under a prefix: from the name that is asked for to the one in the file.
  Rename stored_name;
  std::string settings;  // Those that change the activations that a calibration has seen.

  // What a quantised copy needs besides the weights that the model reads.
  struct Extras {
    std::filesystem::path folder;                   // Which holds the configuration.
    std::vector<std::filesystem::path> subfolders;  // Of that one, with tokenizers and further configurations.
    io::Tensors tensors;
    std::map<std::string, std::string> tied_heads;  // By the embedding table that each is tied to.
  } extras;

 private:
  [[nodiscard]] std::string list_contents() const;
  void adopt(const io::ModelWeights& stored, const Rename& rename, const Ties& ties);

  std::string origin_;  // For messages.
  io::ModelWeights weights_;
  std::multimap<std::string, io::LoraFactors> factors_;
  std::set<std::string> asked_;
  std::once_flag fingerprinted_;
  std::string fingerprint_;
};

}  // namespace tachy
