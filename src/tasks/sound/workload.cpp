#include "tasks/sound/workload.h"

#include <utility>

#include "core/percentile.h"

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
  void restart(Runner& /*runner*/) override { text_ms_ = step_ms_ = decode_ms_ = {}; }

  Job next() override {
    return [this](Runner& runner, const Variation& /*variation*/) {
      SoundRequest request = request_;
      request.noise = {model_.spec().noise_width, request.seed = ++seed_};
      const auto start = Clock::now();
      std::optional<double> first_ms;  // When the first step starts,
      double last_ms = 0;              // and when the last has ended.
      int64_t steps = 1;
      const Progress others = std::exchange(runner.reporter.progress, [&](auto task, int64_t /*done*/, int64_t total) {
        if (task != kDenoising) return;
        last_ms = ms_since(start);
        first_ms = first_ms.value_or(last_ms);
        steps = total;
      });
      model_.generate(request, runner);
      runner.reporter.progress = others;
      text_ms_.push_back(first_ms.value());
      step_ms_.push_back((last_ms - *first_ms) / static_cast<double>(steps));
      decode_ms_.push_back(ms_since(start) - last_ms);
      return Output{};
    };
  }

  Figures figures(const std::vector<double>& sorted_ms, Runner& /*runner*/) override {
    return {{"seconds", request_.seconds},
            {"steps", request_.steps},
            {"text_ms", percentile(text_ms_, 50)},
            {"step_ms", percentile(step_ms_, 50)},
            {"decode_ms", percentile(decode_ms_, 50)},
            {"total_s", percentile(sorted_ms, 50) / 1e3}};
  }

 private:
  SoundModel& model_;
  SoundRequest request_;
  uint64_t seed_ = 0;
  std::vector<double> text_ms_, step_ms_, decode_ms_;
};

}  // namespace

std::unique_ptr<Workload> made_up_requests(SoundModel& model, SoundRequest request) {
  return std::make_unique<Sounds>(model, std::move(request));
}

}  // namespace tachy::sound
