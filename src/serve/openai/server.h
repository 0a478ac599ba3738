// A language model or a painter behind OpenAI's HTTP API, with /healthz and /metrics on the same port.
#pragma once

#include <functional>
#include <memory>
#include <string>

#include "serve/transport/common.h"
#include "tasks/chat/chat.h"
#include "tasks/image/generator.h"

namespace tachy::serve {

// Listens, calls `load`, and answers on this thread until SIGTERM or SIGINT. `name` is what clients call the model.
// `log` is called from any thread, and is also told when the server is "listening" and when it is "ready".
void run_openai_server(ServerOptions options, const std::string& name,
                       const std::function<std::unique_ptr<Chat>()>& load, const Log& log);

// The same for a painter, which it loads by drawing one step of a picture of the usual size.
void run_openai_server(ServerOptions options, const std::string& name, Painter& painter, PictureSize usual_size,
                       const Progress& loading, const Log& log);

}  // namespace tachy::serve
