// Plays an episode through <tachy/tachy.hpp>, for tests/python/test_episode.py.
//
//   run_episode MODEL STEP... < REQUESTS
//
// A step is a tick to act at, such as "4", or one to observe, such as "o5". Each takes a request, and prints a line:
// the actions, or else the error.
#include <exception>
#include <iomanip>

#include "read_request.h"

int main(int argc, char** argv) try {
  const tachy::Policy policy(argv[1], {"device=cpu", "quiet=true"});
  tachy::Episode episode(policy);
  for (const std::string& step : std::vector<std::string>(argv + 2, argv + argc)) {
    std::deque<std::string> memory;
    const tachy::Request request = read_request(memory);
    try {
      if (step[0] == 'o') {
        episode.observe(std::stoll(step.substr(1)), request);
      } else {
        for (const float value : episode.act(std::stoll(step), request).values)
          std::cout << std::setprecision(9) << value << ' ';
      }
    } catch (const tachy::Error& error) {
      std::cout << error.what();
    }
    std::cout << '\n';
  }
} catch (const std::exception& error) {
  std::cerr << error.what() << '\n';
  return 1;
}
