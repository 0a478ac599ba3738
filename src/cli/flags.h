// Flags that several commands share. CLI11 is slow to compile, so few files include this one.
#pragma once

#include <CLI/CLI.hpp>

#include "engine/engine.h"
#include "runtime/language_model.h"
#include "runtime/source.h"

namespace tachy::cli {

inline constexpr auto kModelHelp = "A π0.5 or π0 checkpoint folder, the id of one in the hub's cache, or demo";

void add_device_flags(CLI::App& command, EngineOptions& options);
// --precision, with `usual` as its help's default, and --override.
void add_precision_flags(CLI::App& command, EngineOptions& options, const std::string& usual);
void add_calibration_flag(CLI::App& command, EngineOptions& options);
// All of those.
void add_engine_flags(CLI::App& command, EngineOptions& options);
void add_source_flags(CLI::App& command, SourceOptions& options);
// --context and --kv-bits.
void add_language_flags(CLI::App& command, LanguageOptions& options);

}  // namespace tachy::cli
