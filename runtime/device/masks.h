// Which keys the rows of an attention's tile see, and where those rows lie.
#pragma once

#include "runtime/device/tiles.h"

namespace symtrace::rt::device {

inline float minus_infinity() {
  return -std::numeric_limits<float>::infinity();
}

/// One sequence of a batch.
struct Sequence {
  int64_t queries;
  int64_t keys;
  /// Where it lies in the queries, keys, values and result.
  int64_t batch;
  int64_t start;
  /// Of its first query and key in the mask.
  int64_t mask_start;
};

inline Sequence sequence_of(const Attention& a, int64_t index) {
  if (a.starts == nullptr) {
    return {a.queries, a.keys, index, 0, index * a.mask.strides[0]};
  }
  const auto within = [](int64_t value, int64_t most) { return larger(smaller(value, most), 0); };
  const int64_t start = within(a.starts[index], a.rows);
  const int64_t first = within(a.firsts[index], a.keys);
  const int64_t count = within(within(a.starts[index + 1], a.rows) - start, a.keys - first);
  return {count, count, 0, start,
          index * a.mask.strides[0] + first * (a.mask.strides[2] + a.mask.strides[3])};
}

/// What a block takes: a tile of the rows of one head of keys, and one split of those keys.
struct Task {
  Sequence sequence;
  int64_t key_head;
  /// The heads that share it.
  int64_t group;
  int64_t first_row;
  /// From the first to the end of the sequence.
  int64_t rows;
  int64_t split;
  int64_t first_key;
  int64_t end_key;

  int64_t query_of(int row, int64_t& head) const {
    int64_t query = first_row + row;
    head = key_head * group + peel(query, group);
    return query;
  }
};

inline Task task_of(const Attention& a, int64_t number, int keys_in_tile, bool is_strict) {
  const int64_t group = a.heads / a.key_heads;
  const int64_t split = peel(number, a.splits);
  // Under a causal mask the last rows take longest, so they start first.
  const int64_t first_row = (a.row_tiles() - 1 - peel(number, a.row_tiles())) * kTile;
  const int64_t key_head = peel(number, a.key_heads);
  const Sequence sequence = sequence_of(a, number);
  const int64_t key_tiles = (a.keys + keys_in_tile - 1) / keys_in_tile;
  const int64_t share = (key_tiles + a.splits - 1) / a.splits * keys_in_tile;
  const int64_t seen = a.causal != 0 && !is_strict ? (first_row + kTile - 1) / group + 1 : a.keys;
  return {sequence,
          key_head,
          group,
          first_row,
          sequence.queries * group - first_row,
          split,
          split * share,
          smaller(smaller(seen, sequence.keys), (split + 1) * share)};
}

/// A query of one head, as a lane sees it: each of the four lanes of a quad has some of its keys.
/// `Mask` is void if there is none.
template <class Mask, bool kIsStrict, int kKeys>
class Row {
 public:
  /// This lane's keys in a tile.
  static constexpr int kOwn = kKeys / 4;

  Row(const Attention& a, const Sequence& sequence, int64_t query, int64_t head)
      : end_(query >= sequence.queries
                 ? 0
                 : (a.causal != 0 ? smaller(sequence.keys, query + 1) : sequence.keys)),
        mask_start_(sequence.mask_start + head * a.mask.strides[1] + query * a.mask.strides[2]) {}

  /// A bit for each of this lane's keys that can have a weight, given the `greatest` score so far.
  uint32_t visible(const Attention& a, int64_t first_key, float greatest) const {
    // As in compiler/passes/live_rows.cpp: this far below a score, a weight is exactly 0. A score
    // above 0 may be that high for its product and not for its bias, and so hides no more keys.
    constexpr float kHidingGap = 1e8F;
    const auto count = static_cast<int>(larger(smaller(end_ - first_key, kKeys), 0));
    uint32_t bits = 0;
    int64_t place = first_place(a, first_key);
#pragma unroll
    for (int at = 0; at < kOwn; ++at) {
      bool is_visible = at / 2 * 8 + at % 2 < count - fragment_column(0);
      if constexpr (kIsMasked && !kIsStrict) {
        const float added = next_bias(a, place, at, is_visible);
        is_visible = added != minus_infinity() && !(added < smaller(greatest, 0) - kHidingGap);
      }
      bits |= (is_visible ? 1U : 0U) << at;
    }
    return bits;
  }

  /// Turns the products in that `row` of the fragments into scores, given the bits of `visible`.
  void score(const Attention& a, int64_t first_key, uint32_t bits, int row,
             float (&products)[kKeys / 8][4]) const {
    int64_t place = first_place(a, first_key);
#pragma unroll
    for (int at = 0; at < kOwn; ++at) {
      const bool is_visible = (bits >> at & 1U) != 0;
      float& score = products[at / 2][2 * row + at % 2];
      score = is_visible ? score * static_cast<float>(a.scale) : minus_infinity();
      if constexpr (kIsMasked && (kIsStrict || !std::is_same_v<Mask, Bool>)) {
        score += next_bias(a, place, at, is_visible);
      }
    }
  }

 private:
  static constexpr bool kIsMasked = !std::is_same_v<Mask, void>;

  int64_t first_place(const Attention& a, int64_t first_key) const {
    return mask_start_ + (first_key + fragment_column(0)) * a.mask.strides[3];
  }

  /// Steps from key to key, since an offset for each would take two registers.
  static float next_bias(const Attention& a, int64_t& place, int at, bool exists) {
    float bias = minus_infinity();
    if (exists) {
      const auto entry = widen(static_cast<const Mask*>(a.mask.data)[place]);
      bias = std::is_same_v<Mask, Bool> ? (entry ? 0 : minus_infinity()) : entry;
    }
    place += a.mask.strides[3] * (at % 2 == 0 ? 1 : 7);
    return bias;
  }

  int64_t end_;
  int64_t mask_start_;
};

}  // namespace symtrace::rt::device
