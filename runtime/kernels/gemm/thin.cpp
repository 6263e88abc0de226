// A matrix times a few vectors. The time goes into reading the matrix, so nothing copies it.
#include "runtime/kernels/gemm/blocked.h"
#include "runtime/kernels/micro/tile.h"
#include "runtime/simd/loops.h"

namespace symtrace::rt {
namespace {

/// Either factor, as lines that run along the depth.
template <class Storage>
struct Lines {
  const Storage* data;
  int64_t line_step;
  int64_t depth_step;
};

/// Adds, to `sums[vector][line]`, the products over some of the depth.
template <class Storage, int kVectors>
class ThinBlock {
 public:
  using T = Sum<Storage>;

  ThinBlock(Lines<Storage> matrix, int64_t lines, int64_t depth, const T* vectors, T* sums)
      : matrix_(matrix), lines_(lines), depth_(depth), vectors_(vectors), sums_(sums) {}

  void run() const { matrix_.line_step == 1 && matrix_.depth_step != 1 ? across() : along(); }

 private:
  static constexpr int kAtOnce = sizeof(T) == 8 && kVectors > 2 ? 2 : 4;

  /// The lanes run along the depth. Lines past the last repeat it, and are dropped.
  [[gnu::flatten]] void along() const {
    for (int64_t first = 0; first < lines_; first += kAtOnce) {
      const Storage* from[kAtOnce];
      Vector<T> partial[kAtOnce][kVectors] = {};
      for (int line = 0; line < kAtOnce; ++line) {
        from[line] = matrix_.data + smaller(first + line, lines_ - 1) * matrix_.line_step;
      }
      for_vectors(0, depth_, [&](int64_t at, auto lanes) {
#pragma GCC unroll 16
        for (int each = 0; each < kAtOnce * kVectors; ++each) {
          Vector<T>& sum = partial[each / kVectors][each % kVectors];
          sum = multiply_add(load(from[each / kVectors] + at, lanes),
                             load(vectors_ + each % kVectors * kThinDepth + at, lanes), sum);
        }
      });
#pragma GCC unroll 16
      for (int each = 0; each < kAtOnce * kVectors; ++each) {
        VectorAccumulator<Combiner::Sum, T> total;
        total.add(partial[each / kVectors][each % kVectors]);
        sums_[each % kVectors * kThinLines + first + each / kVectors] += total.across_lanes();
      }
    }
  }

  /// The lanes run across the lines.
  void across() const {
    int64_t first = 0;
    for (; first + 8 <= depth_; first += 8) {
      add_steps<8>(first);
    }
    for (; first < depth_; ++first) {
      add_steps<1>(first);
    }
  }

  template <int kSteps>
  [[gnu::flatten]] void add_steps(int64_t first) const {
    const Storage* from = matrix_.data + first * matrix_.depth_step;
    const int64_t step = matrix_.depth_step;
    const T* factors = vectors_ + first;
    T* sums = sums_;
    for_vectors(0, lines_, [&](int64_t at, auto lanes) {
      Vector<T> partial[kVectors] = {};
#pragma GCC unroll 32
      for (int each = 0; each < kSteps * kVectors; ++each) {
        partial[each % kVectors] =
            multiply_add(load(from + each / kVectors * step + at, lanes),
                         splat(factors[each % kVectors * kThinDepth + each / kVectors]),
                         partial[each % kVectors]);
      }
#pragma GCC unroll 4
      for (int vector = 0; vector < kVectors; ++vector) {
        T* to = sums + vector * kThinLines + at;
        store(to, load(to) + partial[vector]);
      }
    });
  }

