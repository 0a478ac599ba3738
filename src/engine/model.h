// The one interface between models and everything that uses them. docs/adding-a-model.md walks through a family.
#pragma once

#include <filesystem>
#include <memory>
#include <string>
#include <vector>

#include "engine/options.h"
#include "engine/runner.h"
#include "engine/workload.h"

namespace tachy {

struct Result {
  std::vector<Field> fields;  // Arrays are row-major. The command line writes the first to --out.
  std::string remark;         // What the command line adds to that one's shape, such as " at 10 fps".
};

// A checkpoint or a preset, with the options that it was opened with. It holds no device. After an error that is no
// DeviceError, it takes the next request as usual.
class Model {
 public:
  explicit Model(Options options) : options_(std::move(options)) {}
  Model(const Model&) = delete;
  Model& operator=(const Model&) = delete;
  virtual ~Model() = default;

  // Answers one request. It has the runner load whatever that needs, and tells the runner's reporter of any warning.
  virtual Result run(Fields request, Runner& runner) = 0;
  // If one graph serves all its requests, it has the runner load that now. Returns what a client must know beyond the
  // option tables, as a JSON object.
  virtual std::string prepare(Runner& /*runner*/) { return "{}"; }
  // As much of that as is known without loading anything.
  [[nodiscard]] virtual std::string metadata() const { return "{}"; }
  // The graph of its usual requests.
  virtual Blueprint blueprint() = 0;
  // Lines for `tachy inspect`: a subject in the first 11 columns, and then what there is to say of it.
  virtual std::vector<std::string> describe(const Reporter& reporter) = 0;
  // The model must outlive both.
  virtual std::unique_ptr<Workload> workload(Workload::Purpose purpose) = 0;
  virtual Samples samples(const std::filesystem::path& data, const Reporter& reporter) = 0;

 protected:
  // How many samples to take.
  [[nodiscard]] size_t sample_count(size_t usual) const { return options_.integer(kSamples).value_or(usual); }

  const Options options_;
};

// What the requests and results of several families have in common.
struct Task {
  std::string_view name;     // Such as "policy".
  std::string_view noun;     // Such as "a robot policy".
  std::string_view command;  // The one that answers a request, such as "act".
  std::string_view summary;  // That command's help.
  std::string_view out;      // The form of its --out, such as "FILE.wav|FILE.npy". Empty if the command is handwritten.
  OptionTable options;
  // A .npy or .png file holds a result's first field. This gives the contents of a file with any other extension,
  std::string (*encode)(const Result& result, std::string_view extension) = nullptr;
  // and this throws before the work if that cannot succeed.
  void (*check_file)(std::string_view extension) = nullptr;
  // Whether the command also takes a folder or a video as the field "image", and answers each image in turn.
  bool maps_images = false;
  bool has_large_results = false;  // Then a JSON reply holds arrays in base64, and not as nested lists.
};

struct Source;

struct Family {
  std::string_view name;  // As a list of the models that run shows it.
  const Task& task;
  // Whether a folder or a file claims to be of this family. `open` may still refuse it.
  bool (*recognises)(const std::filesystem::path& path) = nullptr;
  std::unique_ptr<Model> (*open)(const Source& source, const Options& options) = nullptr;
  std::vector<std::string_view> presets;  // Names that stand for random weights of the published sizes.
  OptionTable options;                    // Beyond its task's.

  // Its own and its task's.
  [[nodiscard]] OptionTable options_to(Option::Use use) const;
  // What the libraries and the servers say of a model, as JSON. `metadata` is from `Model::prepare`.
  [[nodiscard]] std::string description(std::string_view metadata) const;
};

// A model that has been found.
struct Source {
  const Family& family;
  std::string name;            // As the user gave it.
  std::filesystem::path path;  // Empty for a preset.

  [[nodiscard]] bool is_preset() const { return path.empty(); }
  [[nodiscard]] std::unique_ptr<Model> open(const Options& options) const;
  // As the class that all models of its task derive from.
  template <class TaskModel>
  [[nodiscard]] std::unique_ptr<TaskModel> open_as(const Options& options) const {
    return std::unique_ptr<TaskModel>(&dynamic_cast<TaskModel&>(*open(options).release()));
  }
};

// `Family::open`, for a class that is made from the same arguments.
template <class FamilyModel>
std::unique_ptr<Model> open(const Source& source, const Options& options) {
  return std::make_unique<FamilyModel>(source, options);
}

// Those of a table that have this use.
OptionTable options_to(Option::Use use, OptionTable table);

// A string of a JSON file. It is empty if the file or the key is missing.
std::string setting_in(const std::filesystem::path& file, const std::string& key);
// What transformers and diffusers call the model in a folder.
inline std::string model_type(const std::filesystem::path& folder) {
  return setting_in(folder / "config.json", "model_type");
}
inline std::string pipeline_class(const std::filesystem::path& folder) {
  return setting_in(folder / "model_index.json", "_class_name");
}

}  // namespace tachy
