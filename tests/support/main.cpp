// The main function of every GoogleTest program. A skip fails the run, unless it is for want of a GPU.
#include <gmock/gmock.h>

#include <iostream>
#include <string_view>

namespace {

class SkipWatch : public testing::EmptyTestEventListener {
 public:
  explicit SkipWatch(bool* skipped) : skipped_(skipped) {}

  void OnTestPartResult(const testing::TestPartResult& result) override {
    if (!result.skipped() || std::string_view(result.message()).find("GPU") != std::string_view::npos) return;
    std::cerr << result << "only a missing GPU may skip a test\n";
    *skipped_ = true;
  }

 private:
  bool* skipped_;
};

}  // namespace

int main(int argc, char** argv) {
  testing::InitGoogleMock(&argc, argv);
  bool skipped = false;
  testing::UnitTest::GetInstance()->listeners().Append(new SkipWatch(&skipped));  // Which takes ownership.
  return RUN_ALL_TESTS() != 0 || skipped ? 1 : 0;
}
