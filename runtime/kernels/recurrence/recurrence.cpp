// The columns of a state never meet, so a task takes a strip of them through all the tokens of one
// sequence. The strip stays in the first cache, and its sums in registers.
#include "runtime/kernels/recurrence/recurrence.h"

#include "runtime/common/pages.h"
#include "runtime/kernels/scratch.h"
#include "runtime/simd/math/exponential.h"
#include "runtime/simd/native.h"

namespace symtrace::rt {
namespace {

constexpr int kStripVectors = 4;
constexpr int64_t kStripColumns = kStripVectors * kLanes;
static_assert(kStripColumns <= kMostStateColumns);

struct Rows {
  float* first;
  int64_t stride;
};

/// Only a strip of one vector may be cut short.
template <int kVectors>
class Strip {
 public:
  Strip(const RecurrenceArguments& arguments, int64_t head, int64_t column)
      : a_(arguments), head_(head), column_(column), lanes_(a_.width - column) {}

  void run(int64_t sequence, float* scratch) const {
    const int64_t first = clamped_index(a_.starts[sequence], a_.rows + 1);
    const int64_t end = clamped_index(a_.starts[sequence + 1], a_.rows + 1);
    const Rows near{scratch, kVectors * kLanes};
    const Rows last = part_of_state(a_.result + a_.rows * a_.heads * a_.width, sequence);
    Rows from = near;
    if (const int64_t source = a_.sources[sequence]; source >= 0) {
      from = part_of_state(const_cast<float*>(a_.states), smaller(source, a_.slots - 1));
    } else {
      __builtin_memset(scratch, 0, a_.depth * near.stride * sizeof(float));
    }
    Pace pace;
    for (int64_t row = first; row < end; ++row) {
      pace.step(a_.depth);
      const Rows to = row + 1 == end ? last : near;
      a_.rates != nullptr ? advance<true>(row, from, to) : advance<false>(row, from, to);
      from = to;
    }
    for (int64_t line = 0; end <= first && line < a_.depth; ++line) {
      each([&](int i) { put(last.first + line * last.stride, i, at(from, line, i)); });
    }
  }

 private:
  template <class Visit>
  [[gnu::always_inline]] static void each(const Visit& visit) {
#pragma GCC unroll 4
    for (int i = 0; i < kVectors; ++i) {
      visit(i);
    }
  }

  Floats get(const float* from, int i) const {
    return kVectors == 1 ? load_native(from, lanes_) : load_native(from + i * kLanes);
  }
  void put(float* to, int i, Floats vector) const {
    kVectors == 1 ? store_native(to, vector, lanes_) : store_native(to + i * kLanes, vector);
  }
  Floats at(Rows rows, int64_t line, int i) const {
    return get(rows.first + line * rows.stride, i);
  }

  Rows part_of_state(float* states, int64_t index) const {
    return {states + (index * a_.heads + head_) * a_.depth * a_.width + column_, a_.width};
  }

  /// Leaves of each value only what the state does not give for its key already.
  void correct(Floats* values, int64_t unit, const float* key, Floats decay, Rows state) const {
    Floats known[kVectors] = {};
    for (int64_t line = 0; line < a_.depth; ++line) {
      const Floats weight = splat_native(key[line]);
      each([&](int i) { known[i] = multiply_add(at(state, line, i), weight, known[i]); });
    }
    each(
        [&](int i) { values[i] = multiply_add(-decay, known[i], values[i]) * a_.strengths[unit]; });
  }

  template <bool kHasRates>
  void advance(int64_t row, Rows from, Rows to) const {
    const int64_t unit = row * a_.heads + head_;
    const int64_t shared = (row * a_.groups + head_ / (a_.heads / a_.groups)) * a_.depth;
    const float* key = a_.keys + shared;
    const float* query = a_.queries + shared;
    const int64_t place = unit * a_.width + column_;
    Floats values[kVectors];
    Floats decays[kVectors];
    const Floats common = kHasRates ? Floats{} : math::exp(splat_native(a_.decays[unit]));
    each([&](int i) {
      values[i] = get(a_.values + place, i);
      decays[i] = kHasRates ? get(a_.decays + place, i) : common;
    });
    if (a_.strengths != nullptr) {
      correct(values, unit, key, common, from);
    }
    const Rows rates = kHasRates ? part_of_state(const_cast<float*>(a_.rates), 0) : Rows{};
    Floats sums[kVectors] = {};
    for (int64_t line = 0, depth = a_.depth; line < depth; ++line) {
      const Floats written = splat_native(key[line]);
      const Floats read = splat_native(query[line]);
      each([&](int i) {
        const Floats decay = kHasRates ? math::exp(decays[i] * at(rates, line, i)) : common;
        const Floats next = multiply_add(at(from, line, i), decay, written * values[i]);
        put(to.first + line * to.stride, i, next);
        sums[i] = multiply_add(next, read, sums[i]);
      });
    }
    each([&](int i) { put(a_.result + place, i, sums[i]); });
  }

  const RecurrenceArguments& a_;
  int64_t head_;
  int64_t column_;
  int64_t lanes_;
};

}  // namespace

void recurrence(const Workers& workers, const RecurrenceArguments& a) {
  const int64_t strips = ceil_div(a.width, kStripColumns);
  const double work = static_cast<double>((a.rows + a.sequences) * a.heads * a.depth * a.width) *
                      (a.rates != nullptr ? 4 : 1);
  for_each_range(workers, a.heads * a.sequences * strips, work, [&](Range units, void* scratch) {
    for (int64_t unit = units.first; unit < units.first + units.count; ++unit) {
      // By heads first, so that each thread has a part of a long sequence.
      const int64_t head = unit / strips / a.sequences;
      const int64_t sequence = unit / strips % a.sequences;
      int64_t column = unit % strips * kStripColumns;
      if (column + kStripColumns <= a.width) {
        Strip<kStripVectors>(a, head, column).run(sequence, static_cast<float*>(scratch));
        continue;
      }
      for (; column < a.width; column += kLanes) {
        Strip<1>(a, head, column).run(sequence, static_cast<float*>(scratch));
      }
    }
  });
}

void store_rows(const Workers& workers, const StoreRowsArguments& a) {
  if (a.result != a.table) {
    __builtin_memcpy(a.result, a.table, a.slots * a.width * sizeof(float));
  }
  constexpr int64_t kGrain = 16;
  const auto work = static_cast<double>(a.count * a.width);
  for_each_range(workers, ceil_div(a.width, kGrain), work, [&](Range grains, void* /*scratch*/) {
    const int64_t first = grains.first * kGrain;
    const int64_t count = smaller(grains.count * kGrain, a.width - first);
    for (int64_t row = 0; row < a.count; ++row) {
      __builtin_memcpy(a.result + clamped_index(a.targets[row], a.slots) * a.width + first,
                       a.rows + row * a.width + first, count * sizeof(float));
    }
  });
}

}  // namespace symtrace::rt
