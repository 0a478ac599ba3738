// A Plan is what a back end runs: lists of steps over buffers that already have their place in memory.
#pragma once

#include <array>
#include <cstdint>
#include <map>
#include <optional>
#include <string>
#include <variant>
#include <vector>

#include "core/tensor.h"
#include "graph/functions.h"

namespace tachy {

// A back end makes one allocation for each region.
enum class Region : uint8_t {
  constant,  // Written by the set-up, read by entry points.
  setup,     // Needed only until the set-up ends.
  state,     // Starts as zeros and outlives a call.
  input,     // Entry points overlay each other here, and in the next two.
  output,
  scratch,
};
inline constexpr size_t kRegions = 6;

struct Buffer {
  Region region = Region::scratch;
  int64_t bytes = 0;
  int64_t offset = 0;  // In its region; a multiple of 256.
  // For a weight or a table, its contents. A back end reads them only while it loads. It copies them to the buffer's
  // place no sooner than the first step that reads it: in the set-up region, other buffers use that place before and
  // after.
  std::shared_ptr<const std::byte> source;
};

// A strided window on a buffer. Offset and strides count elements; a stride of zero broadcasts.
struct View {
  int buffer = -1;
  DType dtype = DType::f32;
  int64_t offset = 0;
  Shape shape;
  Shape strides;
};

// Of values shaped [batch, rows, columns], sequence b has `base + counts[b]` true rows, and at most `rows`; `counts`
// is an i32 input buffer. The other rows are padding: a step may skip them or fill them with anything, NaN included.
struct Length {
  int counts = -1;
  int64_t base = 0;
};

// The spans of block formats, which neighbouring threads of a GPU reduce among themselves.
constexpr bool is_short_span(int64_t span) { return span == 16 || span == 32; }

// A straight-line float32 expression, evaluated at every element of `domain`. Its last dimension is the columns.
// All views have the domain's rank and, unless said otherwise, its leading dimensions.
struct Program {
  // Column c reads the view's column `c / repeat % view.shape.back()`.
  struct Load {
    View view;
    int64_t repeat = 1;
    bool summed = false;  // Every column reads the sum of the view's whole row instead.
    // If set, `view` is a table [n, columns], and each row reads the table's row that this i32 view [..., 1] names,
    // clamped to the table.
    std::optional<View> indices;
    bool picks = false;  // Or else the indices name a column of the row itself, which every column reads.
  };

  struct Instruction {
    enum class Kind : uint8_t {
      scalar,  // `scalar`.
      load,    // `loads[a]`.
      result,  // Result `a` of the matmul or attention whose epilogue this is.
      apply,   // `fn` of instruction `a` and, if it takes two, `b`.
      reduce,  // `reduction` of instruction `a` over the aligned `span` that the column lies in.
    };
    Kind kind = Kind::scalar;
    int a = -1;
    int b = -1;
    float scalar = 0;
    Fn fn{};
    Reduction reduction{};
    int64_t span = 0;
  };

  // Writes instruction `value`, converted to the view's type as the `to_*` functions do.
  struct Store {
    View view;
    int value = -1;
    int64_t span = 0;  // If set, the value is the same across each such span, and the view has one column for each.
    // If set, the domain is [batch, rows, columns] and the view [batch, capacity, columns]: row r of sequence b goes to
    // row `r + position`'s count for b, modulo the capacity, unless it is padding.
    std::optional<Length> position;
    // If set, the view is e4m3, and this i32 [1] of an output becomes 1 if a true row has a value beyond that type's
    // range. Many steps may share it and none reads it, so it does not count among a step's writes.
    std::optional<View> saturated;
  };

  Shape domain;
  // The longest of its reductions' spans, or 0; a row's last span may be short. Outside an epilogue a short span
  // may go with a whole row's. If it `rotates`, this is 0, short, a multiple of kRotatedColumns or the whole row.
  int64_t span = 0;
  std::vector<Load> loads;
  std::vector<Instruction> code;
  std::vector<Store> stores;
};

// x w^T in float32, handed to epilogues. `x` and `w` may be f32, bf16, e4m3 or i8, and w e2m1; their column stride
// is 1.
struct Matmul {
  // Result i at column c is the product of x's row with row `first_rows[i] + c` of w.
  struct Part {
    std::vector<int64_t> first_rows;  // One, or two for a gated pair; as many in every part.
    Program epilogue;                 // Its domain has x's rows, in row-major order.
  };

