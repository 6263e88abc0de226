// Stores keys and values in pages, and attends over them. A warp takes one head of one row, and
// neighbouring warps the heads that share their keys, which so come from memory once.
#pragma once

#include "runtime/device/attention.h"

namespace symtrace::rt::device {

template <Combiner kHow>
float across_warp(float value) {
#pragma unroll
  for (int distance = 1; distance < kWarp; distance *= 2) {
    value = fn::combine<kHow>(value, exchange(value, distance));
  }
  return value;
}

/// Calls `body` with a zero of the type of a page's elements.
template <class Body>
void with_page_element(int64_t bits, const Body& body) {
  if (bits == 32) {
    body(float{});
  } else if (bits == 16) {
    body(int16_t{});
  } else {
    body(int8_t{});
  }
}

/// The whole warp must call this.
template <class Element>
float page_scale(const float* from, int width, bool is_key) {
  float squares = 0;
  float size = kLeastSize;
  for (int column = lane_index(); column < width; column += kWarp) {
    squares = fmaf(from[column], from[column], squares);
    size = fn::combine<Combiner::Max>(size, fn::abs(from[column]));
  }
  squares = across_warp<Combiner::Sum>(squares);
  size = across_warp<Combiner::Max>(size);
  if (sizeof(Element) == 2 && is_key) {
    size = fn::combine<Combiner::Max>(size, fn::sqrt(squares));
  }
  return size / (sizeof(Element) == 2 ? kLongest16 : kLargest8);
}

template <int kKeyWidth, int kValueWidth, class Element>
void store_line(const PageStore& a, int64_t row, int64_t head, bool is_key) {
  constexpr PageLayout kLayout{kKeyWidth, kValueWidth, 8 * sizeof(Element)};
  const int64_t slot = clamped_index(a.slots[row], a.page_count * kPageTokens);
  const int64_t token = slot % kPageTokens;
  char* const to = static_cast<char*>(a.cache) +
                   (slot / kPageTokens * a.key_heads + head) * kLayout.head_bytes();
  const RowHeads& source = is_key ? a.key : a.value;
  const float* const from = source.data + row * source.strides[0] + head * source.strides[1];
  const int width = is_key ? kKeyWidth : kValueWidth;
  float scale = 1;
  if constexpr (!std::is_same_v<Element, float>) {
    scale = page_scale<Element>(from, width, is_key);
    if (lane_index() == 0) {
      reinterpret_cast<float*>(
          to + (is_key ? PageLayout::kKeyScales : PageLayout::kValueScales))[token] = scale;
    }
  }
  auto* const elements =
      reinterpret_cast<Element*>(to + (is_key ? PageLayout::kKeys : kLayout.values()));
  for (int column = lane_index(); column < width; column += kWarp) {
    const float whole = scale - scale == 0 ? fn::rint(from[column] / scale) : 0;
    elements[is_key ? kLayout.key_at(token, column) : kLayout.value_at(token, column)] =
        static_cast<Element>(std::is_same_v<Element, float> ? from[column] : whole);
  }
}

template <int kKeyWidth, int kValueWidth>
void store_in_pages(const PageStore& a) {
  for (int64_t unit = first_thread() / kWarp; unit < 2 * a.rows * a.key_heads;
       unit += all_threads() / kWarp) {
    with_page_element(a.bits, [&](auto zero) {
      store_line<kKeyWidth, kValueWidth, decltype(zero)>(a, unit / 2 / a.key_heads,
                                                         unit / 2 % a.key_heads, unit % 2 == 0);
    });
  }
}

/// One head of one row, over its share of the keys. A lane scores one key of each kWarp, and then
/// sums its own columns of their values.
template <int kKeyWidth, int kValueWidth, class Element>
class PagedQuery {
 public:
  PagedQuery(const PagedAttention& a, int64_t row, int64_t head)
      : a_(a),
        query_(a.query.data + row * a.query.strides[0] + head * a.query.strides[1]),
        pages_(a.pages + clamped_index(a.sequences[row], a.sequence_count) * a.width),
        head_(head),
        last_(clamped_index(a.lasts[row], a.width * kPageTokens)),
        first_(clamped_index(a.firsts[row], last_ + 1)) {}

  /// `weights` has a float of shared memory for each lane.
  void attend(int64_t split, float* weights) {
    if (split == 0 && a_.sinks != nullptr) {
      greatest_ = a_.sinks[head_];
      total_ = greatest_ == minus_infinity() ? 0 : 1;
    }
    const int64_t start = first_ / kWarp;
    const int64_t runs = last_ / kWarp + 1 - start;
    for (int64_t run = runs * split / a_.splits; run < runs * (split + 1) / a_.splits; ++run) {
      add_run((start + run) * kWarp, weights);
    }
  }

