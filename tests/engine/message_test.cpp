#include "engine/request/message.h"

#include "io/text/printable.h"
#include "support/files.h"

namespace tachy::wire {
namespace {

using namespace std::string_literals;
using test::FailsWith;

std::function<void()> reading(const std::string& bytes) {
  return [bytes] { const Message message(bytes); };
}

std::string with_array(const std::string& data, const std::string& type, const Shape& shape) {
  MessageWriter writer;
  writer.map(1).text("x").map(4).binary("__ndarray__").integer(1).binary("data").binary(data);
  writer.binary("dtype").text(type).binary("shape").list(shape.size());
  for (const int64_t extent : shape) writer.integer(extent);
  return writer.take();
}

TEST(Message, PointsIntoItsBytes) {
  const std::string bytes = with_array("abcdef", "|u1", {1, 2, 3});
  const Message message(bytes);
  const auto& array = std::get<ArrayView>(message.fields()[0].value);
  EXPECT_EQ(describe(array), "uint8 [1, 2, 3]");
  EXPECT_EQ(array.data, &bytes[bytes.find("abcdef")]);
}

TEST(Message, RefusesAnArrayThatIsNotWhatItSays) {
  EXPECT_THAT(reading(with_array("abc", "<f4", {1})),
              FailsWith("'x' has 3 bytes of data, which do not make float32 [1]"));
  EXPECT_THAT(reading(with_array("", "|u1", {int64_t{1} << 32, int64_t{1} << 32})), FailsWith("do not make"));
  EXPECT_THAT(reading(with_array("a", "|u1", {-1, -1})), FailsWith("'x' is a malformed array"));
}

TEST(Message, AllocatesNothingForWhatAHeaderOnlyAnnounces) {
  EXPECT_THAT(reading("\xDD\xFF\xFF\xFF\xFF"), FailsWith("more than 2097152 separate values"));
  EXPECT_THAT(reading("\xDF\x00\x0F\xFF\xFF"s), FailsWith("not one whole msgpack value"));
  EXPECT_THAT(reading("\x81\xA1x\xC6\xFF\xFF\xFF\xFF"), FailsWith("not one whole msgpack value"));
}

TEST(Message, HasLimits) {
  EXPECT_THAT(reading(std::string(100'000, '\x91')), FailsWith("more than 32 levels"));
  EXPECT_THAT(reading("\x80\x80"), FailsWith("not one whole msgpack value"));
  EXPECT_THAT(reading(MessageWriter().map(1).text(std::string(2000, 'k')).integer(1).take()), FailsWith("key of more"));
  EXPECT_THAT(reading(MessageWriter().map(5000).packed(std::string(10'000, '\1')).take()), FailsWith("4096 keys"));
}

TEST(Printable, KeepsTextAndEscapesTheRest) {
  EXPECT_EQ(io::printable("é 杯 🤖"), "é 杯 🤖");
  EXPECT_EQ(io::printable("\x1B[2J\n\xC0\x80\xED\xA0\x80\xE6\x9D"), R"(\x1b[2J\x0a\xc0\x80\xed\xa0\x80\xe6\x9d)");
  EXPECT_EQ(io::printable("\u009B\u2028"), R"(\xc2\x9b\xe2\x80\xa8)");
  EXPECT_LT(io::printable(std::string(100'000, '\xFF')).size(), 5000);
}

}  // namespace
}  // namespace tachy::wire
