// Answers one request through <tachy/tachy.hpp>, for tests/test_conformance.py.
//
//   run_model MODEL RESULT [OPTION=VALUE...] < FIELDS
//
// A field is a line "NAME TYPE BYTES EXTENT...", and then its bytes. The result is printed as a line of its extents,
// and then its bytes.
#include <cstdint>
#include <deque>
#include <exception>
#include <iostream>
#include <iterator>
#include <sstream>
#include <string>
#include <tachy/tachy.hpp>
#include <vector>

namespace {

// The request points into `memory`.
tachy::Request read_request(std::deque<std::string>& memory) {
  tachy::Request request;
  for (std::string line; std::getline(std::cin, line);) {
    std::istringstream words(line);
    std::string name;
    std::string type;
    std::streamsize size = 0;
    words >> name >> type >> size;
    const std::vector<int64_t> shape(std::istream_iterator<int64_t>(words), {});
    std::string& bytes = memory.emplace_back(size, '\0');
    std::cin.read(bytes.data(), size);
    const void* data = bytes.data();
    if (type == TACHY_BYTES) {
      request.set(name, bytes);
    } else if (type == TACHY_UINT8) {
      request.view(name, static_cast<const uint8_t*>(data), shape);
    } else if (type == TACHY_INT64) {
      request.view(name, static_cast<const int64_t*>(data), shape);
    } else {
      request.view(name, static_cast<const float*>(data), shape);
    }
  }
  return request;
}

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
