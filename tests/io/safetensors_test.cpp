#include "io/tensors/safetensors.h"

#include <cmath>

#include "support/files.h"

namespace tachy::io {
namespace {

using test::FailsWith;
using testing::ElementsAre;

// The float32 values 1 and -2, then the bfloat16 value 0.5.
const std::string kBody("\0\0\x80\x3f\0\0\0\xc0\0\x3f", 10);
const std::string kHeader = R"({"__metadata__": {"format": "pt"},
  "b": {"dtype": "BF16", "shape": [], "data_offsets": [8, 10]},
  "a": {"dtype": "F32", "shape": [1, 2], "data_offsets": [0, 8]}})";

std::string with_header(const std::string& header, const std::string& body = kBody) {
  const uint64_t size = header.size();
  return std::string(reinterpret_cast<const char*>(&size), sizeof size) + header + body;
}

Tensors read(const std::string& bytes) { return read_safetensors(test::TemporaryFolder().write("file", bytes)); }

auto reading_edited(const std::string& from, const std::string& to) {
  return [=] { read(with_header(std::string(kHeader).replace(kHeader.find(from), from.size(), to))); };
}

TEST(Safetensors, TensorsAreAlignedWhateverTheHeadersLength) {
  for (size_t padding = 0; padding < 4; ++padding) {
    const Tensors tensors = read(with_header(kHeader + std::string(padding, ' ')));
    ASSERT_EQ(tensors.size(), 2);
    EXPECT_EQ(tensors.at("a").shape, (Shape{1, 2}));
    EXPECT_EQ(reinterpret_cast<uintptr_t>(tensors.at("a").data.get()) % alignof(float), 0);
    EXPECT_THAT(to_floats(tensors.at("a")), ElementsAre(1, -2));
    EXPECT_THAT(to_floats(tensors.at("b")), ElementsAre(0.5));
  }
}

TEST(Safetensors, HalvesAndCountersAreConvertedOnRequest) {
  const std::string file = with_header(R"({"__metadata__": {"by": "hand"},
    "h": {"dtype": "F16", "shape": [5], "data_offsets": [0, 10]},
    "n": {"dtype": "I64", "shape": [], "data_offsets": [10, 18]}})",
                                       {"\0\x3c\xff\xfb\1\0\0\x7c\1\x7e\7\0\0\0\0\0\0\0", 18});
  test::TemporaryFolder folder;
  const std::filesystem::path path = folder.write("file", file);
  const Tensors tensors = read_safetensors(path, OtherTypes::convert);
  EXPECT_THAT(to_floats(tensors.at("h")), ElementsAre(1, -65504, 0x1p-24, INFINITY, testing::IsNan()));
  EXPECT_THAT(to_floats(tensors.at("n")), ElementsAre(7));
  EXPECT_EQ(read_metadata(path, "by"), "hand");
  EXPECT_EQ(read_metadata(path, "format"), std::nullopt);
}

TEST(Safetensors, EveryTruncationIsNamed) {
  const std::string whole = with_header(kHeader);
  for (size_t size = 1; size < whole.size(); ++size) {
    EXPECT_THAT([&] { read(whole.substr(0, size)); }, FailsWith("truncated")) << size;
  }
}

TEST(Safetensors, AHeaderThatDisagreesWithItselfIsNamed) {
  EXPECT_THAT(reading_edited("[1, 2]", "[1, 3]"), FailsWith("a.data_offsets is [0,8]; expected the 12 bytes"));
  EXPECT_THAT(reading_edited("[1, 2]", "[-1, -2]"), FailsWith("a.shape[0] is -1"));
  EXPECT_THAT(reading_edited("[1, 2]", "[4611686018427387905, 2]"), FailsWith("fits 64 bits"));
  EXPECT_THAT(reading_edited("[0, 8]", "[0]"), FailsWith("a start and an end"));
  EXPECT_THAT(reading_edited("[8, 10]", "[6, 8]"), FailsWith("tensor b starts at offset 6"));
  EXPECT_THAT(reading_edited("[8, 10]", "[18446744073709551614, 0]"), FailsWith("b.data_offsets[0]"));
  EXPECT_THAT(reading_edited("BF16", "F16"), FailsWith("b.dtype is \"F16\"; expected F32 or BF16"));
}

TEST(Safetensors, OtherKindsOfFileAreNamed) {
  EXPECT_THAT([] { read(""); }, FailsWith("empty"));
  EXPECT_THAT([] { read("<!DOCTYPE html>"); }, FailsWith("not a safetensors file"));
  EXPECT_THAT([] { read("version https://git-lfs.github.com/spec/v1\n"); }, FailsWith("git lfs pull"));
}

}  // namespace
}  // namespace tachy::io
