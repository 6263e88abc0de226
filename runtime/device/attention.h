// Tiled attention with an online softmax. A block takes 64 rows, and a warp 16. The rows are the
// queries of all the heads that share a head of keys, so those are read once for them all.
#pragma once

#include "runtime/device/masks.h"

namespace symtrace::rt::device {

/// Starts to copy `kRows` lines to shared memory. They are there after `wait_for_copies`.
template <int kRows, int kDepth, class T, class LineOf>
void start_loading(T* tile, int step, const LineOf& line_of) {
  constexpr int kChunks = kDepth / kChunk<T>;
#pragma unroll 1
  for (int chunk = static_cast<int>(threadIdx.x); chunk < kRows * kChunks; chunk += kTileThreads) {
    const int column = chunk % kChunks * kChunk<T>;
    T* const to = tile + chunk / kChunks * step + column;
    if (const Line<T> line = line_of(chunk / kChunks); line.is_whole(column)) {
      start_copy(to, line.data + column);
    } else {
#pragma unroll 1
      for (int lane = 0; lane < kChunk<T>; ++lane) {
        to[lane] = column + lane < line.length ? line.data[(column + lane) * line.stride] : T{};
      }
    }
  }
}

template <class T>
Line<T> line_of(const Heads& heads, const Sequence& sequence, int64_t head, int64_t position,
                int64_t length) {
  return {static_cast<const T*>(heads.data) + sequence.batch * heads.strides[0] +
              head * heads.strides[1] + (sequence.start + position) * heads.strides[2],
          heads.strides[3], length};
}

/// The rounding to 16 bits that follows hides the error of the quick form.
template <class T>
float exponential(float value) {
  return std::is_same_v<T, float> ? expf(value) : __expf(value);
}

/// What turns a row's sums into its result, given their `total` weight.
inline float share_of(const Attention& a, float total) {
  return total == 0 && (a.plain_softmax == 0 || a.keys == 0) ? 0 : 1 / total;  // 0 * inf is NaN
}

/// A lane's part of two rows of the result, before their division.
template <class T, int kValueDepth>
struct RunningSums {
  /// Turns a tile's scores into weights, and scales the sums so far to match.
  template <int kColumns>
  void weigh(float (&scores)[kColumns][4]) {
#pragma unroll
    for (int row = 0; row < 2; ++row) {
      float high = greatest[row];
#pragma unroll
      for (int at = 0; at < 2 * kColumns; ++at) {
        high = fmaxf(high, scores[at / 2][2 * row + at % 2]);
      }
      high = fmaxf(high, exchange(high, 1));
      high = fmaxf(high, exchange(high, 2));
      const float base = high == minus_infinity() ? 0 : high;
      const float decay = exponential<T>(greatest[row] - base);
      greatest[row] = high;
      total[row] *= decay;
#pragma unroll
      for (int at = 0; at < kValueDepth / 4; ++at) {
        sums[0][at / 2][2 * row + at % 2] *= decay;
      }
#pragma unroll
      for (int at = 0; at < 2 * kColumns; ++at) {
        float& score = scores[at / 2][2 * row + at % 2];
        score = widen(narrow<T>(exponential<T>(score - base)));
        total[row] += score;
      }
    }
  }

  /// Stores a row as that `place` of the result, or as one split's part of it. The whole warp must
  /// call this; a row that does not exist has a negative place.
  template <int kWidth>
  void store(const Attention& a, int row, int64_t place, int64_t split) const {
    float all = total[row] + exchange(total[row], 1);
    all += exchange(all, 2);
    if (place < 0) {
      return;
    }
    const float share = share_of(a, all);
    const int64_t part = (place * a.splits + split) * (kWidth + 2);
#pragma unroll
    for (int at = 0; at < kValueDepth / 4; ++at) {
      const float sum = sums[0][at / 2][2 * row + at % 2];
      if (const int column = at / 2 * 8 + fragment_column(at); column < kWidth && a.splits > 1) {
        a.parts[part + column] = sum;
      } else if (column < kWidth) {
        static_cast<T*>(a.result)[place * kWidth + column] = narrow<T>(sum * share);
      }
    }
    if (a.splits > 1 && fragment_column(0) == 0) {
      a.parts[part + kWidth] = greatest[row];
      a.parts[part + kWidth + 1] = all;
    }
  }