  /// As `join_splits` reads the parts.
  void store(int64_t place, int64_t split) const {
    float* const to = a_.splits > 1 ? a_.parts + (place * a_.splits + split) * (kValueWidth + 2)
                                    : a_.result + place * kValueWidth;
#pragma unroll
    for (int index = 0; index < kOwnColumns; ++index) {
      if (const int column = index * kWarp + lane_index(); column < kValueWidth) {
        to[column] = a_.splits > 1 ? sums_[index] : sums_[index] / total_;
      }
    }
    if (a_.splits > 1 && lane_index() == 0) {
      to[kValueWidth] = greatest_;
      to[kValueWidth + 1] = total_;
    }
  }

 private:
  static constexpr int kOwnColumns = (kValueWidth + kWarp - 1) / kWarp;
  static constexpr PageLayout layout() {
    return {kKeyWidth, kValueWidth, 8 * sizeof(Element)};
  }

  static float scale_at(const char* head, int64_t scales, int64_t token) {
    return std::is_same_v<Element, float> ? 1
                                          : reinterpret_cast<const float*>(head + scales)[token];
  }

  float score_of(const char* head, int64_t token) const {
    const auto* const keys = reinterpret_cast<const Element*>(head + PageLayout::kKeys);
    float sum = 0;
#pragma unroll 16
    for (int column = 0; column < kKeyWidth; ++column) {
      sum = fmaf(query_[column], static_cast<float>(keys[layout().key_at(token, column)]), sum);
    }
    sum *= scale_at(head, PageLayout::kKeyScales, token) * static_cast<float>(a_.scale);
    const auto cap = static_cast<float>(a_.cap);
    return cap > 0 ? cap * fn::tanh(sum / cap) : sum;
  }

  /// What a page holds outside the row's positions is never read.
  void add_run(int64_t position, float* weights) {
    const int64_t page = clamped_index(pages_[position / kPageTokens], a_.page_count);
    const char* const head =
        static_cast<const char*>(a_.cache) +
        (page * a_.key_heads + head_ / (a_.heads / a_.key_heads)) * layout().head_bytes();
    const int64_t token = position % kPageTokens;
    const auto from = static_cast<int>(larger(first_ - position, int64_t{0}));
    const auto end = static_cast<int>(smaller(last_ + 1 - position, int64_t{kWarp}));
    const int lane = lane_index();
    const bool is_seen = lane >= from && lane < end;
    const float score = is_seen ? score_of(head, token + lane) : minus_infinity();
    const float high = fmaxf(greatest_, across_warp<Combiner::Max>(score));
    const float base = high == minus_infinity() ? 0 : high;
    const float decay = expf(greatest_ - base);
    const float weight = expf(score - base);
    greatest_ = high;
    total_ = fmaf(total_, decay, across_warp<Combiner::Sum>(weight));
    __syncwarp();
    weights[lane] = is_seen ? weight * scale_at(head, PageLayout::kValueScales, token + lane) : 0;
    __syncwarp();
    const auto* const values = reinterpret_cast<const Element*>(head + layout().values());
#pragma unroll
    for (int index = 0; index < kOwnColumns; ++index) {
      const int column = smaller(index * kWarp + lane, kValueWidth - 1);
      float sum = sums_[index] * decay;
#pragma unroll 8
      for (int key = from; key < end; ++key) {
        sum = fmaf(weights[key], static_cast<float>(values[layout().value_at(token + key, column)]),
                   sum);
      }
      sums_[index] = sum;
    }
  }

  const PagedAttention& a_;
  const float* query_;
  const int64_t* pages_;
  int64_t head_;
  int64_t last_;
  int64_t first_;
  float sums_[kOwnColumns] = {};
  float greatest_ = minus_infinity();
  float total_ = 0;
};

template <int kKeyWidth, int kValueWidth>
void attend_in_pages(const PagedAttention& a) {
  __shared__ float weights[kLoopThreads];
  const int64_t places = a.rows * a.heads;
  for (int64_t unit = first_thread() / kWarp; unit < places * a.splits;
       unit += all_threads() / kWarp) {
    with_page_element(a.bits, [&](auto zero) {
      const int64_t place = unit % places;
      PagedQuery<kKeyWidth, kValueWidth, decltype(zero)> query(a, place / a.heads, place % a.heads);
      query.attend(unit / places, weights + warp_index() * kWarp);
      query.store(place, unit / places);
    });
  }
}

}  // namespace symtrace::rt::device
