// Matrix products and convolutions, a tile of the result to a block, with a generated epilogue.
#pragma once

#include "runtime/device/packed.h"

namespace symtrace::rt::device {

/// One matrix of a batch: which rows it has, and where the epilogue sees them.
struct Matrix {
  int64_t first_row;
  int64_t end_row;
  int64_t depth;
  int64_t row_shift;
  int64_t column_shift;
};

inline Matrix matrix_of(const Product& a, int64_t index) {
  return {0, a.rows, a.depth, index * a.rows, 0};
}

inline Matrix matrix_of(const Convolution& a, int64_t group) {
  return {0, a.product.rows, a.product.depth, 0, group * a.product.columns};
}

inline Matrix matrix_of(const GroupedProduct& a, int64_t group) {
  const int64_t rows = a.product.rows;
  const bool is_rest = group + 1 == a.product.batch[kBatchAxes - 1];
  return {group == 0 ? 0 : larger(a.ends[group - 1], 0),
          is_rest ? rows : smaller(a.ends[group], rows), is_rest ? 0 : a.product.depth, 0, 0};
}

template <int kBits>
Matrix matrix_of(const PackedProduct<kBits>& a, int64_t group) {
  return a.ends != nullptr ? matrix_of(GroupedProduct{a.product, a.ends}, group)
                           : matrix_of(a.product, 0);
}

inline const Product& product_of(const Product& a) {
  return a;
}

const Product& product_of(const auto& a) {
  return a.product;
}

template <class T>
Line<T> line_of(const Product& a, const Factor& factor, int64_t matrix, int64_t line,
                int64_t length) {
  int64_t offset = line * factor.line_stride;
#pragma unroll
  for (int axis = kBatchAxes - 1; axis >= 0; --axis) {
    offset += peel(matrix, a.batch[axis]) * factor.batch_strides[axis];
  }
  return {static_cast<const T*>(factor.data) + offset, factor.depth_stride, length};
}

/// The elements of the image under one position of the kernel.
template <class T>
class Patch {
 public:
  Patch(const Convolution& a, int64_t group, int64_t pixel, int64_t length)
      : a_(a), length_(length) {
    int64_t pixels = 1;
#pragma unroll
    for (int axis = kSpatialAxes - 1; axis >= 0; --axis) {
      corner_[axis] = peel(pixel, a.axes[axis].output) * a.axes[axis].stride - a.axes[axis].padding;
      pixels *= a.axes[axis].input;
    }
    image_ = static_cast<const T*>(a.product.left.data) +
             pixel * pixels * a.product.left.line_stride + group * a.channels;
  }

  Chunk<T> chunk(int64_t first) const {
    if (a_.channels % kChunk<T> == 0 && is_chunk_aligned(image_)) {
      const T* from = element(first);
      return from != nullptr ? load_pack<kChunk<T>>(from) : Chunk<T>{};
    }
    // Shifting each element in keeps the chunk in registers without unrolling the divisions.
    Chunk<T> loaded{};
#pragma unroll 1
    for (int next = 0; next < kChunk<T>; ++next) {
#pragma unroll
      for (int lane = 1; lane < kChunk<T>; ++lane) {
        loaded.lanes[lane - 1] = loaded.lanes[lane];
      }
      const T* from = element(first + next);
      loaded.lanes[kChunk<T> - 1] = from != nullptr ? *from : T{};
    }
    return loaded;
  }

 private:
  /// Null in the padding.
  const T* element(int64_t depth) const {
    if (depth >= length_) {
      return nullptr;
    }
    auto tap = static_cast<int32_t>(depth);
    int64_t offset = peel(tap, a_.channels);
    int64_t stride = a_.product.left.line_stride;
    bool is_inside = true;
#pragma unroll
    for (int axis = kSpatialAxes - 1; axis >= 0; --axis) {
      const int64_t at = corner_[axis] + (axis == 0 ? tap : peel(tap, a_.axes[axis].kernel)) *
                                             a_.axes[axis].dilation;
      is_inside = is_inside && at >= 0 && at < a_.axes[axis].input;
      offset += at * stride;
      stride *= a_.axes[axis].input;
    }
    return is_inside ? image_ + offset : nullptr;
  }

