// Where Blackwell's tensor cores find block scales; the host includes this file too. A tile holds 128 rows by 4 blocks
// in 512 bytes, and tiles follow each other along a row. In a tile, the four scales of a row are one word, and rows r,
// r + 32, r + 64 and r + 96 are neighbours.
#pragma once

namespace tachy::device {

struct ScaleWord {
  int row;
  int first_block;
};

constexpr int scale_words(int rows, int blocks) { return (rows + 127) / 128 * 128 * ((blocks + 3) / 4); }

constexpr ScaleWord scale_word(int word, int blocks) {
  const int tiles_across = (blocks + 3) / 4;
  const int tile = word / 128;
  return {tile / tiles_across * 128 + word % 4 * 32 + word % 128 / 4, tile % tiles_across * 4};
}

}  // namespace tachy::device
