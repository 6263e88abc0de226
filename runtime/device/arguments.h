// What the host passes to the GPU's kernels, and the tile sizes that both must agree on.
//
// Every field has eight bytes, so no struct has padding, and equal launches have equal bytes.
#pragma once

#include "runtime/common/element.h"
#include "runtime/common/gpu.h"
#include "runtime/common/pages.h"

namespace symtrace::rt::device {

inline constexpr int kWarp = 32;
/// Threads in a block, for loops and for the kernels that multiply tiles.
inline constexpr int kLoopThreads = 256;
inline constexpr int kTileThreads = 128;
/// The elements of a wide load. Every buffer is aligned for one.
inline constexpr int kWideLoad = 4;
inline constexpr int64_t kWideAlignment = 16;

using gpu::Fault;
using gpu::WindowAxis;

struct Expectation {
  const void* data;
  int64_t count;
  int64_t low;
  int64_t high;
  Fault* fault;
};

/// How many a kernel of loops may check besides its own work.
inline constexpr int kMostExpectations = 4;

/// Heads the arguments of generated loops. Their expectations, buffers and sizes follow.
struct Work {
  int64_t units;
  int64_t team;
};

/// Loops may index with 32 bits if no part of their arithmetic reaches this.
inline constexpr int64_t kNarrowLimit = int64_t{1} << 30;

/// Copies units of 1 to 16 bytes. Strides are in bytes. If `from` is null, it writes zeros.
struct Copy {
  char* to;
  const char* from;
  int64_t unit_bytes;
  int64_t count;
  int64_t rank;
  int64_t shape[kMaxRank + 1];
  int64_t to_strides[kMaxRank + 1];
  int64_t from_strides[kMaxRank + 1];
};

/// A dense tensor as [outer, extent, inner].
struct Lines {
  int64_t outer;
  int64_t extent;
  int64_t inner;
};

struct Scan {
  void* result;
  const void* source;
  Lines lines;
  int64_t team;
};

inline constexpr int64_t kSortedRun = 256;

/// Merges neighbouring runs of `from`, or makes the first runs if that is null.
struct SortPass {
  int64_t* to;
  const int64_t* from;
  const void* keys;
  int64_t rows;
  int64_t length;
  int64_t run;
  int64_t kept;  // places of each row in `to`
  int64_t descending;
};

struct Scatter {
  void* result;
  const void* values;
  Lines lines;
  int64_t picks;
  int64_t axes;
  int64_t extents[kMaxRank];
  const int64_t* indices[kMaxRank];
  /// For each position along `lines.extent`, one more than the last pick that names it.
  unsigned long long* winners;
  enum class Method : int64_t { InOrder, Atomically, FindWinners, StoreWinners } method;
};

/// The first launch counts each block's share of the mask, and the second writes the positions.
struct TruePositions {
  int64_t* positions;
  const Bool* mask;
  int64_t* counts;
  int64_t length;
  int64_t wanted;
  int64_t is_counting;
};

/// One pass of Stockham's transform. `done` is the product of the earlier passes' radices.
struct FourierPass {
  void* to;
  const void* from;
  const void* roots;
  int64_t rows;
  int64_t length;
  int64_t radix;
  int64_t done;
};

inline constexpr int kBatchAxes = 4;
/// A block computes this many rows and columns of a product, or rows of an attention.
inline constexpr int kTile = 64;

/// Strides are in elements. A line is a row of the left factor, or a column of the right.
struct Factor {
  const void* data;
  int64_t batch_strides[kBatchAxes];
  int64_t line_stride;
  int64_t depth_stride;
};

struct Product {
  int64_t batch[kBatchAxes];
  int64_t rows;
  int64_t depth;
  int64_t columns;
  Factor left;
  Factor right;
};

/// As prim::GroupedMatMul. The last batch axis counts the groups, and one more for the other rows.
struct GroupedProduct {
  Product product;
  const int64_t* ends;
};

/// As Packing in runtime/common/quantized.h, which is not for NVRTC.
inline constexpr int kPanel = 16;

struct Packed {
  const void* data;
  int64_t group;
  int64_t scale_bytes;
  int64_t words_offset;
  int64_t panel_bytes;
};

/// `weights` take the place of the right factor. With `ends`, it is grouped as above.
template <int kBits>
struct PackedProduct {
  Product product;
  const int64_t* ends;
  Packed weights;
};

/// The rows that a block takes of a product that has few.
inline constexpr int kThinRows = 4;

/// As prim::Dequantize.
struct PackedLookup {
  float* result;
  const int64_t* indices;
  int64_t count;
  int64_t columns;
  int64_t depth;
  Packed weights;
};

/// What follows a convolution of cuDNN's. Each tensor may be null, and has the result's type.
struct Tail {
  const void* bias;
  const void* residual;
  int64_t rectifies;
};

/// Applies a tail in place.
struct Finish {
  void* result;
  int64_t count;
  int64_t columns;
  Tail tail;
};

inline constexpr int kSpatialAxes = 3;

/// The left factor is a dense, channels-last image. The last batch axis counts the groups.
struct Convolution {
  Product product;
  WindowAxis axes[kSpatialAxes];
  int64_t channels;  // of one group
};

/// [batch, heads, length, width]
struct Heads {
  const void* data;
  int64_t strides[4];
};

struct Attention {
  void* result;
  int64_t batch;
  int64_t heads;
  int64_t key_heads;
  int64_t queries;
  int64_t keys;
  int64_t causal;
  /// As in prim::Attention.
  int64_t plain_softmax;
  double scale;
  Heads query;
  Heads key;
  Heads value;
  Heads mask;
  /// As in prim::RaggedAttention, or null. The operands then have `rows` rows, and the sizes above
  /// are those of the mask.
  const int64_t* starts;
  const int64_t* firsts;
  int64_t rows;
  /// How many blocks share the keys of a tile of rows. If more than one, each leaves for each row
  /// its sums, its greatest score and its total weight in `parts`.
  int64_t splits;
  float* parts;

