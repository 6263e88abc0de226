#include "runtime/kernels/scatter/bag.h"

#include "runtime/kernels/scatter/rows.h"

namespace symtrace::rt {
namespace {

/// Does `kVectors` vectors from `column` on, which stay in registers. Only a single one may be cut
/// short.
template <class Storage, Combiner kHow, int kVectors>
void combine_columns(const BagArguments<Storage>& arguments, Computed<Storage>* to, int64_t first,
                     int64_t end, int64_t column, Pace& pace) {
  using T = Computed<Storage>;
  constexpr int64_t kWidth = kNativeLanes<T>;
  const int64_t lanes = kVectors == 1 ? arguments.width - column : kWidth;
  const auto row_of = [&](int64_t at) {
    return arguments.table +
           wrapped_index(arguments.indices[at], arguments.entries) * arguments.width;
  };
  Native<T> totals[kVectors] = {};
  pace.step(end - first);
  for (int64_t at = first; at < end; ++at) {
    if (column == 0 && at + kRowsAhead < arguments.index_count) {
      prefetch_row(row_of(at + kRowsAhead), arguments.width * sizeof(Storage));
    }
    const Storage* row = row_of(at) + column;
    const T weight = arguments.weights != nullptr ? arguments.weights[at] : 1;
#pragma GCC unroll 4
    for (int i = 0; i < kVectors; ++i) {
      const Native<T> next = load_computed(row + i * kWidth, lanes) * weight;
      if constexpr (kHow == Combiner::Max) {  // as in PyTorch, only a NaN in the first row stays
        totals[i] = at == first ? next : (next > totals[i] ? next : totals[i]);
      } else {
        totals[i] += next;
      }
    }
  }
#pragma GCC unroll 4
  for (int i = 0; i < kVectors; ++i) {
    store_native(to + column + i * kWidth, totals[i], lanes);
  }
}

}  // namespace

template <class Storage, Combiner kHow>
void bag(const Workers& workers, const BagArguments<Storage>& arguments) {
  constexpr int kAtOnce = 4;
  constexpr int64_t kWidth = kNativeLanes<Computed<Storage>>;
  constexpr int64_t kWorkOfMiss = 32;
  const double work = static_cast<double>(arguments.index_count + arguments.bags) *
                      static_cast<double>(arguments.width + kWorkOfMiss);
  for_each_unit(workers, arguments.bags, work, [&](int64_t index) {
    const int64_t first = larger(arguments.bounds[index], 0);
    const int64_t end = smaller(arguments.bounds[index + 1], arguments.index_count);
    Computed<Storage>* to = arguments.result + index * arguments.width;
    Pace pace;
    int64_t column = 0;
    for (; column + kAtOnce * kWidth <= arguments.width; column += kAtOnce * kWidth) {
      combine_columns<Storage, kHow, kAtOnce>(arguments, to, first, end, column, pace);
    }
    for (; column < arguments.width; column += kWidth) {
      combine_columns<Storage, kHow, 1>(arguments, to, first, end, column, pace);
    }
  });
}

#define X(Storage)                                                                         \
  template void bag<Storage, Combiner::Sum>(const Workers&, const BagArguments<Storage>&); \
  template void bag<Storage, Combiner::Max>(const Workers&, const BagArguments<Storage>&);
X(double)
X(float)
X(Float16)
X(BFloat16)
#undef X

}  // namespace symtrace::rt