  float sums[1][kValueDepth / 8][4] = {};
  float greatest[2] = {minus_infinity(), minus_infinity()};
  float total[2] = {};
};

/// Tiles of keys that no row sees are not read, unless `kIsStrict` lets their NaNs spread. The
/// values travel while the scores are computed, and the next keys while the values are summed.
template <class T, class Mask, int kKeyWidth, int kValueWidth, bool kIsStrict>
void attend(const Attention& a) {
  constexpr AttentionTiles kTiles(sizeof(T), kKeyWidth, kValueWidth);
  constexpr int kKeys = kTiles.keys;
  using OwnRow = Row<Mask, kIsStrict, kKeys>;
  T* const queries = reinterpret_cast<T*>(dynamic_shared_memory());
  T* const keys = queries + kTile * kTiles.key_step;
  T* const values = keys + kKeys * kTiles.key_step;
  T* const weights = values + kKeys * kTiles.value_step + warp_index() * 16 * kTiles.weight_step;

  // In registers, it would leave too few for wide heads.
  __shared__ Task task;
  const Sequence& sequence = task.sequence;
  for (int64_t number = blockIdx.x; number < a.tiles() * a.splits; number += gridDim.x) {
    __syncthreads();
    if (threadIdx.x == 0) {
      task = task_of(a, number, kKeys, kIsStrict);
    }
    __syncthreads();
    if (task.rows <= 0) {
      continue;
    }
    const auto own_row = [&](int row) {
      int64_t head = 0;
      const int64_t query = task.query_of(warp_index() * 16 + fragment_row(2 * row), head);
      return OwnRow(a, sequence, query, head);
    };
    const OwnRow rows[2] = {own_row(0), own_row(1)};
    const bool has_rows = warp_index() * 16 < task.rows;
    const int64_t& end = task.end_key;

    RunningSums<T, kTiles.value_depth> running;
    uint32_t visible[2] = {};
    const auto next_visible = [&](int64_t key) {
#pragma unroll 1
      for (; key < end; key += kKeys) {
        visible[0] = rows[0].visible(a, key, running.greatest[0]);
        visible[1] = rows[1].visible(a, key, running.greatest[1]);
        if (kIsStrict || std::is_same_v<Mask, void> ||
            __syncthreads_or((visible[0] | visible[1]) != 0) != 0) {
          break;
        }
      }
      return key;
    };
    const auto lines = [&](const Heads& heads, int64_t first, int width) {
      return [&, first, width](int row) {
        return line_of<T>(heads, sequence, task.key_head, first + row,
                          first + row < sequence.keys ? width : 0);
      };
    };

    int64_t next = next_visible(task.first_key);
    if (next < end) {
      start_loading<kTile, kTiles.key_depth>(queries, kTiles.key_step, [&](int row) {
        int64_t head = 0;
        const int64_t query = task.query_of(row, head);
        return line_of<T>(a.query, sequence, head, query, query < sequence.queries ? kKeyWidth : 0);
      });
      start_loading<kKeys, kTiles.key_depth>(keys, kTiles.key_step, lines(a.key, next, kKeyWidth));
    }
#pragma unroll 1
    while (next < end) {
      wait_for_copies();
      __syncthreads();
      start_loading<kKeys, kTiles.value_depth>(values, kTiles.value_step,
                                               lines(a.value, next, kValueWidth));
      float scores[1][kKeys / 8][4] = {};
      if (has_rows) {
        multiply_tiles<kTiles.key_depth, false>(scores,
                                                queries + warp_index() * 16 * kTiles.key_step,
                                                kTiles.key_step, keys, kTiles.key_step);
        rows[0].score(a, next, visible[0], 0, scores[0]);
        rows[1].score(a, next, visible[1], 1, scores[0]);
        running.weigh(scores[0]);
      }
      next = next_visible(next + kKeys);
      wait_for_copies();
      __syncthreads();
      if (next < end) {
        start_loading<kKeys, kTiles.key_depth>(keys, kTiles.key_step,
                                               lines(a.key, next, kKeyWidth));
      }
      if (has_rows) {
        multiply_sums(running.sums, scores[0], weights, kTiles.weight_step, values,
                      kTiles.value_step);
      }
    }
#pragma unroll
    for (int row = 0; row < 2; ++row) {
      int64_t head = 0;
      const int64_t query = task.query_of(warp_index() * 16 + fragment_row(2 * row), head);
      const int64_t place = (sequence.batch * a.queries + sequence.start + query) * a.heads + head;
      running.template store<kValueWidth>(a, row, query < sequence.queries ? place : -1,
                                          task.split);
    }
  }
}

/// Joins what the splits of the keys gave, in their order.
template <class T, int kWidth>
void join_splits(const Attention& a) {
  for (int64_t unit = first_thread(); unit < a.batch * a.queries * a.heads * kWidth;
       unit += all_threads()) {
    const float* const parts = a.parts + unit / kWidth * a.splits * (kWidth + 2);
    float high = minus_infinity();
    for (int64_t split = 0; split < a.splits; ++split) {
      high = fmaxf(high, parts[split * (kWidth + 2) + kWidth]);
    }
    float sum = 0;
    float total = 0;
    for (const float* part = parts; part < parts + a.splits * (kWidth + 2); part += kWidth + 2) {
      const float decay = expf(part[kWidth] - (high == minus_infinity() ? 0 : high));
      sum = fmaf(decay, part[unit % kWidth], sum);
      total = fmaf(decay, part[kWidth + 1], total);
    }
    static_cast<T*>(a.result)[unit] = narrow<T>(sum * share_of(a, total));
  }
}

}  // namespace symtrace::rt::device
