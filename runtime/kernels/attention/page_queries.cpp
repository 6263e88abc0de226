// A lane holds a key in the scores, and a column in the weighted values, so both products are
// chains in a fixed order. The softmax is each query's own, over the positions that it sees of one
// segment. So nothing that a query computes depends on the queries beside it.
#include "runtime/kernels/attention/page_queries.h"

#include <cfloat>

#include "runtime/kernels/attention/page_rounding.h"
#include "runtime/simd/vector_math.h"

namespace symtrace::rt {
namespace {

constexpr int64_t kLine = 64;

/// In a segment.
struct Place {
  int64_t page;
  int64_t token;

  static Place of(uint64_t position) {
    return {static_cast<int64_t>(position / kPageTokens),
            static_cast<int64_t>(position % kPageTokens)};
  }
  float* in(float* row) const { return row + page * kPageTokens + token; }
};

/// Calls `body(place, keep)` for each vector that touches `span`. `keep(x, other)` gives x in
/// the lanes that lie inside.
template <class Body>
[[gnu::always_inline]] inline void each_vector(Span span, const Body& body) {
  const auto at_edge = [&](int64_t at) __attribute__((always_inline)) {
    const Mask inside = first_lanes(span.end - at) & ~first_lanes(span.begin - at);
    body(Place::of(at), [&](Floats x, Floats other) { return inside ? x : other; });
  };
  const auto as_it_is = [](Floats x, Floats /*other*/) { return x; };
  if (span.size() == kSegmentTokens) {  // the usual case, with less to work out for each vector
    for (int64_t page = 0; page < kSegmentPages; ++page) {
#pragma GCC unroll 4
      for (int64_t token = 0; token < kPageTokens; token += kLanes) {
        body(Place{page, token}, as_it_is);
      }
    }
    return;
  }
  int64_t at = span.begin / kLanes * kLanes;
  if (at < span.begin) {
    at_edge(at);
    at += kLanes;
  }
  for (; at + kLanes <= span.end; at += kLanes) {
    body(Place::of(at), as_it_is);
  }
  if (at < span.end) {
    at_edge(at);
  }
}

Floats load_sums(const float* from, bool are_integers) {
  return are_integers
             ? __builtin_convertvector(load_register<Vector<int32_t>>(from, AllLanes()), Floats)
             : load(from);
}

/// Scores of narrow pages count in powers of 2, which take fewer steps than those of e.
float score_unit(bool is_narrow) {
  return is_narrow ? static_cast<float>(math::kLog2OfE) : 1;
}

/// For a score that is `x` below the greatest. The narrow form is within 3e-06, far less than the
/// weight is then rounded by, and stops well short of the subnormal numbers.
template <bool kIsNarrow>
[[gnu::always_inline]] inline Floats weight_of(Floats x) {
  if constexpr (kIsNarrow) {
    constexpr float kBiasedRounder = 0x1.8p23F + 127;
    const Floats bounded = greater_lanes(splat(-60.0F), x);
    const Floats biased = bounded + kBiasedRounder;
    const Floats rest = bounded - (biased - kBiasedRounder);
    return math::polynomial(rest, 0.009582854F, 0.05590643F, 0.24024099F, 0.6931242F, 1.0F) *
           __builtin_bit_cast(Floats, __builtin_bit_cast(Vector<uint32_t>, biased) << 23U);
  } else {
    return fn::exp_of_negative(x);
  }
}

/// The scales of a segment's positions, as their pages hold them.
struct Scales {
  const uint8_t* const* pages;
  int64_t offset;

