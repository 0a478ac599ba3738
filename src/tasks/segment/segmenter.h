// Segmentation: an image and a prompt in, a mask for each object that matches out.
#pragma once

#include <span>

#include "engine/model.h"
#include "tasks/segment/prompt.h"

namespace tachy::segment {

extern const Task kTask;

// Everything that a model proposes for a prompt, however unlikely.
struct Candidates {
  std::vector<float> scores;
  std::vector<float> boxes;  // [candidates, 4]: left, top, right and bottom, in fractions of the image's sides.
};

// A family supplies three stages. Each leaves in the runner's graph what the next one needs.
class Segmenter : public Model {
 public:
  Result run(Fields request, Runner& runner) final;
  std::string prepare(Runner& runner) final;
  std::unique_ptr<Workload> workload(Workload::Purpose purpose) final;
  Samples samples(const std::filesystem::path& data, const Reporter& reporter) final;

 protected:
  // How many masks a call of `masks` makes at most.
  static constexpr int64_t kMasksAtOnce = 8;

  using Model::Model;

  [[nodiscard]] virtual int64_t mask_side() const = 0;
  // Throws if the model cannot take it.
  virtual void check(const Prompt& prompt) const = 0;

  virtual void encode(const io::Image& image, Runner& runner) const = 0;
  virtual Candidates detect(const Prompt& prompt, Runner& runner) const = 0;
  // The probabilities [chosen, side, side] of some of those candidates.
  virtual std::vector<float> masks(std::span<const int32_t> chosen, Runner& runner) const = 0;

 private:
  class Requests;

  // Runs every stage, with and without an example. The masks are of the `chosen`, or else it chooses the best.
  Output probe(const io::Image& image, const std::string& text, std::vector<int32_t>& chosen, Runner& runner);
};

}  // namespace tachy::segment
