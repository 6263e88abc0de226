// The register tile that all the tuned kernels multiply with, and the copy that feeds it.
#pragma once

#include "runtime/kernels/gemm/gemm.h"
#include "runtime/simd/vector.h"

namespace symtrace::rt {

/// Vector registers left for sums, after those that hold the factors: AVX-512 and NEON have 32.
#if defined(__aarch64__)
inline constexpr int64_t kAccumulators = 24;
#else
inline constexpr int64_t kAccumulators = kLanes == 16 ? 24 : 12;
#endif
inline constexpr int64_t kVectorsPerPanel = kPanel / kLanes;
inline constexpr int64_t kTileRows = kAccumulators / kVectorsPerPanel < 6 ? 3 : 6;

/// How many panels a tile of `rows` rows spans. Few rows take more, to hide the latency of FMA.
constexpr int64_t panels_for(int64_t rows) {
  const int64_t fitting =
      kAccumulators / (kVectorsPerPanel * (rows < kTileRows ? rows : kTileRows));
  return fitting < kMostPanels ? fitting : kMostPanels;
}

/// A product that is a few panels wide. A panel is [depth, kPanel]. Steps are in elements.
struct Strip {
  const float* left;
  int64_t left_row_step;
  int64_t left_depth_step;
  const void* right;

  int64_t right_panel_step;
  float* result;
  int64_t result_row_step;
  int64_t depth;
  bool accumulate;
  /// Panels laid out like `right`, to fetch from memory while this strip is computed. May be null.
  const void* upcoming;
  /// Any but f32 is for at most kTileRows rows.
  DType right_dtype = DType::F32;
  /// If so, `left` is as TileRows lays it out, and its steps are not used.
  bool is_interleaved = false;
};

/// How many steps of the depth lie together in an interleaved left factor.
inline constexpr int64_t kRun = 4;

/// Shares rows out among tiles evenly, since a last tile of one or two would wait on FMA's latency.
///
/// An interleaved factor holds each tile as [depth / kRun, its rows, kRun]. The tile then reads one
/// stream at constant offsets, which on Zen 3 is a tenth quicker than reading six rows, and more if
/// another thread shares the core.
struct TileRows {
  explicit TileRows(int64_t rows)
      : tiles(ceil_div(rows, kTileRows)), short_rows(rows / tiles), tall_tiles(rows % tiles) {}

  struct Place {
    int64_t offset;
    int64_t run_step;
  };
  /// Where a row starts in an interleaved factor.
  Place place_of(int64_t row, int64_t depth) const {
    const int64_t tall_rows = tall_tiles * (short_rows + 1);
    const int64_t height = row < tall_rows ? short_rows + 1 : short_rows;
    const int64_t within = (row < tall_rows ? row : row - tall_rows) % height;
    return {(row - within) * round_up(depth, kRun) + within * kRun, height * kRun};
  }

  int64_t tiles;
  int64_t short_rows;
  int64_t tall_tiles;  // these come first, and have one more row
};

void interleave(float* to, const float* from, int64_t row_step, int64_t rows, int64_t depth);

/// Like `load`, but also for weights stored as i8.
template <class Storage>
Floats load_floats(const Storage* from) {
  if constexpr (std::is_same_v<Storage, int8_t>) {
    return __builtin_convertvector(load_extended(from), Floats);
  } else {
    return load(from);
  }
}

/// `panels` is at most panels_for(rows).
void multiply(const Strip& strip, int64_t rows, int64_t panels);

/// Copies a [rows, columns] window of `from`, which starts `offset` elements in, to rows of floats
/// that are `to_step` apart. Each element is multiplied by `scale`.
void widen_rows(float* to, int64_t to_step, const Strided& from, int64_t offset, int64_t row_step,
                int64_t column_step, int64_t rows, int64_t columns, float scale = 1);

/// Calls `function` with a value of f32's, bf16's or f16's storage type.
template <class Function>
void with_float_type(DType dtype, Function function) {
  if (dtype == DType::F32) {
    function(float{});
  } else if (dtype == DType::BF16) {
    function(BFloat16{});
  } else {
    function(Float16{});
  }
}

/// The same, or with i8's.
template <class Function>
void with_weight_type(DType dtype, Function function) {
  dtype == DType::I8 ? function(int8_t{}) : with_float_type(dtype, function);
}

}  // namespace symtrace::rt
