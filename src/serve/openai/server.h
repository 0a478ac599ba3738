// A model behind /v1/run, /healthz and /metrics, and behind OpenAI's HTTP API if that has routes for its task.
#pragma once

#include <string>

#include "engine/model.h"
#include "serve/transport/common.h"

namespace tachy::serve {

// Listens, has the runner load the model, and answers on this thread until SIGTERM or SIGINT. `name` is what clients
// call the model. The runner's log is called from any thread, and is also told when the server is "listening" and when
// it is "ready".
void run_openai_server(ServerOptions options, const std::string& name, const Family& family, Model& model,
                       Runner& runner);

}  // namespace tachy::serve