  /// A row is a query of one of the heads that share their keys.
  int64_t row_tiles() const { return (queries * (heads / key_heads) + kTile - 1) / kTile; }
  int64_t tiles() const { return batch * key_heads * row_tiles(); }
};

/// [rows, heads, width], whose last stride is 1.
struct RowHeads {
  const float* data;
  int64_t strides[2];
};

/// As prim::StoreInPages.
struct PageStore {
  void* cache;
  int64_t bits;
  int64_t page_count;
  int64_t rows;
  int64_t key_heads;
  RowHeads key;
  RowHeads value;
  const int64_t* slots;
};

/// As prim::PagedAttention. `pages` is [sequence_count, width].
struct PagedAttention {
  float* result;
  int64_t bits;
  int64_t page_count;
  int64_t rows;
  int64_t heads;
  int64_t key_heads;
  int64_t sequence_count;
  int64_t width;
  double scale;
  double cap;
  RowHeads query;
  const void* cache;
  const int64_t* pages;
  const int64_t* sequences;
  const int64_t* firsts;
  const int64_t* lasts;
  const float* sinks;
  /// As in Attention, for the warps that share the keys of a row's head.
  int64_t splits;
  float* parts;
};

/// Attention's tiles in shared memory. Steps are in elements; 16 more bytes in each row put the
/// same column of eight rows in different banks.
struct AttentionTiles {
  constexpr AttentionTiles(int element_bytes, int key_width, int value_width)
      : key_depth((key_width + 15) / 16 * 16),
        value_depth((value_width + 15) / 16 * 16),
        keys(element_bytes * (key_depth + value_depth) <= 256 ? 64
                                                              : (value_depth <= 128 ? 32 : 16)),
        key_step(key_depth + 16 / element_bytes),
        value_step(value_depth + 16 / element_bytes),
        weight_step(element_bytes == 4 ? keys + 4 : 0),
        bytes(element_bytes *
              ((kTile + keys) * key_step + keys * value_step + kTile * weight_step)) {}

  int key_depth;
  int value_depth;
  int keys;
  int key_step;
  int value_step;
  int weight_step;  // those of 16 bits stay in registers
  int bytes;
};

/// What a block may have on every GPU from compute capability 8.0 on, less a little for the
/// kernel's own variables.
inline constexpr int kMostSharedBytes = 99 * 1024 - 256;

}  // namespace symtrace::rt::device
