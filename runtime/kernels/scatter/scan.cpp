#include "runtime/kernels/scatter/scan.h"

#include "runtime/kernels/scratch.h"
#include "runtime/simd/native.h"

namespace symtrace::rt {
namespace {

template <class T, Combiner kHow>
class Scanner {
 public:
  /// Each of `count` rows of `extent` neighbouring elements.
  static void along_rows(T* to, const T* from, int64_t count, int64_t extent) {
    constexpr int64_t kAtOnce = 4;  // to hide the latency of each step
    int64_t row = 0;
    if constexpr (kMayRegroup) {
      for (; row < count && extent >= kWidth; ++row) {
        in_registers(to + row * extent, from + row * extent, extent);
      }
    }
    for (; row + kAtOnce <= count; row += kAtOnce) {
      in_order<kAtOnce>(to + row * extent, from + row * extent, extent, {extent, 1});
    }
    for (; row < count; ++row) {
      in_order<1>(to + row * extent, from + row * extent, extent, {extent, 1});
    }
  }

  /// How many neighbouring columns advance together, so that memory is read in order.
  static constexpr int64_t kColumnsAtOnce = 512;

  static void down_columns(T* to, const T* from, int64_t count, int64_t extent, int64_t step) {
    Pace pace;
    int64_t column = 0;
    if constexpr (kHasVectors) {
      const int64_t vectors = count / kWidth;
      Totals totals[kColumnsAtOnce / kWidth];
      for (int64_t i = 0; i < vectors; ++i) {
        totals[i] = splat_native(identity());
      }
      for (int64_t row = 0; row < extent && vectors > 0; ++row) {
        pace.step(vectors);
        for (int64_t i = 0, at = row * step; i < vectors; ++i, at += kWidth) {
          totals[i] = fn::combine<kHow>(totals[i], load_totals(from + at));
          store_totals(to + at, totals[i]);
        }
      }
      // The last few have their totals in registers.
      for (column = vectors * kWidth; column + 4 <= count; column += 4) {
        in_order<4>(to + column, from + column, extent, {1, step});
      }
      if (column + 2 <= count) {
        in_order<2>(to + column, from + column, extent, {1, step});
        column += 2;
      }
      return in_order<1>(to + column, from + column, column < count ? extent : 0, {1, step});
    }
    Running totals[kColumnsAtOnce];
    for (int64_t i = column; i < count; ++i) {
      totals[i] = identity();
    }
    for (int64_t row = 0; row < extent && column < count; ++row) {
      pace.step(count - column);
      for (int64_t i = column; i < count; ++i) {
        totals[i] = fn::combine<kHow, Running>(totals[i], from[row * step + i]);
        to[row * step + i] = static_cast<T>(totals[i]);
      }
    }
  }

 private:
  static constexpr bool kIsExtreme = kHow == Combiner::Max || kHow == Combiner::Min;
  using Running = std::conditional_t<kIsExtreme, T, Total<T>>;
  using Totals = Native<Running>;
  static constexpr int kWidth = kNativeLanes<Running>;
  static constexpr bool kHasVectors = sizeof(T) >= 4 && kHow != Combiner::LogSumExp;
  /// Grouping doubles otherwise would show: a sum of positive numbers could fall from one place to
  /// the next, and a product could overflow.
  static constexpr bool kMayRegroup = kHasVectors && (kIsExtreme || std::is_integral_v<T> ||
                                                      (kHow == Combiner::Sum && sizeof(T) == 4));
  using Elements = typename VectorOf<T, kWidth>::Type;

  static Running identity() { return fn::identity<kHow, Running>(); }

  static Totals load_totals(const T* from) {
    Elements elements;
    __builtin_memcpy(&elements, from, sizeof elements);
#if defined(SYMTRACE_GNU_AVX512)  // g++ 12 would convert the halves apart
    if constexpr (!std::is_same_v<T, Running>) {
      return __builtin_ia32_cvtps2pd512_mask(elements, Totals{}, -1, kRoundByMode);
    }
#elif defined(SYMTRACE_GNU_AVX2)
    if constexpr (!std::is_same_v<T, Running>) {
      return __builtin_ia32_cvtps2pd256(elements);
    }
#endif
    return __builtin_convertvector(elements, Totals);
  }

