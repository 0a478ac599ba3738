#include "engine/calibration.h"

#include "fuzz/fuzz.h"

void tachy::fuzz::read(std::string_view input) {
  const auto file = workspace() / "calibration.json";
  const Calibration calibration = read_calibration(write(file, input));
  for (const Site& site : calibration.sites) std::ignore = short_name(site);
  require(!digest_of(calibration).empty());
}
