#include "runtime/kernels/scatter/scatter.h"

#include "runtime/kernels/scatter/picks.h"
#include "runtime/kernels/scatter/rows.h"

namespace symtrace::rt {
namespace {

template <class Storage, Combiner kHow, bool kIsWeighted>
class Combination {
 public:
  static void run(const ScatterArguments& arguments, const Picks& picks) {
    auto* result = static_cast<Storage*>(arguments.result);
    const auto* values = static_cast<const Storage*>(arguments.values);
    const auto* weights = static_cast<const Storage*>(arguments.weights);
    const auto weight_of = [&](int64_t at) {
      return kIsWeighted ? weights[picks.weight[at]] : Storage{};
    };
    const int64_t count = picks.count;
    const int64_t width = picks.width;
    if (width == 1) {
      for (int64_t at = 0; at < count; ++at) {
        one(result[picks.to[at]], values[picks.from[at]], weight_of(at));
      }
      return;
    }
    if (picks.repeats) {
      Storage copies[kRepeated];
      for (int64_t at = 0; at < count; ++at) {
        const Storage value = values[picks.from[at]];
        for (Storage& copy : copies) {
          copy = value;
        }
        for (int64_t done = 0; done < width; done += kRepeated) {
          row(result + picks.to[at] + done, copies, weight_of(at),
              smaller(kRepeated, width - done));
        }
      }
      return;
    }
    for (int64_t at = -kRowsAhead; at < count; ++at) {
      if (at + kRowsAhead < count) {
        prefetch_row(result + picks.to[at + kRowsAhead], width * sizeof(Storage));
        prefetch_row(values + picks.from[at + kRowsAhead], width * sizeof(Storage));
      }
      if (at >= 0) {
        row(result + picks.to[at], values + picks.from[at], weight_of(at), width);
      }
    }
  }

  static void run_line(const ScatterArguments& arguments, IndexedLine line) {
    Storage* to = static_cast<Storage*>(arguments.result) + line.to;
    const Storage* from = static_cast<const Storage*>(arguments.values) + line.from;
    const int64_t extent = arguments.indices->extent;
    const int64_t step = arguments.indices->step;
#pragma GCC unroll 2
    for (int64_t at = 0; at < line.count; ++at, from += line.from_step) {
      int64_t index = line.indices[at];
      if (static_cast<uint64_t>(index) >= static_cast<uint64_t>(extent)) [[unlikely]] {
        index = wrapped_index(index, extent);
      }
      one(to[index * step], *from, {});
    }
  }

 private:
  static constexpr int64_t kRepeated = 512 / sizeof(Storage);

  static void one(Storage& to, Storage value, Storage weight) {
    if constexpr (kHow == Combiner::Replace) {
      to = value;
    } else if constexpr (kIsWeighted) {
      to += value * weight;
    } else {
      to = narrow<Storage>(fn::combine<kHow>(widen(to), widen(value)));
    }
  }

  static void row(Storage* to, const Storage* from, Storage weight, int64_t width) {
    int64_t at = 0;
    if constexpr (kHow == Combiner::Replace) {
      __builtin_memcpy(to, from, width * sizeof(Storage));
      return;
    } else if constexpr (sizeof(Storage) >= 4) {
      for (; at + kNativeLanes<Storage> <= width; at += kNativeLanes<Storage>) {
        const Native<Storage> next = load_native(from + at);
        store_native(to + at,
                     fn::combine<kHow>(load_native(to + at), kIsWeighted ? next * weight : next));
      }
    } else if constexpr (std::is_same_v<Computed<Storage>, float>) {
      for (; at + kLanes <= width; at += kLanes) {
        store(to + at, fn::combine<kHow>(load(to + at), load(from + at)));
      }
    }
    for (; at < width; ++at) {
      one(to[at], from[at], weight);
    }
  }
};

}  // namespace

template <class Storage, Combiner kHow>
void scatter(const Workers& workers, const ScatterArguments& arguments) {
  constexpr bool kTakesWeights = kHow == Combiner::Sum && std::is_floating_point_v<Storage>;
  using Plain = Combination<Storage, kHow, false>;
  using Weighted = Combination<Storage, kHow, kTakesWeights>;
  run_scatter(workers, arguments,
              {sizeof(Storage), arguments.weights != nullptr ? Weighted::run : Plain::run,
               Plain::run_line});
}

#define ONE(storage, how) \
  template void scatter<storage, Combiner::how>(const Workers&, const ScatterArguments&);
#define X(enumerator, name, storage, code) \
  ONE(storage, Sum) ONE(storage, Product) ONE(storage, Max) ONE(storage, Min) ONE(storage, Replace)
SYMTRACE_DTYPES(X)
#undef X
#undef ONE

}  // namespace symtrace::rt
