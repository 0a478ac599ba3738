#include "io/file.h"

#include <sys/stat.h>

#include "core/write_file.h"
#include "support/files.h"

namespace tachy::io {
namespace {

TEST(File, AReaderKeepsTheOldContentsWhileAFileIsReplaced) {
  test::TemporaryFolder folder;
  const auto path = folder.write("file", "old");
  const MappedFile before = map_file(path);
  write_file(path, "newer");
  EXPECT_EQ(before.bytes(), "old");
  EXPECT_EQ(map_file(path).bytes(), "newer");
  EXPECT_EQ(std::distance(std::filesystem::directory_iterator(folder.path()), {}), 1);
}

TEST(File, APipeIsNeitherWaitedForNorReplaced) {
  const test::TemporaryFolder folder;
  const auto pipe = folder.path() / "pipe";
  ASSERT_EQ(mkfifo(pipe.c_str(), 0600), 0);
  EXPECT_THAT([&] { map_file(pipe); }, test::FailsWith("not a regular file"));
  EXPECT_THAT([&] { write_file(pipe, "x"); }, test::FailsWith("not a regular file"));
}

}  // namespace
}  // namespace tachy::io
