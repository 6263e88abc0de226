// Weights of 4 to 16 bits, in the panels of runtime/common/quantized.h. They are widened as they
// are read.
#pragma once

#include "runtime/common/packed_words.h"
#include "runtime/device/tiles.h"

namespace symtrace::rt::device {

template <int kBits>
class PackedColumn {
 public:
  static constexpr int kPerWord = weights_in_word(kBits);

  PackedColumn(const Packed& packed, int64_t column)
      : packed_(packed),
        panel_(static_cast<const char*>(packed.data) + column / kPanel * packed.panel_bytes),
        place_(static_cast<int>(column % kPanel)) {}

  /// The word that holds the weight at `depth`, and those of the panel's next columns.
  template <int kCount>
  Pack<uint32_t, kCount> words(int64_t depth) const {
    const auto* const first =
        reinterpret_cast<const uint32_t*>(panel_ + packed_.words_offset) + place_;
    const int64_t word = depth / kPerWord;
    if constexpr (!is_split(kBits)) {
      return load_pack<kCount>(first + word * kPanel);
    } else {
      Pack<uint32_t, kCount> joined;
#pragma unroll
      for (int lane = 0; lane < kCount; ++lane) {
        joined.lanes[lane] =
            joined_word<kBits>(static_cast<int>(word % kWordsInSplit), [&](int stored) {
              return first[(word / kWordsInSplit * kBits + stored) * kPanel + lane];
            });
      }
      return joined;
    }
  }

  uint32_t word(int64_t depth) const {
    return words<1>(depth).lanes[0];
  }

  /// Of this column, or of one that many after it in the panel.
  float scale(int64_t depth, int later = 0) const {
    if constexpr (kBits == 16) {
      return 1;
    }
    const auto group = static_cast<uint32_t>(depth) / static_cast<uint32_t>(packed_.group);
    const int64_t index = int64_t{group} * kPanel + place_ + later;
    return packed_.scale_bytes == sizeof(float)
               ? reinterpret_cast<const float*>(panel_)[index]
               : widen(reinterpret_cast<const BFloat16*>(panel_)[index]);
  }

  static float weight(uint32_t word, int part, float scale) {
    const uint32_t bits = word >> place_in_word(kBits, part) & ((1U << kBits) - 1);
    return kBits == 16 ? widen(BFloat16{static_cast<uint16_t>(bits)})
                       : static_cast<float>(static_cast<int>(bits) - stored_zero(kBits)) * scale;
  }

 private:
  const Packed& packed_;
  const char* panel_;
  int place_;
};

/// As a Line. A chunk never straddles a group, and the last group is stored whole.
template <class T, int kBits>
struct PackedLine {
  using Column = PackedColumn<kBits>;

  Column column;
  int64_t length;

  Chunk<T> chunk(int64_t first) const {
    Chunk<T> loaded{};
    if (first < length) {
      const float scale = column.scale(first);
      uint32_t word = 0;
      const int skipped = kChunk<T> < Column::kPerWord ? first % Column::kPerWord : 0;
#pragma unroll
      for (int lane = 0; lane < kChunk<T>; ++lane) {
        word = lane % Column::kPerWord == 0 ? column.word(first + lane) : word;
        const float weight = Column::weight(word, skipped + lane % Column::kPerWord, scale);
        loaded.lanes[lane] = narrow<T>(first + lane < length ? weight : 0);
      }
    }
    return loaded;
  }
};

/// For a few rows, whose time goes into reading the weights. A block streams one panel: a thread
/// takes four columns of every 64th row of words, in one load.
template <class T, int kBits, class Epilogue>
void multiply_thin(const PackedProduct<kBits>& problem, const Epilogue& epilogue) {
  using Column = PackedColumn<kBits>;
  constexpr int kOwn = 4;
  constexpr int kAcross = kPanel / kOwn;
  __shared__ float of_warps[kLoopThreads / kWarp][kThinRows][kPanel];
  const Product& a = problem.product;
  const int thread = static_cast<int>(threadIdx.x);
  const int64_t row_tiles = (a.rows + kThinRows - 1) / kThinRows;
  for (int64_t task = blockIdx.x; task < row_tiles * ((a.columns + kPanel - 1) / kPanel);
       task += gridDim.x) {
    int64_t panel = task;
    const int64_t first_row = peel(panel, row_tiles) * kThinRows;
    const Column column(problem.weights, panel * kPanel + thread % kAcross * kOwn);
    float sums[kThinRows][kOwn] = {};
#pragma unroll 2
    for (int64_t depth = thread / kAcross * Column::kPerWord; depth < a.depth;
         depth += kLoopThreads / kAcross * Column::kPerWord) {
      const Pack<uint32_t, kOwn> words = column.template words<kOwn>(depth);
      const float scales[kOwn] = {column.scale(depth, 0), column.scale(depth, 1),
                                  column.scale(depth, 2), column.scale(depth, 3)};
#pragma unroll
      for (int each = 0; each < Column::kPerWord * kThinRows; ++each) {
        const int part = each / kThinRows;
        const int row = each % kThinRows;
        if (first_row + row < a.rows && depth + part < a.depth) {
          const float factor =
              widen(static_cast<const T*>(a.left.data)[(first_row + row) * a.left.line_stride +
                                                       (depth + part) * a.left.depth_stride]);
#pragma unroll
          for (int own = 0; own < kOwn; ++own) {
            sums[row][own] =
                fmaf(factor, Column::weight(words.lanes[own], part, scales[own]), sums[row][own]);
          }
        }
      }
    }
    __syncthreads();
#pragma unroll
    for (int each = 0; each < kThinRows * kOwn; ++each) {
      float sum = sums[each / kOwn][each % kOwn];
#pragma unroll
      for (int distance = kAcross; distance < kWarp; distance *= 2) {
        sum += exchange(sum, distance);
      }
      if (lane_index() < kAcross) {
        of_warps[warp_index()][each / kOwn][lane_index() * kOwn + each % kOwn] = sum;
      }
    }
    __syncthreads();
    const int row = thread / kPanel;
    const int across = thread % kPanel;
    if (row < kThinRows && first_row + row < a.rows && panel * kPanel + across < a.columns) {
      float sum = 0;
#pragma unroll
      for (int warp = 0; warp < kLoopThreads / kWarp; ++warp) {
        sum += of_warps[warp][row][across];
      }
      epilogue(first_row + row, panel * kPanel + across, sum);
    }
  }
}

template <int kBits>
void look_up(const PackedLookup& a) {
  using Column = PackedColumn<kBits>;
  for (int64_t unit = first_thread(); unit < a.count * a.depth; unit += all_threads()) {
    int64_t pick = unit;
    const int64_t depth = peel(pick, a.depth);
    const Column column(a.weights, wrapped_index(a.indices[pick], a.columns));
    a.result[unit] = Column::weight(column.word(depth), static_cast<int>(depth % Column::kPerWord),
                                    column.scale(depth));
  }
}

}  // namespace symtrace::rt::device
