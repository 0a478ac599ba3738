// A request from standard input. A field is a line "NAME TYPE BYTES EXTENT...", and then its bytes. An empty line ends
// the request, and so does the end of the input.
#pragma once

#include <cstdint>
#include <deque>
#include <iostream>
#include <iterator>
#include <sstream>
#include <string>
#include <tachy/tachy.hpp>
#include <vector>

// The request points into `memory`.
inline tachy::Request read_request(std::deque<std::string>& memory) {
  tachy::Request request;
  for (std::string line; std::getline(std::cin, line) && !line.empty();) {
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
