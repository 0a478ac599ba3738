#include "io/tensors/npy.h"

#include "io/file.h"
#include "support/files.h"

namespace tachy::io {
namespace {

// Files that NumPy itself writes and reads are in the command line's tests.
TEST(Npy, ReadsWhatItWroteAndNoShorterFile) {
  test::TemporaryFolder folder;
  const std::vector<float> values{1, 2, 3, 4, 5, -0.25};
  write_npy(folder.path() / "whole.npy", values, 3);
  EXPECT_EQ(read_npy(folder.path() / "whole.npy", 2, 3), values);
  EXPECT_THAT([&] { read_npy(folder.path() / "whole.npy", 3, 2); }, test::FailsWith("(2,3); expected (3,2)"));

  const std::string whole(map_file(folder.path() / "whole.npy").bytes());
  for (size_t size = 0; size < whole.size(); ++size) {
    EXPECT_THROW(read_npy(folder.write("part.npy", whole.substr(0, size)), 2, 3), Error) << size;
  }
}

TEST(Npy, RowsMayBeLeftOpen) {
  test::TemporaryFolder folder;
  const std::vector<float> values{1, 2, 3, 4, 5, 6};
  write_npy(folder.path() / "a.npy", values, 2);
  EXPECT_EQ(read_npy(folder.path() / "a.npy", std::nullopt, 2), values);
  EXPECT_THAT([&] { return read_npy(folder.path() / "a.npy", std::nullopt, 3); }, test::FailsWith("has shape (3,2)"));
}

}  // namespace
}  // namespace tachy::io
