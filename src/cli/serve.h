// `tachy serve` and `tachy replay`.
#pragma once

#include <cstdint>
#include <optional>
#include <string>

#include "runtime/language_model.h"
#include "runtime/source.h"
#include "serve/openpi/server.h"
#include "tasks/image/generator.h"
#include "tasks/policy/policy.h"
#include "tasks/policy/recording/recording.h"

namespace tachy::cli {

struct ServeArguments {
  std::string model;
  serve::ServerOptions server;
  // Of a policy.
  SourceOptions source;
  int64_t max_batch = 8;
  std::optional<std::string> record;
  // Of a language model.
  LanguageOptions language;
  // Of a painter.
  PainterOptions painter;
  std::string size = "1024x1024";
  // Of either of those.
  std::optional<std::string> name;
};

struct ReplayArguments {
  std::string model;
  SourceOptions source;
  std::string recording;
  std::optional<std::string> show;
};

void serve_policy(const ServeArguments& arguments, const EngineOptions& options);
void serve_language_model(const ServeArguments& arguments, const EngineOptions& options);
void serve_painter(const ServeArguments& arguments, const EngineOptions& options);
void replay(const ReplayArguments& arguments, const EngineOptions& options);

// What a recording says of the engine that made it.
serve::Run describe_run(const std::string& model, const Policy& policy, int64_t max_batch);

}  // namespace tachy::cli