  // Row r of x takes the rows of w that lie `groups[r] * stride` further down. Each `tile` rows have one group, or end
  // in rows of group -1, which are padding.
  struct Routing {
    View groups;  // i32 [rows], dense.
    int64_t tile = 1;
    int64_t stride = 0;
    std::optional<Length> used;  // The whole tiles past so many rows are padding too. Its counts are not an input.
  };

  View x;                        // [rows, K]
  View w;                        // [outputs, K]
  std::optional<View> x_scales;  // f32 [rows, ceil(K / block)]: x stands for x times its block's scale.
  std::optional<View> w_scales;  // The same for w, dense, in e4m3 or e8m0. With both, x's are too, and w's `swizzle`d.
  int64_t block = 0;
  std::vector<Part> parts;
  std::optional<Routing> routing;
  // If any, it is a convolution, as `convolve` defines it: w's K is x's times their number. It has no scales.
  std::vector<int64_t> taps;
};

// softmax(scale q k^T) v for each head, over the true rows of all segments. Query head h reads key head
// `h / (heads / kv_heads)`. Operands are all f32 or all bf16, with column stride 1. There is at least one true key.
struct Attention {
  struct Segment {
    View keys;  // Both [batch, rows, kv_heads * head_dim].
    View values;
    std::optional<Length> length;
  };

  // As `causal_attention`. The one segment is a ring, and has no length.
  struct Causal {
    Length position;
    int64_t window = 0;
    // None; or of the keys and the values, which are then u8, as `encode` makes them, and decode to the queries' type.
    std::vector<View> codebooks;
  };

  View queries;                   // [batch, rows, heads * head_dim]
  std::vector<Segment> segments;  // One or two.
  int64_t heads = 1;
  int64_t kv_heads = 1;
  float scale = 1;
  Program epilogue;  // Its domain is the queries' shape, and its span, if any, one head.
  std::optional<Causal> causal;
  // As `Scores`, for one segment that is not causal. The bias is f32 [batch, heads, rows, keys], with column stride 1.
  float softcap = 0;
  std::optional<View> bias;
  bool triangular = false;  // As `prefix_attention`.

  [[nodiscard]] int64_t head_dim() const { return queries.shape.back() / heads; }
};

// Scales RGB frames, whose sizes arrive with the request, to values in [0, 1] and pads each with `border`. Two-tap
// bilinear without antialiasing, as torch's `interpolate`: in float32, on pixels divided by 255, at source coordinate
// `max((i + 0.5) * (in / out) - 0.5, 0)`.
struct Resize {
  View pixels;  // u8 [bytes]
  View frames;  // i32 [n, 5]: offset in `pixels`, height, width, scaled height, scaled width.
  View images;  // f32 [n, height, width, 3]. All three are dense.
  float border = 0;
  bool centred = true;  // With the odd pixel at the bottom and right; or else all padding is at the top and left.
};

// As `graph/routines.h` defines it. The operands' rows are contiguous and evenly spaced, and the result is dense.
struct RoutineCall {
  Routine routine{};
  std::vector<View> operands;
  View result;
  RoutineSizes sizes;
};

// No step writes memory that it also reads.
struct Step {
  std::string name;  // A path such as "expert/mlp"; its first part is the stage.
  std::variant<Program, Matmul, Attention, Resize, RoutineCall> work;
  std::optional<Length> length;  // Of the rows that the step writes, or of a routine's first operand.
};

struct EntryPoint {
  std::string name;
  std::map<std::string, View> inputs;  // Each is a whole buffer, dense.
  std::map<std::string, View> outputs;
  std::vector<Step> steps;
};

struct Plan {
  std::vector<Buffer> buffers;
  std::array<int64_t, kRegions> region_bytes{};
  std::vector<Step> setup;  // Run once, before any entry point.
  std::vector<EntryPoint> entries;

  [[nodiscard]] int64_t bytes(Region region) const { return region_bytes.at(static_cast<size_t>(region)); }
  // What a device must hold between requests; loading adds `bytes(Region::setup)`.
  [[nodiscard]] int64_t resident_bytes() const;
};

// Whether it has an `Fn::rotate`, and so must see whole blocks of kRotatedColumns.
bool rotates(const Program& program);
// The step itself, or its epilogues.
std::vector<const Program*> programs(const Step& step);
// The buffers behind a step's lengths are inputs, and are not listed.
std::vector<const View*> reads(const Step& step);
std::vector<const View*> writes(const Step& step);

}  // namespace tachy