  static void store_totals(T* to, Totals totals) {
    const Elements elements = __builtin_convertvector(totals, Elements);
    __builtin_memcpy(to, &elements, sizeof elements);
  }

  template <int kStep = 1>
  static Totals prefixes(Totals x) {
    if constexpr (kStep < kWidth) {
      const Totals earlier =
          shuffle(splat_native(identity()), x, [](int lane) { return lane + kWidth - kStep; });
      return prefixes<2 * kStep>(fn::combine<kHow>(earlier, x));
    }
    return x;
  }

  static void in_registers(T* to, const T* from, int64_t extent) {
    Totals carried = splat_native(identity());
    int64_t at = 0;
    for (Pace pace; at + kWidth <= extent; at += kWidth, pace.step()) {
      const Totals own = prefixes(load_totals(from + at));
      store_totals(to + at, fn::combine<kHow>(carried, own));
      carried = fn::combine<kHow>(carried, shuffle(own, own, [](int) { return kWidth - 1; }));
    }
    for (Running total = carried[0]; at < extent; ++at) {
      total = fn::combine<kHow, Running>(total, from[at]);
      to[at] = static_cast<T>(total);
    }
  }

  struct Steps {
    int64_t between_lines;
    int64_t along;
  };

  template <int kLines>
  static void in_order(T* to, const T* from, int64_t extent, Steps steps) {
    Running totals[kLines];
    for (Running& total : totals) {
      total = identity();
    }
    Pace pace;
    for (int64_t at = 0; at < extent; ++at, pace.step()) {
#pragma GCC unroll 4
      for (int line = 0; line < kLines; ++line) {
        const int64_t place = line * steps.between_lines + at * steps.along;
        totals[line] = fn::combine<kHow, Running>(totals[line], from[place]);
        to[place] = static_cast<T>(totals[line]);
      }
    }
  }
};

}  // namespace

template <class T, Combiner kHow>
void scan(const Workers& workers, const ScanArguments<T>& arguments) {
  using Lines = Scanner<T, kHow>;
  const int64_t extent = arguments.extent;
  const int64_t inner = arguments.inner;
  const double work = (kHow == Combiner::LogSumExp ? 64 : 2) *
                      static_cast<double>(arguments.outer * extent * inner);
  if (work == 0) {
    return;
  }
  if (inner == 1) {
    return for_each_range(workers, arguments.outer, work, [&](Range rows, void* /*scratch*/) {
      const int64_t start = rows.first * extent;
      Lines::along_rows(arguments.result + start, arguments.input + start, rows.count, extent);
    });
  }
  // With narrower shares, each core would fetch ahead the lines that its neighbour writes.
  constexpr int64_t kLeastShare = 1024 / sizeof(T);
  const int64_t to_share =
      smaller(ceil_div(workers.useful(work), arguments.outer), inner / kLeastShare);
  const int64_t bundles = larger(to_share, ceil_div(inner, Lines::kColumnsAtOnce));
  for_each_unit(workers, arguments.outer * bundles, work, [&](int64_t unit) {
    const Range columns = part_of(inner, 16, bundles, unit % bundles);
    const int64_t start = unit / bundles * extent * inner + columns.first;
    Lines::down_columns(arguments.result + start, arguments.input + start, columns.count, extent,
                        inner);
  });
}

#define X(T, how) template void scan<T, Combiner::how>(const Workers&, const ScanArguments<T>&);
#define ALL(T) X(T, Sum) X(T, Product) X(T, Max) X(T, Min)
ALL(double)
ALL(float)
ALL(int64_t)
ALL(int32_t)
ALL(int16_t)
ALL(int8_t)
ALL(uint8_t)
X(double, LogSumExp)
X(float, LogSumExp)
#undef ALL
#undef X

}  // namespace symtrace::rt
