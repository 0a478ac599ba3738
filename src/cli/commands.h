// Each command and its arguments. A command prints its result on stdout, and throws if it fails.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "engine/engine.h"
#include "runtime/language_model.h"
#include "runtime/source.h"
#include "tasks/chat/chat.h"

namespace tachy::cli {

struct ActArguments {
  std::string model;
  std::vector<std::string> images;  // NAME=FILE
  std::string state;
  std::optional<std::string> prompt;
  std::optional<std::string> noise;
  uint64_t seed = 0;
  std::optional<std::string> previous;
  int64_t delay = 0;
  std::optional<int64_t> horizon;
  std::optional<std::string> out;
  SourceOptions source;
};

struct ChatArguments {
  std::string model;
  std::optional<std::string> prompt;
  std::optional<std::string> system;
  bool raw = false;
  ChatRequest settings;  // Of every request; it has no messages.
  LanguageOptions language;
};

// A model and the size of its requests, for the commands that make up their own inputs.
struct WorkloadArguments {
  std::string model;  // "pi05" for random weights, or a checkpoint folder.
  std::optional<int64_t> views;
  std::optional<int64_t> tokens;
  std::optional<int64_t> min_tokens;
  std::optional<int64_t> chunk;
  std::optional<std::string> frame;
  int64_t batch = 1;
  bool continued = false;  // Whether requests continue a previous chunk.
  SourceOptions source;
  // Of a language model.
  int64_t cached = 1024;
  int64_t prefill = 4096;
  std::optional<int64_t> layers;
  LanguageOptions language;
  // Of Cosmos3.
  int64_t resolution = 480;
  std::optional<std::string> compute_steps;
  // Of FLUX.
  std::optional<int64_t> steps;
};

struct BenchArguments {
  int64_t requests = 0;  // The model's usual number.
  bool json = false;
  bool profile = false;
  std::optional<std::string> trace;
};

void act(const ActArguments& arguments, const EngineOptions& options);
void chat(const ChatArguments& arguments, const EngineOptions& options);
void inspect(const std::string& model, const SourceOptions& source);
void plan(const WorkloadArguments& arguments, const std::optional<std::string>& gpu, const EngineOptions& options);
void bench(const WorkloadArguments& arguments, BenchArguments bench, const EngineOptions& options);
void doctor();
void bench_quant(bool json, const EngineOptions& options);
void bench_language(const WorkloadArguments& arguments, const BenchArguments& bench, const EngineOptions& options);
void bench_clips(const WorkloadArguments& arguments, const BenchArguments& bench, const EngineOptions& options);
void bench_pictures(const WorkloadArguments& arguments, const BenchArguments& bench, const EngineOptions& options);
void tune(const WorkloadArguments& arguments, const EngineOptions& options);
std::filesystem::path tune_quant(const cuda::Options& options);
void verify(const WorkloadArguments& arguments, bool all_lengths, const EngineOptions& options);

}  // namespace tachy::cli
