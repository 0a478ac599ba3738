// What a real checkpoint does not do on demand: a load that lasts until it is let go, and a short grace.
#include "serve/openpi/roster.h"

#include <gmock/gmock.h>

#include <future>
#include <semaphore>

#include "serve/stand_in_policy.h"

namespace tachy::serve {
namespace {

using testing::ElementsAre;
using testing::Pair;

class RosterTest : public testing::Test {
 protected:
  RosterTest() { roster.open(policy("a")); }

  LoadedPolicy policy(const std::string& identity) {
    const auto memory = std::make_shared<int>();
    memories[identity] = memory;
    return stand_in_policy(identity, [memory](auto /*batch*/) { return std::vector<Outcome>(); });
  }
  LoadedPolicy load_when_let(const LoadRequest& request) {
    may_finish.acquire();
    if (request.at("model") == "huge") throw std::bad_alloc();
    return policy(request.at("model"));
  }
  std::future<LoadResult> begin(const std::string& identity) {
    const auto result = std::make_shared<std::promise<LoadResult>>();
    roster.load({{"model", identity}}, [result](const LoadResult& value) { result->set_value(value); });
    return result->get_future();
  }
  LoadResult load(const std::string& identity) {
    std::future<LoadResult> result = begin(identity);
    may_finish.release();
    return result.get();
  }
  int refusal(const std::string& identity) try {
    begin(identity);
    return 0;
  } catch (const ApiError& error) {
    return error.status;
  }

  std::map<std::string, std::weak_ptr<int>> memories;
  std::counting_semaphore<> may_finish{0};
  std::counting_semaphore<> freed{0};
  Roster roster{{.load = std::bind_front(&RosterTest::load_when_let, this), .grace = std::chrono::milliseconds(10)},
                [this](std::string_view kind, std::string_view /*message*/) {
                  if (kind == "freed") freed.release();
                }};
};

TEST_F(RosterTest, TheOldPolicyServesDuringALoadAndASecondLoadIsRefused) {
  std::future<LoadResult> result = begin("b");
  EXPECT_EQ(roster.hold()->identity, "a");
  EXPECT_EQ(refusal("c"), 409);
  may_finish.release();
  EXPECT_EQ(result.get().previous, "a");
  EXPECT_EQ(roster.hold()->identity, "b");
}

TEST_F(RosterTest, APolicyIsFreedAfterItsLastClientAndTheirNumberIsBounded) {
  Roster::Hold a = roster.hold();
  load("b");
  const Roster::Hold b = roster.hold();
  load("c");
  EXPECT_EQ(refusal("d"), 409);
  EXPECT_THAT(roster.census().holds, ElementsAre(Pair("a", 1), Pair("b", 1), Pair("c", 0)));
  EXPECT_EQ(roster.hold("a"), a);

  a.reset();
  freed.acquire();
  EXPECT_TRUE(memories.at("a").expired());
  EXPECT_FALSE(memories.at("b").expired());
  EXPECT_EQ(roster.hold("a")->identity, "c");
  EXPECT_EQ(load("d").identity, "d");
}

TEST_F(RosterTest, GoingBackToAPolicyInUseKeepsOneCopy) {
  const Roster::Hold a = roster.hold();
  load("b");
  EXPECT_EQ(load("a").previous, "b");
  EXPECT_EQ(roster.hold(), a);
  EXPECT_TRUE(memories.at("a").expired());  // The second copy's.
}

TEST_F(RosterTest, AFailedLoadChangesNothing) {
  EXPECT_EQ(load("huge").error.value().status, 500);
  EXPECT_THAT(roster.census().holds, ElementsAre(Pair("a", 0)));
  EXPECT_EQ(load("b").identity, "b");
}

TEST_F(RosterTest, StoppingAnswersALoadAtOnceAndNeverServesIt) {
  std::future<LoadResult> result = begin("b");
  roster.stop();
  EXPECT_EQ(result.get().error.value().status, 503);
  EXPECT_TRUE(roster.is_loading());
  EXPECT_EQ(refusal("c"), 503);
  may_finish.release();
  while (roster.is_loading()) std::this_thread::yield();
  EXPECT_THAT(roster.census().holds, ElementsAre(Pair("a", 0)));
}

}  // namespace
}  // namespace tachy::serve
