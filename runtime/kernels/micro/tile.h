// The register tile that products, convolutions and attention multiply with. One source serves
// every instruction set: only its shape differs.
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

/// The type that products of `Storage` are summed in.
template <class Storage>
using Sum = std::conditional_t<std::is_same_v<Storage, double>, double, float>;

template <class T>
struct TileShape {
  /// How many rows of one panel the registers hold.
  static constexpr int64_t kCapacity = kAccumulators / kVectorsPerPanel / (sizeof(T) / 4);
  static constexpr int64_t kRows = kCapacity >= 6 ? 6 : (kCapacity >= 3 ? 3 : 1);
  /// AVX-512's tiles are large in code, so only the tallest exist for an interleaved factor.
  static constexpr int64_t kLeastInterleaved = kLanes == 16 ? kRows - 1 : 1;

  /// How many panels a tile of `rows` rows spans. Few rows take more, to hide the latency of FMA.
  static constexpr int64_t panels_for(int64_t rows) {
    const int64_t fitting = kCapacity / (rows < kRows ? rows : kRows);
    return fitting < kMostPanels ? fitting : kMostPanels;
  }
};

inline constexpr int64_t kTileRows = TileShape<float>::kRows;
constexpr int64_t panels_for(int64_t rows) {
  return TileShape<float>::panels_for(rows);
}

template <int kRows, int kVectors, class Body>
[[gnu::always_inline]] inline void for_each_sum(const Body& body) {
#pragma GCC unroll 64
  for (int index = 0; index < kRows * kVectors; ++index) {
    body(index / kVectors, index % kVectors);
  }
}

/// Where vector `v` of a tile's row lies, among panels of 32-bit lanes or of elements.
[[gnu::always_inline]] inline int64_t in_panels(int v, int64_t panel_step) {
  return v / kVectorsPerPanel * panel_step + v % kVectorsPerPanel * kLanes;
}

/// Keeps g++ from working out many addresses ahead, or holding what they point to, in registers
/// that a tile does not have.
template <class T>
[[gnu::always_inline]] inline T* opaque(T* at) {
  asm volatile("" : "+r"(at));
  return at;
}

/// Keeps g++ from putting off work on a value, which would leave others waiting on the stack.
template <class V>
[[gnu::always_inline]] inline V pinned(V value) {
#if defined(__x86_64__) && !defined(SYMTRACE_LANES)
  asm volatile("" : "+v"(value));
#endif
  return value;
}

/// Left to itself, g++ 12 lets some products overwrite a factor, and then spills a sum.
template <class V>
[[gnu::always_inline]] inline void add_product(V& sum, V a, V b) {
#if defined(__FMA__) && !defined(SYMTRACE_LANES)
  if constexpr (std::is_same_v<V, Floats>) {
    V total = sum;
    asm volatile("vfmadd231ps %2, %1, %0" : "+v"(total) : "v"(a), "v"(b));
    sum = total;
    return;
  }
#endif
  sum = multiply_add(a, b, sum);
}

/// How the left factor lies. In the last two, a tile finds its rows at constant offsets.
enum class Layout : uint8_t {
  Strided,
  Interleaved,  // as TileRows lays it out; its steps are not used
  ByColumn,     // its row step is 1
};

/// A product that is a few panels wide. A panel is [depth, kPanel]. Steps are in elements.
template <class Storage>
struct Strip {
  const Sum<Storage>* left;
  int64_t left_row_step;
  int64_t left_depth_step;
  const Storage* right;
  int64_t right_panel_step;
  Sum<Storage>* result;
  int64_t result_row_step;
  int64_t depth;
  bool accumulate;
  /// Panels laid out like `right`, to fetch from memory while this strip is computed. May be null.
  const Storage* upcoming;
  int64_t result_panel_step = kPanel;
  /// Sums to go on from, as [rows, panels * kPanel], or null for zeros.
  const Sum<Storage>* begun = nullptr;
  /// For `multiply_scaled`, as [groups, panels * kPanel], and the depth of a group.
  const float* scales = nullptr;
  int64_t group = 0;
};

/// `panels` is at most panels_for(rows). Storage narrower than float is widened in registers, and
/// is for the strided layout only. An interleaved factor needs `can_interleave`.
template <Layout kLayout, class Storage>
void multiply(const Strip<Storage>& strip, int64_t rows, int64_t panels);

/// The same, but each group is summed from zero, and added to the result times its scales.
template <Layout kLayout>
void multiply_scaled(const Strip<float>& strip, int64_t rows, int64_t panels);

/// How many steps of the depth lie together in an interleaved left factor.
inline constexpr int64_t kRun = 4;

/// Shares rows out among tiles evenly, since a last tile of one or two would wait on FMA's latency.
///
/// An interleaved factor holds each tile as [depth / kRun, its rows, kRun]. The tile then reads one
/// stream at constant offsets, which on Zen 3 is a tenth quicker than reading six rows, and more if
/// another thread shares the core.
struct TileRows {
  explicit TileRows(int64_t rows, int64_t most = kTileRows)
      : tiles(ceil_div(rows, most)), short_rows(rows / tiles), tall_tiles(rows % tiles) {}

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

template <class T>
bool can_interleave(int64_t rows) {
  return TileRows(rows, TileShape<T>::kRows).short_rows >= TileShape<T>::kLeastInterleaved;
}

template <class T>
void interleave(T* to, const T* from, int64_t row_step, int64_t rows, int64_t depth);

}  // namespace symtrace::rt
