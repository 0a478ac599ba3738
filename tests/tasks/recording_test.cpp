#include "tasks/policy/recording/recording.h"

#include <random>
#include <set>

#include "io/file.h"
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
  Recorder first(std::make_shared<RecordingFolder>(folder.path()), {});
  const Recorder second(std::make_shared<RecordingFolder>(folder.path()), {});
  first.write(kSmall);
  EXPECT_THAT(run_files(folder.path()), ElementsAre(old, folder.path() / "000008.tachy", second.path()));
  EXPECT_EQ(io::map_file(old).bytes(), "old");
  EXPECT_THAT(read_all(first.path()).at(0).actions, ElementsAre(4, 5));
}

TEST(RecordingLimit, ReadsSizesAsPeopleTypeThem) {
  for (const char* text : {"500MB", "500 mb", " 500M ", "0.5GB", ".5 g", "500000kB", "500000000 B", "500\u00a0MB"}) {
    EXPECT_EQ(parse_size(text), 500'000'000) << text;
  }
  for (const char* text : {"2 GiB", "2gib", "2Gi", "2048MiB"}) EXPECT_EQ(parse_size(text), 2'147'483'648) << text;
  for (const char* text : {"", "500", "MB", "1,5GB", "-1GB", "nan GB", "inf GB", "1e30TB", "5 GBB", "1GB 2MB"}) {
    EXPECT_EQ(parse_size(text), std::nullopt) << text;
  }
}

constexpr int64_t kLimit = 20'000;

std::shared_ptr<RecordingFolder> limited(const std::filesystem::path& path, RecordingLimit::WhenFull when_full) {
  return std::make_shared<RecordingFolder>(path, RecordingLimit{kLimit, when_full});
}

Record record_of(size_t bytes) {
  Record record = kSmall;
  record.observation.prompt.assign(bytes, 'a');
  return record;
}

// Policies come and go while records of any size arrive, of which some exceed the limit by themselves.
TEST(RecordingLimit, HoldsForAllPoliciesTogether) {
  for (const auto when_full : {RecordingLimit::WhenFull::stop, RecordingLimit::WhenFull::rotate}) {
    test::TemporaryFolder place;
    const auto folder = limited(place.path(), when_full);
    std::array<std::optional<Recorder>, 3> recorders;
    std::mt19937 random(0);
    for (int64_t answers = 1; answers <= 150; ++answers) {
      std::optional<Recorder>& recorder = recorders.at(random() % recorders.size());
      if (!recorder || random() % 8 == 0)
        recorder.emplace(folder, RecordedRun{.model = std::string(random() % 300, 'm')});
      const size_t size = random() % (answers % 25 == 0 ? 2 * kLimit : 1'500);
      recorder->write(record_of(size));

      int64_t bytes = 0;
      std::set<int64_t> kept;
      for (const std::filesystem::path& file : run_files(place.path())) {
        bytes += std::filesystem::file_size(file);
        for (const Record& record : read_all(file)) kept.insert(record.number);
      }
      const RecordingUsage usage = folder->usage();
      ASSERT_LE(bytes, kLimit);
      ASSERT_EQ(usage.bytes, bytes);
      ASSERT_EQ(usage.missing, answers - std::ssize(kept));
      ASSERT_EQ(recorder->trouble(), "");
      if (when_full == RecordingLimit::WhenFull::stop) {
        ASSERT_EQ(*kept.rbegin(), kept.size());
      } else if (size < 1'500) {
        ASSERT_TRUE(kept.contains(answers));
      }
    }
    EXPECT_NE(folder->usage().notice, "");
  }
}

TEST(RecordingLimit, RotationDeletesOnlyWhatItWrote) {
  test::TemporaryFolder place;
  const std::filesystem::path before = place.path() / "before";
  const std::filesystem::path after = place.path() / "after";
  Recorder(limited(before, RecordingLimit::WhenFull::rotate), {}).write(kSmall);
  Recorder recorder(limited(before, RecordingLimit::WhenFull::rotate), {});
  for (int i = 0; i < 4; ++i) recorder.write(record_of(1'900));

  // The user moves the folder, takes two files out, and gives their names to others.
  std::filesystem::rename(before, after);
  std::filesystem::rename(after / "000002.tachy", place.path() / "kept.tachy");
  std::filesystem::copy_file(after / "000001.tachy", after / "000002.tachy");
  std::filesystem::remove(after / "000003.tachy");
  place.write("after/000003.tachy", "notes");
  for (int i = 0; i < 30; ++i) recorder.write(record_of(1'900));
  recorder.finish();

  EXPECT_EQ(read_all(after / "000001.tachy").size(), 1);
  EXPECT_EQ(read_all(after / "000002.tachy").size(), 1);
  EXPECT_EQ(io::map_file(after / "000003.tachy").bytes(), "notes");
  EXPECT_EQ(read_all(place.path() / "kept.tachy").size(), 1);
  EXPECT_FALSE(exists(after / "000004.tachy"));
  EXPECT_EQ(read_all(run_files(after).back()).back().number, 34);
}

TEST(Recording, FollowsAMovedFileAndNoticesItShrink) {
  test::TemporaryFolder folder;
  const auto file = folder.write("shared", encode_head({}) + encode_record(kSmall));
  const RecordingReader reader(file);
  const auto link = folder.path() / "link";
  std::filesystem::rename(file, link);
  EXPECT_THAT(RecordingReader(reader).next().value().actions, ElementsAre(4, 5));
  std::filesystem::resize_file(link, 0);
  EXPECT_THAT([&] { RecordingReader(reader).next(); }, FailsWith("has shrunk"));
}

}  // namespace
}  // namespace tachy