  Lines<Storage> matrix_;
  int64_t lines_;
  int64_t depth_;
  const T* vectors_;  // [kVectors, kThinDepth]
  T* sums_;           // [kVectors, kThinLines]
};

template <class Storage, int kVectors = kMostThin, class... Arguments>
void multiply_thin(int64_t vectors, Arguments... arguments) {
  if constexpr (kVectors > 1) {
    if (vectors < kVectors) {
      return multiply_thin<Storage, kVectors - 1>(vectors, arguments...);
    }
  }
  ThinBlock<Storage, kVectors>(arguments...).run();
}

template <class Storage>
void thin_task(const MatMulArguments& a, bool has_few_columns, int64_t index, Range lines,
               void* scratch) {
  using T = Sum<Storage>;
  const auto lines_of = [&](const Strided& operand, int line_axis) {
    const int64_t* steps = operand.strides + a.batch_axes;
    return Lines<Storage>{
        static_cast<const Storage*>(operand.data) + batch_offset(a, operand, index),
        steps[line_axis], steps[1 - line_axis]};
  };
  const Lines<Storage> matrix = has_few_columns ? lines_of(a.left, 0) : lines_of(a.right, 1);
  const Lines<Storage> few = has_few_columns ? lines_of(a.right, 1) : lines_of(a.left, 0);
  const int64_t count = has_few_columns ? a.columns : a.rows;
  T* const vectors = static_cast<T*>(scratch);
  T* const sums = vectors + kMostThin * kThinDepth;
  for (int64_t vector = 0; vector < count; ++vector) {
    __builtin_memset(sums + vector * kThinLines, 0, round_up(lines.count, kPanel) * sizeof(T));
  }
  for (int64_t first = 0; first < a.depth; first += kThinDepth) {
    const int64_t depth = smaller(kThinDepth, a.depth - first);
    for (int64_t vector = 0; vector < count; ++vector) {
      const Storage* from = few.data + vector * few.line_step + first * few.depth_step;
      for (int64_t at = 0; at < depth; ++at) {
        vectors[vector * kThinDepth + at] = widen(from[at * few.depth_step]);
      }
    }
    const Storage* corner =
        matrix.data + lines.first * matrix.line_step + first * matrix.depth_step;
    multiply_thin<Storage>(count, Lines<Storage>{corner, matrix.line_step, matrix.depth_step},
                           lines.count, depth, vectors, sums);
  }
  if (!has_few_columns) {
    return a.epilogue.apply(a.epilogue.arguments,
                            {sums, kThinLines, index * a.rows, count, lines.first, lines.count});
  }
  T* const by_row = sums + kMostThin * kThinLines;
  for (int64_t line = 0; line < lines.count; ++line) {
    for (int64_t vector = 0; vector < count; ++vector) {
      by_row[line * count + vector] = sums[vector * kThinLines + line];
    }
  }
  a.epilogue.apply(a.epilogue.arguments,
                   {by_row, count, index * a.rows + lines.first, lines.count, 0, count});
}

}  // namespace

template <class Storage>
void thin_product(const Workers& workers, const MatMulArguments& arguments) {
  const int64_t matrices = element_count(arguments.batch, arguments.batch_axes);
  const bool has_few_columns = arguments.has_few_columns;
  const int64_t lines = has_few_columns ? arguments.rows : arguments.columns;
  if (matrices == 0 || arguments.rows == 0 || arguments.columns == 0) {
    return;
  }
  const int64_t threads =
      workers.useful(static_cast<double>(matrices * lines) * static_cast<double>(arguments.depth));
  const int64_t cuts =
      smaller(ceil_div(lines, kPanel),
              round_up(ceil_div(lines, kThinLines), matrices < 4 * threads ? threads : 1));
  workers.run(threads, matrices * cuts, [&](int64_t task, void* scratch) {
    thin_task<Storage>(arguments, has_few_columns, task / cuts,
                       part_of(lines, kPanel, cuts, task % cuts), scratch);
  });
}

template void thin_product<float>(const Workers&, const MatMulArguments&);
template void thin_product<double>(const Workers&, const MatMulArguments&);
template void thin_product<BFloat16>(const Workers&, const MatMulArguments&);
template void thin_product<Float16>(const Workers&, const MatMulArguments&);

}  // namespace symtrace::rt
