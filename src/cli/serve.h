// `tachy serve` and `tachy replay`.
#pragma once

#include <cstdint>
#include <optional>
#include <string>

#include "runtime/policy.h"
#include "runtime/source.h"
#include "serve/recording.h"
#include "serve/server.h"

namespace tachy::cli {

struct ServeArguments {
  std::string model;
  SourceOptions source;
  serve::ServerOptions server;
  int64_t max_batch = 8;
  std::optional<std::string> record;
};

struct ReplayArguments {
  std::string model;
  SourceOptions source;
  std::string recording;
  std::optional<std::string> show;
};

void run_server(const ServeArguments& arguments, const EngineOptions& options);
void replay(const ReplayArguments& arguments, const EngineOptions& options);

// What a recording says of the engine that made it.
serve::Run describe_run(const std::string& model, const Policy& policy, int64_t max_batch);

}  // namespace tachy::cli
