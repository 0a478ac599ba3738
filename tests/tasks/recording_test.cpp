#include "tasks/policy/recording/recording.h"

#include "support/files.h"
#include "tasks/policy/recording/recorder.h"

namespace tachy {
namespace {

using test::FailsWith;
using testing::ElementsAre;

std::filesystem::path fixture() { return test::repository() / "tests/fixtures/recording/000001.tachy"; }

std::vector<Record> read_all(const std::filesystem::path& file) {
  std::vector<Record> records;
  RecordingReader reader(file);
  while (auto record = reader.next()) records.push_back(*std::move(record));
  return records;
}

const Record kSmall{.observation = {.state = {1}, .noise = {2, 3}}, .actions = {4, 5}, .chunk = 2};

TEST(Recording, ReadsVersion1AndWritesItAlike) {
  const std::vector<Record> records = read_all(fixture());
  ASSERT_EQ(records.size(), 3);
  EXPECT_EQ(records[0].request_id, "first");
  EXPECT_EQ(records[0].observation.images.size(), 3);
  EXPECT_EQ(records[1].observation.continuation.value().horizon, 2);
  EXPECT_EQ(records[2].observation.prompt, "wipe_the table ");
  EXPECT_EQ(records[2].action_width(), 7);

  std::string written = encode_head(RecordingReader(fixture()).run());
  for (const Record& record : records) written += encode_record(record);
  EXPECT_TRUE(written == io::map_file(fixture()).bytes());
}

TEST(Recording, KeepsEveryWholeRecordWhereverItIsCut) {
  test::TemporaryFolder folder;
  const std::string head = encode_head({});
  const std::string record = encode_record(kSmall);
  const std::string records = record + record;
  for (size_t kept = 0; kept <= records.size(); ++kept) {
    RecordingReader reader(folder.write("cut", head + records.substr(0, kept)));
    size_t whole = 0;
    while (reader.next()) ++whole;
    ASSERT_EQ(whole, kept / record.size());
    ASSERT_EQ(reader.cut_short(), kept % record.size() != 0);
  }
}

TEST(Recording, NoticesAFlippedBitAnywhere) {
  test::TemporaryFolder folder;
  const std::string whole = encode_head({}) + encode_record(kSmall);
  for (size_t at = 0; at < whole.size(); ++at) {
    std::string damaged = whole;
    damaged[at] = static_cast<char>(damaged[at] ^ 1 << at % 8);
    ASSERT_THAT([&] { read_all(folder.write("flipped", damaged)); }, FailsWith("flipped")) << at;
  }
}

TEST(Recording, RefusesALaterVersion) {
  test::TemporaryFolder folder;
  EXPECT_THAT([&] { read_all(folder.write("later", "tachy recording, version 12\n")); },
              FailsWith("another format than version 1"));
}

TEST(Recorder, StartsAFileAfterTheLastAndTouchesNoOther) {
  test::TemporaryFolder folder;
  const auto old = folder.write("000007.tachy", "old");
  folder.write("._000007.tachy", "a copy's attributes");
  folder.write("notes.txt", "mine");
  Recorder first(folder.path(), {});
  const Recorder second(folder.path(), {});
  first.write(kSmall);
  EXPECT_THAT(run_files(folder.path()), ElementsAre(old, folder.path() / "000008.tachy", second.path()));
  EXPECT_EQ(io::map_file(old).bytes(), "old");
  EXPECT_THAT(read_all(first.path()).at(0).actions, ElementsAre(4, 5));
}

}  // namespace
}  // namespace tachy
