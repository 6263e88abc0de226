// A warp's product of two tiles in shared memory: on the tensor cores for f16 and bf16, and with
// plain multiply-adds for f32. Either way the sums lie among the lanes as the tensor cores put
// them.
#pragma once

#include "runtime/device/threads.h"

namespace symtrace::rt::device {

/// The 16 bytes that a thread moves at a time.
template <class T>
inline constexpr int kChunk = kWideAlignment / sizeof(T);
template <class T>
using Chunk = Pack<T, kChunk<T>>;

inline int warp_index() {
  return static_cast<int>(threadIdx.x) / kWarp;
}

inline int lane_index() {
  return static_cast<int>(threadIdx.x) % kWarp;
}

/// Where this lane's sum number `part`, of 4, lies in a fragment of 16 rows and 8 columns.
inline int fragment_row(int part) {
  return lane_index() / 4 + part / 2 * 8;
}

inline int fragment_column(int part) {
  return lane_index() % 4 * 2 + part % 2;
}

template <class T>
bool is_chunk_aligned(const T* pointer) {
  return reinterpret_cast<uintptr_t>(pointer) % kWideAlignment == 0;
}

/// Strided elements, followed by zeros.
template <class T>
struct Line {
  const T* data;
  int64_t stride;
  int64_t length;

  /// Whether one load gives the chunk from `first` on.
  bool is_whole(int64_t first) const {
    return stride == 1 && first + kChunk<T> <= length && is_chunk_aligned(data);
  }

  Chunk<T> chunk(int64_t first) const {
    if (is_whole(first)) {
      return load_pack<kChunk<T>>(data + first);
    }
    Chunk<T> loaded;
#pragma unroll
    for (int lane = 0; lane < kChunk<T>; ++lane) {
      loaded.lanes[lane] = first + lane < length ? data[(first + lane) * stride] : T{};
    }
    return loaded;
  }
};

/// Multiplies fragments of the left tile by the 16 steps of the right one from `depth` on.
template <bool kByDepth, class T, int kRows, int kColumns>
void multiply_step(float (&sums)[kRows][kColumns][4], const uint32_t (&rows)[kRows][4],
                   const T* right, int right_step, int depth) {
  const int lane = lane_index();
#pragma unroll
  for (int column = 0; column < kColumns; column += 2) {
    // The four matrices are both halves of the depth for 8 columns, and then for the next 8.
    const int across = column * 8 + lane / 16 * 8;
    const int along = depth + lane / 8 % 2 * 8;
    uint32_t columns[4];
    load_fragments<kByDepth>(columns, kByDepth ? right + (along + lane % 8) * right_step + across
                                               : right + (across + lane % 8) * right_step + along);
#pragma unroll
    for (int row = 0; row < kRows; ++row) {
      multiply_fragments<T>(sums[row][column], rows[row], columns[0], columns[1]);
      multiply_fragments<T>(sums[row][column + 1], rows[row], columns[2], columns[3]);
    }
  }
}

/// The left tile is [rows, depth]. The right one is [depth, columns] if `kByDepth`, and else
/// [columns, depth]. Steps are between their rows.
template <int kDepth, bool kByDepth, class T, int kRows, int kColumns>
void multiply_tiles(float (&sums)[kRows][kColumns][4], const T* left, int left_step, const T* right,
                    int right_step) {
  const int lane = lane_index();
#pragma unroll 4
  for (int depth = 0; depth < kDepth; depth += 16) {
    uint32_t rows[kRows][4];
#pragma unroll
    for (int row = 0; row < kRows; ++row) {
      load_fragments<false>(rows[row],
                            left + (row * 16 + lane % 16) * left_step + depth + lane / 16 * 8);
    }
    multiply_step<kByDepth>(sums, rows, right, right_step, depth);
  }
}

template <int kDepth, bool kByDepth, int kRows, int kColumns>
void multiply_tiles(float (&sums)[kRows][kColumns][4], const float* left, int left_step,
                    const float* right, int right_step) {
#pragma unroll 1
  for (int depth = 0; depth < kDepth; depth += 4) {
    Chunk<float> rows[2 * kRows];
#pragma unroll
    for (int row = 0; row < 2 * kRows; ++row) {
      rows[row] = load_pack<4>(left + (row * 8 + fragment_row(0)) * left_step + depth);
    }
#pragma unroll
    for (int column = 0; column < 2 * kColumns; ++column) {
      const int across = column / 2 * 8 + fragment_column(column % 2);
      Chunk<float> factors;
      if constexpr (!kByDepth) {
        factors = load_pack<4>(right + across * right_step + depth);
      }
#pragma unroll
      for (int step = 0; step < 4; ++step) {
        const float factor =
            kByDepth ? right[(depth + step) * right_step + across] : factors.lanes[step];
#pragma unroll
        for (int row = 0; row < 2 * kRows; ++row) {
          float& sum = sums[row / 2][column / 2][row % 2 * 2 + column % 2];
          sum = fmaf(rows[row].lanes[step], factor, sum);
        }
      }
    }
  }
}

/// The left factor is the `earlier` sums of a product, and the right one is [depth, columns]. The
/// tensor cores leave sums just where they take a left factor; f32 goes through the warp's `spare`.
template <class T, int kColumns, int kEarlier>
void multiply_sums(float (&sums)[1][kColumns][4], const float (&earlier)[kEarlier][4], T* spare,
                   int spare_step, const T* right, int right_step) {
  if constexpr (std::is_same_v<T, float>) {
#pragma unroll
    for (int at = 0; at < 4 * kEarlier; ++at) {
      spare[fragment_row(at % 4) * spare_step + at / 4 * 8 + fragment_column(at)] =
          earlier[at / 4][at % 4];
    }
    __syncwarp();
    multiply_tiles<8 * kEarlier, true>(sums, spare, spare_step, right, right_step);
  } else {
#pragma unroll
    for (int first = 0; first < kEarlier; first += 2) {
      uint32_t rows[1][4];
#pragma unroll
      for (int part = 0; part < 4; ++part) {
        const float* const pair = earlier[first + part / 2] + part % 2 * 2;
        rows[0][part] = narrow<T>(pair[0]).bits | uint32_t{narrow<T>(pair[1]).bits} << 16U;
      }
      multiply_step<true>(sums, rows, right, right_step, 8 * first);
    }
  }
}

}  // namespace symtrace::rt::device
