// The names of a folder's frames, one on each line. Their order does not depend on the order of the listing.
#include <sstream>

#include "fuzz/fuzz.h"
#include "io/video/frame_order.h"

void tachy::fuzz::read(std::string_view input) {
  std::istringstream lines{std::string(input)};
  std::vector<std::filesystem::path> paths;
  for (std::string name; std::getline(lines, name);) paths.emplace_back("frames/" + name.substr(0, 255));
  require(io::order_frames(paths) == io::order_frames({paths.rbegin(), paths.rend()}));
}
