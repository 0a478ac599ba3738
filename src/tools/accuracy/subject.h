// A model, and the observations to try it on.
#pragma once

#include <functional>
#include <optional>
#include <vector>

#include "engine/engine.h"
#include "engine/ports.h"

namespace tachy::accuracy {

// Both are [chunk, action width].
struct Chunk {
  std::vector<float> normalized;  // As the model gave it, so that the joints weigh alike and no limit hides an error.
  std::vector<float> sent;        // In robot units.
};
// One for each observation.
using Chunks = std::vector<Chunk>;

class Subject {
 public:
  struct Question {
    size_t observation = 0;
    std::optional<uint64_t> seed;  // Of noise in place of its own.
    // Around each entry point that it runs.
    std::function<void(const Ports&)> before = [](const Ports&) {};
    std::function<void(const Ports&)> after = [](const Ports&) {};
  };

  struct Reply {
    Chunk chunk;
    bool saturated = false;
  };

  // Whether it keeps any approximation other than rounding, such as step caching.
  enum class Shortcuts : uint8_t { as_given, none };

  Subject() = default;
  Subject(const Subject&) = delete;
  Subject& operator=(const Subject&) = delete;
  virtual ~Subject() = default;

  [[nodiscard]] virtual size_t size() const = 0;
  virtual nn::WeightSource& weights() = 0;
  virtual Graph graph() = 0;
  // Frees the last model first.
  virtual const Engine& load(const EngineOptions& options, Shortcuts shortcuts, const Progress& progress) = 0;
  virtual Reply answer(const Question& question) = 0;
};

}  // namespace tachy::accuracy