  const Convolution& a_;
  int64_t length_;
  const T* image_;
  int64_t corner_[kSpatialAxes];
};

template <class T, class Problem>
auto row_of(const Problem& a, int64_t matrix, int64_t row, int64_t length) {
  if constexpr (std::is_same_v<Problem, Convolution>) {
    return Patch<T>(a, matrix, row, length);
  } else {
    return line_of<T>(product_of(a), product_of(a).left, matrix, row, length);
  }
}

template <class T, class Problem>
Line<T> column_of(const Problem& a, int64_t matrix, int64_t column, int64_t length) {
  return line_of<T>(product_of(a), product_of(a).right, matrix, column, length);
}

template <class T, int kBits>
PackedLine<T, kBits> column_of(const PackedProduct<kBits>& a, int64_t group, int64_t column,
                               int64_t length) {
  return {{a.weights, group * a.product.columns + column}, length};
}

/// Each of the four warps takes a quarter of the tile. Two threads load each line, and the next
/// chunks travel from memory while the last are multiplied.
template <class T, class Problem, class Epilogue>
void multiply(const Problem& problem, const Epilogue& epilogue) {
  constexpr int kDepth = 4 * kChunk<T>;
  constexpr int kStep = kDepth + kChunk<T>;
  constexpr int kQuarter = kTile / 2;
  __shared__ Chunk<T> tiles[2][kTile * kStep / kChunk<T>];
  __shared__ float results[kTile][kTile + 8];
  T* const left = tiles[0][0].lanes;
  T* const right = tiles[1][0].lanes;

  const Product& a = product_of(problem);
  const int64_t row_tiles = (a.rows + kTile - 1) / kTile;
  const int64_t column_tiles = (a.columns + kTile - 1) / kTile;
  const int64_t tasks =
      a.batch[0] * a.batch[1] * a.batch[2] * a.batch[3] * row_tiles * column_tiles;
  const int line = static_cast<int>(threadIdx.x) / 2;
  const int start = static_cast<int>(threadIdx.x) % 2 * 2 * kChunk<T>;
  const int warp_row = warp_index() / 2 * kQuarter;
  const int warp_column = warp_index() % 2 * kQuarter;
  for (int64_t task = blockIdx.x; task < tasks; task += gridDim.x) {
    int64_t index = task;
    const int64_t first_column = peel(index, column_tiles) * kTile;
    const int64_t row_tile = peel(index, row_tiles);
    const Matrix matrix = matrix_of(problem, index);
    const int64_t first_row = smaller(matrix.first_row, a.rows) + row_tile * kTile;
    if (first_row >= matrix.end_row) {
      continue;
    }
    const auto row = row_of<T>(problem, index, first_row + line,
                               first_row + line < matrix.end_row ? matrix.depth : 0);
    const auto column = column_of<T>(problem, index, first_column + line,
                                     first_column + line < a.columns ? matrix.depth : 0);
    float sums[kQuarter / 16][kQuarter / 8][4] = {};
#pragma unroll 1
    for (int64_t depth = 0; depth < matrix.depth + kDepth; depth += kDepth) {
      const Chunk<T> chunks[] = {row.chunk(depth + start), row.chunk(depth + start + kChunk<T>),
                                 column.chunk(depth + start),
                                 column.chunk(depth + start + kChunk<T>)};
      if (depth > 0) {
        multiply_tiles<kDepth, false>(sums, left + warp_row * kStep, kStep,
                                      right + warp_column * kStep, kStep);
      }
      __syncthreads();
#pragma unroll
      for (int chunk = 0; chunk < 4; ++chunk) {
        store_pack((chunk < 2 ? left : right) + line * kStep + start + chunk % 2 * kChunk<T>,
                   chunks[chunk]);
      }
      __syncthreads();
    }
#pragma unroll
    for (int sum = 0; sum < kQuarter * kQuarter / kWarp; ++sum) {
      const int down = sum / 16;
      const int across = sum / 4 % 4;
      results[warp_row + down * 16 + fragment_row(sum % 4)]
             [warp_column + across * 8 + fragment_column(sum % 4)] = sums[down][across][sum % 4];
    }
    __syncthreads();
    const int across = static_cast<int>(threadIdx.x) % kTile;
    const int64_t rows =
        first_column + across < a.columns ? smaller(matrix.end_row - first_row, kTile) : 0;
#pragma unroll 1
    for (int down = static_cast<int>(threadIdx.x) / kTile; down < rows;
         down += kTileThreads / kTile) {
      epilogue(matrix.row_shift + first_row + down, matrix.column_shift + first_column + across,
               results[down][across]);
    }
  }
}

template <class T>
void finish(const Finish& a) {
  const auto added = [](const void* tensor, int64_t place) {
    return tensor != nullptr ? widen(static_cast<const T*>(tensor)[place]) : -0.0F;
  };
  for (int64_t unit = first_thread(); unit < a.count; unit += all_threads()) {
    const float sum =
        added(a.result, unit) + added(a.tail.bias, unit % a.columns) + added(a.tail.residual, unit);
    static_cast<T*>(a.result)[unit] = narrow<T>(a.tail.rectifies != 0 && sum < 0 ? 0 : sum);
  }
}

}  // namespace symtrace::rt::device
