#pragma once

#include <memory>

#include "tasks/sound/sound_model.h"

namespace tachy::sound {

// Requests like this one, each with other noise. They are timed from token ids on the host to samples on the host.
std::unique_ptr<Workload> made_up_requests(SoundModel& model, SoundRequest request);

}  // namespace tachy::sound
