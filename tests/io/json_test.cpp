#include "io/json.h"

#include "support/files.h"

namespace tachy::io {
namespace {

using test::FailsWith;

TEST(Json, MembersKeepTheFilesOrder) {
  const auto members = Json::parse(R"({"wrist": 1, "base": 2})", "f").members();
  EXPECT_THAT(members, testing::ElementsAre(testing::Key("wrist"), testing::Key("base")));
}

TEST(Json, NullCountsAsAbsent) { EXPECT_FALSE(Json::parse(R"({"a": null})", "f").find("a")); }

TEST(Json, AWholeNumberMayHaveAPoint) {
  EXPECT_EQ(Json::parse("16.0", "f").integer(1, 99), 16);
  EXPECT_THAT([] { return Json::parse("1e300", "f").integer(1, 99); }, FailsWith("a whole number"));
}

TEST(Json, ComplaintsNameTheFileAndThePlace) {
  const Json step = Json::parse(R"({"steps": [0, {"size": 7.5}]})", "f.json")["steps"].items()[1];
  EXPECT_THAT([&] { return step["size"].integer(1, 9); },
              FailsWith("f.json: steps[1].size is 7.5; expected a whole number from 1 to 9"));
  EXPECT_THAT([&] { return step["name"]; }, FailsWith("f.json: steps[1].name is missing"));
  EXPECT_THAT([] { Json::parse("{\n,}", "f.json"); }, FailsWith("line 2"));
}

TEST(Json, AKeyMayStandOnceInEachObject) {
  EXPECT_EQ(Json::parse(R"({"a": {"a": 1, "b": 2}, "b": 3})", "f")["b"].number(), 3);
  EXPECT_THAT([] { Json::parse(R"({"a": {"b": 1}, "a": 2})", "f"); }, FailsWith("f has the key \"a\" twice"));
}

// In quadratic time, it would take minutes.
TEST(Json, LargeObjectsAndListsAreReadAndSearched) {
  constexpr int kCount = 200'000;
  std::string members;
  std::string items;
  for (int i = kCount; i > 0; --i) {
    members += fmt::format(R"("{0}": {0}, )", i);
    items += "{}, ";
  }
  const Json large = Json::parse("{" + members + R"("list": [)" + items + "{}]}", "f");
  for (int i = 1; i <= kCount; ++i) ASSERT_EQ(large[std::to_string(i)].number(), i);
  EXPECT_FALSE(large.find("0"));
  EXPECT_EQ(large["list"].items().size(), kCount + 1);
  EXPECT_EQ(large.members().front().first, std::to_string(kCount));
}

TEST(Json, DeepNestingIsRefused) {
  const std::string deep = std::string(100'000, '[') + std::string(100'000, ']');
  EXPECT_THAT([&] { return Json::parse(deep, "f").number(); }, FailsWith("levels deep"));
}

}  // namespace
}  // namespace tachy::io
