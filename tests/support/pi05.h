// π0.5 and π0 of any size, with SYNTHETIC weights.
#pragma once

#include "models/pi05/family.h"

namespace tachy::test {

inline std::unique_ptr<PolicyModel> random_pi05(const pi05::Config& c) {
  pi05::Saved saved(c.variant);
  saved.config = c;
  saved.spec.settings = {c.image_size,  c.chunk,  c.action_width,
                         c.state_width, c.steps,  saved.spec.settings.takes_state,
                         c.border,      c.centred};
  return pi05::make_model(saved, {});
}

inline Graph pi05_graph(const pi05::Config& config, const RequestRange& range) {
  return random_pi05(config)->blueprint_for(range).write();
}

// On a device.
class LoadedPi05 : public Runner {
 public:
  LoadedPi05(const pi05::Config& config, const RequestRange& range, const EngineOptions& options = {Device::cpu})
      : Runner(options), model_(random_pi05(config)), actions_(model_->load(range, *this)) {}

  std::vector<float> act(const ActionRequest& request) { return actions_.answer(request, *this).actions; }
  std::vector<Outcome> act_together(std::span<const ActionRequest> requests) {
    return actions_.act_together(requests, *this);
  }

  [[nodiscard]] size_t entry_for(std::span<const ActionRequest> batch) const {
    return actions_.entry_for(batch, *this);
  }

  // In another executor of the same plan.
  std::vector<float> act(const ActionRequest& request, Executor& other) {
    other_ = &other;
    std::vector<float> actions = act(request);
    other_ = nullptr;
    return actions;
  }

 private:
  Executor& executor() override { return other_ != nullptr ? *other_ : Runner::executor(); }

  std::unique_ptr<PolicyModel> model_;
  ActionModel actions_;
  Executor* other_ = nullptr;
};

}  // namespace tachy::test
