#include "io/process.h"

#include <gtest/gtest.h>
#include <sys/wait.h>

#include "support/files.h"

namespace tachy::io {
namespace {

std::string output_of(Process& process, size_t most = 100) {
  std::vector<uint8_t> bytes(most);
  bytes.resize(process.read(bytes));
  return {bytes.begin(), bytes.end()};
}

TEST(Process, PassesArgumentsAsTheyAre) {
  Process process({"printf", "%s|", "a b", "$HOME;'*"}, "");
  EXPECT_EQ(output_of(process), "a b|$HOME;'*|");
  EXPECT_EQ(process.complaint(), "");
}

TEST(Process, IsNotStoppedByALongComplaint) {
  Process process({"sh", "-c", "seq 500000 >&2; printf done"}, "");
  EXPECT_EQ(output_of(process), "done");
  EXPECT_EQ(process.complaint(), "1");
}

TEST(Process, NamesASilentFailure) {
  Process failed({"false"}, "");
  EXPECT_EQ(output_of(failed), "");
  EXPECT_EQ(failed.complaint(), "false ended with status 1");
  Process killed({"sh", "-c", "kill -9 $$"}, "");
  EXPECT_EQ(output_of(killed), "");
  EXPECT_EQ(killed.complaint(), "sh was ended by signal 9");
}

TEST(Process, LeavesNoChildBehind) {
  {
    Process endless({"yes"}, "");
    EXPECT_EQ(output_of(endless, 4), "y\ny\n");
  }
  EXPECT_EQ(waitpid(-1, nullptr, WNOHANG), -1);
}

TEST(Process, GivesTheAdviceIfThereIsNoSuchProgram) {
  EXPECT_THAT([] { Process({"tachy-absent"}, "install it"); },
              test::FailsWith("tachy-absent is not on the PATH; install it"));
}

}  // namespace
}  // namespace tachy::io
