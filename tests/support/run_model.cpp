// Answers one request through <tachy/tachy.hpp>, for tests/test_conformance.py.
//
//   run_model MODEL RESULT [OPTION=VALUE...] < FIELDS
//
// The result is printed as a line of its extents, and then its bytes.
#include <exception>

#include "read_request.h"

namespace {

template <class Elements>
void print_bytes(const Elements& elements) {
  const auto size = static_cast<std::streamsize>(elements.size() * sizeof(elements[0]));
  std::cout.write(reinterpret_cast<const char*>(elements.data()), size);
}

}  // namespace

int main(int argc, char** argv) try {
  const tachy::Model model(argv[1], std::vector<std::string>(argv + 3, argv + argc));
  std::deque<std::string> memory;
  const tachy::Array result = model.run(read_request(memory)).at(argv[2]);
  for (const int64_t extent : result.shape) std::cout << extent << ' ';
  std::cout << '\n';
  print_bytes(result.values);
  print_bytes(result.bytes);
  print_bytes(result.text);
} catch (const std::exception& error) {
  std::cerr << error.what() << '\n';
  return 1;
}
