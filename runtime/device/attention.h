// Tiled attention with an online softmax. A block takes 64 queries of one head, and a warp 16.
#pragma once

#include "runtime/device/tiles.h"

namespace symtrace::rt::device {

/// Copies `kRows` rows from row `first` on to shared memory, with zeros past the edges.
template <int kRows, int kWidth, int kDepth, class T>
void load_rows(T* tile, int step, const Heads& from, int64_t batch, int64_t head, int64_t first,
               int64_t rows) {
  constexpr int kChunks = kDepth / kChunk<T>;
  const T* start =
      static_cast<const T*>(from.data) + batch * from.strides[0] + head * from.strides[1];
#pragma unroll 2
  for (int chunk = static_cast<int>(threadIdx.x); chunk < kRows * kChunks; chunk += kTileThreads) {
    const int row = chunk / kChunks;
    const int column = chunk % kChunks * kChunk<T>;
    const Line<T> line{start + (first + row) * from.strides[2], from.strides[3],
                       first + row < rows ? kWidth : 0};
    store_pack(tile + row * step + column, line.chunk(column));
  }
}

/// Scales one row's scores, and hides those of the keys that its query does not see. `Mask` is void
/// if there is none.
template <class Mask, int kColumns>
void mask_row(const Attention& a, int64_t mask_start, int64_t query, int64_t first_key, int row,
              float (&scores)[kColumns][4]) {
  const float kHidden = -std::numeric_limits<float>::infinity();
  const auto scale = static_cast<float>(a.scale);
  const int64_t end =
      query >= a.queries ? 0 : (a.causal != 0 ? smaller(a.keys, query + 1) : a.keys);
  const int64_t own_key = first_key + fragment_column(0);
  const auto visible = static_cast<int>(larger(smaller(end - own_key, 8 * kColumns), 0));
  int64_t place = mask_start + query * a.mask.strides[2] + own_key * a.mask.strides[3];
#pragma unroll
  for (int at = 0; at < 2 * kColumns; ++at) {
    float& score = scores[at / 2][2 * row + at % 2];
    const bool is_visible = at / 2 * 8 + at % 2 < visible;
    score = is_visible ? score * scale : kHidden;
    if constexpr (!std::is_same_v<Mask, void>) {
      const auto entry = widen(static_cast<const Mask*>(a.mask.data)[is_visible ? place : 0]);
      const float bias =
          !is_visible ? 0 : (std::is_same_v<Mask, Bool> ? (entry ? 0 : kHidden) : entry);
      score = bias == kHidden && a.is_strict == 0 ? kHidden : score + bias;
      place += a.mask.strides[3] * (at % 2 == 0 ? 1 : 7);
    }
  }
}

/// A query that sees no key gives zeros, as in PyTorch.
template <class T, class Mask, int kKeyWidth, int kValueWidth>
void attend(const Attention& a) {
  constexpr AttentionTiles kTiles(sizeof(T), kKeyWidth, kValueWidth);
  const float kLeast = -std::numeric_limits<float>::infinity();
  T* const queries = reinterpret_cast<T*>(dynamic_shared_memory());
  T* const keys = queries + kTile * kTiles.key_step;
  T* const values = keys + kTiles.keys * kTiles.key_step;
  T* const weights =
      values + kTiles.keys * kTiles.value_step + warp_index() * 16 * kTiles.weight_step;

  const int64_t query_tiles = (a.queries + kTile - 1) / kTile;
  for (int64_t task = blockIdx.x; task < a.batch * a.heads * query_tiles; task += gridDim.x) {
    int64_t batch = task;
    const int64_t first_query = peel(batch, query_tiles) * kTile;
    const int64_t head = peel(batch, a.heads);
    const int64_t key_head = head / (a.heads / a.key_heads);
    const int64_t own_query = first_query + warp_index() * 16;
    const int64_t mask_start = batch * a.mask.strides[0] + head * a.mask.strides[1];
    const int64_t seen =
        a.causal != 0 && a.is_strict == 0 ? smaller(a.keys, first_query + kTile) : a.keys;
    __syncthreads();
    load_rows<kTile, kKeyWidth, kTiles.key_depth>(queries, kTiles.key_step, a.query, batch, head,
                                                  first_query, a.queries);

    // A lane holds parts of two rows, each shared with the other three lanes of its quad.
    float sums[1][kTiles.value_depth / 8][4] = {};
    float greatest[2] = {kLeast, kLeast};
    float total[2] = {};
#pragma unroll 1
    for (int64_t first_key = 0; first_key < seen; first_key += kTiles.keys) {
      __syncthreads();
      load_rows<kTiles.keys, kKeyWidth, kTiles.key_depth>(keys, kTiles.key_step, a.key, batch,
                                                          key_head, first_key, a.keys);
      load_rows<kTiles.keys, kValueWidth, kTiles.value_depth>(values, kTiles.value_step, a.value,
                                                              batch, key_head, first_key, a.keys);
      __syncthreads();
      if (own_query >= a.queries) {
        continue;
      }
      float scores[1][kTiles.keys / 8][4] = {};
      multiply_tiles<kTiles.key_depth, false>(scores, queries + warp_index() * 16 * kTiles.key_step,
                                              kTiles.key_step, keys, kTiles.key_step);
#pragma unroll
      for (int row = 0; row < 2; ++row) {
        mask_row<Mask>(a, mask_start, own_query + fragment_row(2 * row), first_key, row, scores[0]);
        float high = greatest[row];
#pragma unroll
        for (int at = 0; at < kTiles.keys / 4; ++at) {
          high = fmaxf(high, scores[0][at / 2][2 * row + at % 2]);
        }
        high = fmaxf(high, exchange(high, 1));
        high = fmaxf(high, exchange(high, 2));
        const float base = high == kLeast ? 0 : high;
        const float decay = expf(greatest[row] - base);
        greatest[row] = high;
        total[row] *= decay;
#pragma unroll
        for (int at = 0; at < kTiles.value_depth / 4; ++at) {
          sums[0][at / 2][2 * row + at % 2] *= decay;
        }
#pragma unroll
        for (int at = 0; at < kTiles.keys / 4; ++at) {
          const T weight = narrow<T>(expf(scores[0][at / 2][2 * row + at % 2] - base));
          total[row] += widen(weight);
          weights[fragment_row(2 * row) * kTiles.weight_step + at / 2 * 8 + fragment_column(at)] =
              weight;
        }
      }
      __syncwarp();
      multiply_tiles<kTiles.keys, true>(sums, weights, kTiles.weight_step, values,
                                        kTiles.value_step);
    }
#pragma unroll
    for (int row = 0; row < 2; ++row) {
      total[row] += exchange(total[row], 1);
      total[row] += exchange(total[row], 2);
      const float share = total[row] == 0 ? 0 : 1 / total[row];
      const int64_t query = own_query + fragment_row(2 * row);
      const int64_t start = ((batch * a.queries + query) * a.heads + head) * kValueWidth;
#pragma unroll
      for (int at = 0; at < kTiles.value_depth / 4; ++at) {
        if (const int column = at / 2 * 8 + fragment_column(at);
            query < a.queries && column < kValueWidth) {
          static_cast<T*>(a.result)[start + column] =
              narrow<T>(sums[0][at / 2][2 * row + at % 2] * share);
        }
      }
    }
  }
}

}  // namespace symtrace::rt::device
