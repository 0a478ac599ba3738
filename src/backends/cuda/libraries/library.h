// NVIDIA's libraries are opened at run time, and the few functions that tachy calls are declared by hand. So the build
// needs no toolkit, and the program starts where there is none.
#pragma once

#include <functional>
#include <string>
#include <vector>

namespace tachy::cuda {

inline constexpr auto kToolkitFolder = "/usr/local/cuda/lib64/";

// It stays open until the process ends.
class Library {
 public:
  using Explain = std::function<std::string(const Library&, int status)>;

  // Opens the first of `files` that the loader or the toolkit's folder has. `fix` ends the message if there is none.
  Library(const std::vector<std::string>& files, const char* fix, Explain explain);

  [[nodiscard]] void* find(const char* name) const;
  [[noreturn]] void fail(const char* name, int status) const;

 private:
  void* handle_ = nullptr;
  const char* fix_;
  Explain explain_;
};

// `name` is a function from a status to its text.
Library::Explain explain_by(const char* name);

// A function that returns zero on success.
template <class... Args>
class Function {
 public:
  Function(const Library& library, const char* name)
      : library_(library), name_(name), call_(reinterpret_cast<int (*)(Args...)>(library.find(name))) {}

  void operator()(Args... args) const {
    if (const int status = call_(args...)) library_.fail(name_, status);
  }
  // Returns the status instead of throwing.
  int attempt(Args... args) const { return call_(args...); }

 private:
  const Library& library_;
  const char* name_;
  int (*call_)(Args...);
};

}  // namespace tachy::cuda
