#include "tasks/sound/workload.h"

#include <utility>

#include "core/percentile.h"
#include "engine/denoising_times.h"

namespace tachy::sound {
namespace {

class Sounds final : public Workload {
 public:
  Sounds(SoundModel& model, SoundRequest request) : model_(model), request_(std::move(request)) {
    request_.is_made_up = true;
    blueprint = model.blueprint_for(request_);
    requests = 5;
  }

  void tour(Runner& runner) override {
    SoundRequest request = request_;
    request.is_tour = true;
    model_.generate(request, runner);
  }
  [[nodiscard]] size_t main_entry(const Runner& /*runner*/) const override { return model_.spec().main_entry; }
  void restart(Runner& /*runner*/) override { times_ = {}; }

  Job next() override {
    return [this](Runner& runner, const Variation& /*variation*/) {
      SoundRequest request = request_;
      request.noise = {model_.spec().noise_width, request.seed = ++seed_};
      times_.measure(runner, kDenoising, [&] { model_.generate(request, runner); });
      return Output{};
    };
  }

  Figures figures(const std::vector<double>& sorted_ms, Runner& /*runner*/) override {
    return {{"seconds", request_.seconds},
            {"steps", request_.steps},
            {"text_ms", percentile(times_.text_ms, 50)},
            {"step_ms", percentile(times_.step_ms, 50)},
            {"decode_ms", percentile(times_.decode_ms, 50)},
            {"total_s", percentile(sorted_ms, 50) / 1e3}};
  }

 private:
  SoundModel& model_;
  SoundRequest request_;
  uint64_t seed_ = 0;
  DenoisingTimes times_;
};

}  // namespace

std::unique_ptr<Workload> made_up_requests(SoundModel& model, SoundRequest request) {
  return std::make_unique<Sounds>(model, std::move(request));
}

}  // namespace tachy::sound