  Floats at(Place place) const {
    return load_register<Floats>(pages[place.page] + offset + place.token * 4, AllLanes());
  }
};

/// Turns products into scores, and gives the greatest. A NaN gets through by the exponential.
template <bool kIsNarrow>
float make_scores(float* scores, Span span, Scales scales, float unit, float cap) {
  Floats most = splat(-FLT_MAX);
  const auto each_score = [&](const auto& limited) __attribute__((always_inline)) {
    each_vector(
        span, [&](Place at, auto keep) __attribute__((always_inline)) {
          Floats score = load_sums(at.in(scores), kIsNarrow) * unit;
          if constexpr (kIsNarrow) {
            score *= scales.at(at);
          }
          score = keep(limited(score), splat(-__builtin_inff()));
          store(at.in(scores), score);
          most = greater_lanes(score, most);
        });
  };
  if (cap > 0) {
    each_score([cap, inverse = 1 / cap](Floats score) { return fn::tanh(score * inverse) * cap; });
  } else {
    each_score([](Floats score) { return score; });
  }
  return fold_lanes(most, greater_lanes);
}

/// Turns scores into weights. Those of narrow values take on their scales, and get a unit in which
/// they add up to kLongest16, so that a weighted sum fits 32 bits.
template <bool kIsNarrow>
void make_weights(float* scores, Span span, Scales scales, Partial& result) {
  const Floats most = splat(result.most);
  Floats total{};
  Floats scaled_total{};
  each_vector(
      span, [&](Place at, auto keep) __attribute__((always_inline)) {
        Floats weight = weight_of<kIsNarrow>(load(at.in(scores)) - most);
        total += weight;
        if constexpr (kIsNarrow) {
          weight = keep(weight * scales.at(at), Floats{});
          scaled_total += weight;
        }
        store(at.in(scores), weight);
      });
  result.total = sum_of_lanes(total);
  result.unit = kIsNarrow ? sum_of_lanes(scaled_total) * (1 / kLongest16) + FLT_MIN : 1;
}

void round_weights(int16_t* to, const float* weights, Span span, float unit) {
  if (span.size() < kSegmentTokens) {
    __builtin_memset(to, 0, kSegmentTokens * sizeof(int16_t));
  }
  const float factor = 1 / unit;
  for (int64_t at = span.begin / kLanes * kLanes; at < span.end; at += kLanes) {
    store_register(to + at, rounded_lanes<int16_t>(load(weights + at), factor), AllLanes());
  }
}

}  // namespace

QueryMemory::QueryMemory(const PageLayout& layout, Scratch& scratch)
    : scores(scratch.take<float>(kBatchQueries * kSegmentTokens)),
      weights(scratch.take<int16_t>(kBatchQueries * kSegmentTokens)),
      latest{scratch.take<Partial>(kBatchQueries * Partials::step_for(layout)),
             Partials::step_for(layout)},
      merged{scratch.take<Partial>(kTaskQueries * latest.step), latest.step},
      seen(scratch.take<Span>(kTaskQueries)),
      units(scratch.take<float>(kTaskQueries)),
      query_words(round_up(layout.key_width, kLanes) / layout.depth()),
      queries(scratch.take<float>(kTaskQueries * query_words)) {}

struct PageQueries::Segment {
  int64_t index;
  const uint8_t* pages[kSegmentPages];  // the key head's part of each
  /// What to fetch while the keys of each page are read, and then its values.
  const uint8_t* ahead[2 * kSegmentPages];
};

PageQueries::PageQueries(const PagedAttentionArguments& arguments, Span queries, int64_t key_head,
                         Scratch scratch)
    : a_(arguments),
      first_(queries.begin),
      count_(queries.size()),
      key_head_(key_head),
      group_(a_.heads / a_.key_heads),
      is_narrow_(a_.layout.bits < 32),
      multiply_(page_multiplier(a_.layout.bits)),
      memory_(a_.layout, scratch) {
  for (int64_t query = 0; query < count_; ++query) {
    take_query(query);
  }
}

void PageQueries::take_query(int64_t query) const {
  const int64_t width = a_.layout.key_width;
  const float* from = a_.query.at(row_of(query), head_of(query));
  float* to = memory_.queries + query * memory_.query_words;
  const float unit = is_narrow_ ? length_of(from, width) / kLongest16 : 1;
  for (int64_t column = 0; column < width; column += kLanes) {
    const Floats next = load(from + column, width - column);
    is_narrow_ ? store_register(to + column / 2, rounded_lanes<int16_t>(next, 1 / unit), AllLanes())
               : store(to + column, next);
  }
  memory_.units[query] = unit * a_.scale * score_unit(is_narrow_);
  memory_.seen[query] = seen_by(a_, row_of(query));
}

PageQueries::Segment PageQueries::segment_at(int64_t index, bool has_next) const {
  const int64_t* pages =
      a_.pages + clamped_index(a_.sequences[row_of(0)], a_.sequence_count) * a_.width;
  const auto head_in = [&](int64_t column) {
    const int64_t page = clamped_index(pages[smaller(column, a_.width - 1)], a_.page_count);
    return a_.cache + (page * a_.key_heads + key_head_) * a_.layout.head_bytes();
  };
  Segment segment{index, {}, {}};
  for (int64_t page = 0; page < kSegmentPages; ++page) {
    segment.pages[page] = head_in(index * kSegmentPages + page);
  }
  // Far enough to hide the wait for memory, and near enough to stay in the first cache.
  constexpr int64_t kAheadBytes = 12 << 10;
  const int64_t lead = smaller(larger(1, 2 * kAheadBytes / a_.layout.head_bytes()), kSegmentPages);
  for (int64_t turn = 0; turn < 2 * kSegmentPages; ++turn) {
    const int64_t later = turn + lead;
    const int64_t page = later % kSegmentPages;
    const bool is_next = later >= 2 * kSegmentPages && has_next;
    segment.ahead[turn] =
        (is_next ? head_in((index + 1) * kSegmentPages + page) : segment.pages[page]) +
        (later < kSegmentPages || is_next ? PageLayout::kKeys : a_.layout.values());
  }
  return segment;
}

void PageQueries::multiply_keys(const Segment& segment, Span batch, Span positions) const {
  const PageLayout& layout = a_.layout;
  const int64_t panel_bytes = kPagePanel * layout.padded_key_width() * layout.bits / 8;
  const Span pages = positions.blocks(kPageTokens);
  for (int64_t page = pages.begin; page < pages.end; ++page) {
    const uint8_t* head = segment.pages[page];
    for (int64_t line = 0; is_narrow_ && line < PageLayout::kKeys; line += kLine) {
      __builtin_prefetch(head + line);
    }
    const Span panels = positions.in_block(page, kPageTokens).blocks(kPagePanel);
    multiply_({.left = memory_.queries + batch.begin * memory_.query_words,
               .left_row_words = memory_.query_words,
               .panels = head + PageLayout::kKeys + panels.begin * panel_bytes,
               .panel_bytes = panel_bytes,
               .steps = is_narrow_ ? layout.padded_key_width() / 2 : layout.key_width,
               .sums = memory_.scores + page * kPageTokens + panels.begin * kPagePanel,
               .sum_row_words = kSegmentTokens,
               .adds = false,
               .ahead = segment.ahead[page]},
              batch.size(), panels.size());
  }
}

/// One stage for all the rows, and then the next, so that no row waits for its own reductions.
void PageQueries::weigh(const Segment& segment, Span batch, Partials results) const {
  const auto each_row = [&](const auto& stage) {
    for (int64_t row = 0; row < batch.size(); ++row) {
      const Span span = memory_.seen[batch.begin + row].in_block(segment.index, kSegmentTokens);
      if (!span.is_empty()) {
        stage(row, memory_.scores + row * kSegmentTokens, span);
      }
    }
  };
  each_row([&](int64_t row, float* scores, Span span) {
    results[row].most =
        (is_narrow_ ? make_scores<true>
                    : make_scores<false>)(scores, span, {segment.pages, PageLayout::kKeyScales},
                                          memory_.units[batch.begin + row],
                                          a_.cap * score_unit(is_narrow_));
  });
  each_row([&](int64_t row, float* scores, Span span) {
    (is_narrow_ ? make_weights<true>
                : make_weights<false>)(scores, span, {segment.pages, PageLayout::kValueScales},
                                       results[row]);
  });
  if (is_narrow_) {
    each_row([&](int64_t row, float* scores, Span span) {
      round_weights(memory_.weights + row * kSegmentTokens, scores, span, results[row].unit);
    });
  }
}

void PageQueries::add_values(const Segment& segment, Span rows, Span positions, Partials results,
                             bool adds) const {
  const PageLayout& layout = a_.layout;
  const int64_t step_bytes = kPagePanel * layout.depth() * layout.bits / 8;
  const float* weights = is_narrow_ ? reinterpret_cast<float*>(memory_.weights) : memory_.scores;
  const int64_t page_words = is_narrow_ ? kPageTokens / 2 : kPageTokens;
  const Span pages = positions.is_empty() ? Span{} : positions.blocks(kPageTokens);
  for (int64_t page = pages.begin; page < pages.end; ++page) {
    const Span tokens = positions.in_block(page, kPageTokens);
    const Span steps = is_narrow_ ? tokens.blocks(2) : tokens;
    multiply_({.left = weights + (rows.begin * kSegmentPages + page) * page_words + steps.begin,
               .left_row_words = kSegmentPages * page_words,
               .panels = segment.pages[page] + layout.values() + steps.begin * step_bytes,
               .panel_bytes = page_words * step_bytes,
               .steps = steps.size(),
               .sums = results[rows.begin].sums(),
               .sum_row_words = results.step * kPagePanel,
               .adds = adds || page > pages.begin,
               .ahead = segment.ahead[kSegmentPages + page]},
              rows.size(), layout.padded_value_width() / kPagePanel);
  }
}

/// The result of a query that sees nothing of the segment means nothing.
void PageQueries::attend_batch(const Segment& segment, Span batch, Partials results) const {
  const auto span_of = [&](int64_t row) {
    return memory_.seen[batch.begin + row].in_block(segment.index, kSegmentTokens);
  };
  Span any{kSegmentTokens, 0};
  Span all{0, kSegmentTokens};
  for (int64_t row = 0; row < batch.size(); ++row) {
    any = span_of(row).is_empty() ? any : any.joined(span_of(row));
    all = all.within(span_of(row));
  }
  if (any.is_empty()) {
    return;
  }
  multiply_keys(segment, batch, any);
  weigh(segment, batch, results);
  if (is_narrow_ || any.size() == all.size()) {
    return add_values(segment, {0, batch.size()}, any, results, false);
  }
  // A weight of 0 hides any integer, but not any float. So each row adds its own ends.
  all = all.is_empty() ? Span{} : all;
  for (int64_t row = 0; row < batch.size(); ++row) {
    __builtin_memset(results[row].sums(), 0, 4 * a_.layout.padded_value_width());
  }
  const auto add_alone = [&](Span positions) {
    for (int64_t row = 0; row < batch.size(); ++row) {
      add_values(segment, {row, row + 1}, span_of(row).within(positions), results, true);
    }
  };
  add_alone({0, all.begin});
  add_values(segment, {0, batch.size()}, all, results, true);
  add_alone({all.end, kSegmentTokens});
}

void PageQueries::start_merging() const {
  for (int64_t query = 0; query < count_; ++query) {
    Partial& merged = memory_.merged[query];
    merged.most =
        a_.sinks != nullptr ? a_.sinks[head_of(query)] * score_unit(is_narrow_) : -FLT_MAX;
    merged.total = a_.sinks != nullptr ? 1 : 0;
    for (int64_t column = 0; column < a_.layout.value_width; column += kLanes) {
      store(merged.sums() + column, Floats{});
    }
  }
}

void PageQueries::merge(int64_t segment, Span queries, Partials latest) const {
  for (int64_t query = queries.begin; query < queries.end; ++query) {
    if (memory_.seen[query].in_block(segment, kSegmentTokens).is_empty()) {
      continue;
    }
    Partial& merged = memory_.merged[query];
    Partial& next = latest[query - queries.begin];
    const float most = next.most > merged.most ? next.most : merged.most;
    const Floats below = (first_lanes(1) ? splat(merged.most) : splat(next.most)) - most;
    const Floats decays = is_narrow_ ? weight_of<true>(below) : weight_of<false>(below);
    merged.most = most;
    merged.total = merged.total * decays[0] + next.total * decays[1];
    const Floats decay = splat(decays[0]);
    const Floats unit = splat(decays[1] * next.unit);
    for (int64_t column = 0; column < a_.layout.value_width; column += kLanes) {
      float* sums = merged.sums() + column;
      store(sums,
            multiply_add(load_sums(next.sums() + column, is_narrow_), unit, load(sums) * decay));
    }
  }
}

void PageQueries::finish() const {
  const int64_t width = a_.layout.value_width;
  for (int64_t query = 0; query < count_; ++query) {
    Partial& merged = memory_.merged[query];
    float* to = a_.result + (row_of(query) * a_.heads + head_of(query)) * width;
    const float factor = 1 / merged.total;
    for (int64_t column = 0; column < width; column += kLanes) {
      store(to + column, load(merged.sums() + column) * factor, width - column);
    }
  }
}

void PageQueries::attend(Span segments) const {
  start_merging();
  for (int64_t index = segments.begin; index < segments.end; ++index) {
    stop_point();
    const Segment segment = segment_at(index, index + 1 < segments.end);
    for (int64_t first = 0; first < count_; first += kBatchQueries) {
      const Span batch{first, smaller(first + kBatchQueries, count_)};
      attend_batch(segment, batch, memory_.latest);
      merge(index, batch, memory_.latest);
    }
  }
  finish();
}

void PageQueries::attend_partly(Span segments, Partials partials) const {
  for (int64_t index = segments.begin; index < segments.end; ++index) {
    const Segment segment = segment_at(index, index + 1 < segments.end);
    for (int64_t first = 0; first < count_; first += kBatchQueries) {
      attend_batch(segment, {first, smaller(first + kBatchQueries, count_)},
                   partials.from((index - segments.begin) * count_ + first));
    }
  }
}

void PageQueries::merge_all(Span segments, Partials partials) const {
  start_merging();
  for (int64_t index = segments.begin; index < segments.end; ++index) {
    merge(index, {0, count_}, partials.from((index - segments.begin) * count_));
  }
  finish();
}

}  // namespace symtrace::rt
