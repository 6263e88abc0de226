// Products whose right factor holds floats: in panels, or with any strides.
#include "runtime/kernels/gemm/float_tile.h"
#include "runtime/kernels/micro/copy.h"

namespace symtrace::rt {
namespace {

template <class Stored>
struct PackedPanels {
  using Storage = Stored;

  static const Storage* at(const MatMulArguments& arguments, int64_t column, int64_t depth) {
    return static_cast<const Storage*>(arguments.right.data) + column * arguments.depth +
           depth * kPanel;
  }

  static void copy(const MatMulArguments& arguments, int64_t /*matrix*/, Sum<Storage>* to,
                   int64_t column, Range depth) {
    constexpr int64_t kAhead = TileShape<Sum<Storage>>::panels_for(kTileRows) * kPanel;
    const Storage* const from = at(arguments, column, depth.first);
    const Storage* const next = at(arguments, column + kAhead, depth.first);
    for (int64_t done = 0; done < depth.count * kPanel; done += kPanel) {
      __builtin_prefetch(next + done, 0, 2);
#pragma GCC unroll 4
      for (int64_t lane = done; lane < done + kPanel; lane += kLanes) {
        store(to + lane, load_floats(from + lane));
      }
    }
  }
};

template <class T>
struct StridedPanels {
  using Storage = void;

  static void copy(const MatMulArguments& arguments, int64_t matrix, T* to, int64_t column,
                   Range depth) {
    const Strided& right = arguments.right;
    const int64_t* steps = right.strides + arguments.batch_axes;
    const int64_t columns = smaller(kPanel, arguments.columns - column);
    if (columns < kPanel) {
      __builtin_memset(to, 0, static_cast<size_t>(depth.count * kPanel) * sizeof(T));
    }
    const int64_t offset =
        batch_offset(arguments, right, matrix) + depth.first * steps[0] + column * steps[1];
    widen_rows(to, kPanel, {right, offset, steps[0], steps[1], depth.count, columns});
  }
};

template <class T>
bool is_dense_along_depth(const MatMulArguments& arguments) {
  return size_of(arguments.left.dtype) == sizeof(T) &&
         arguments.left.strides[arguments.batch_axes + 1] == 1;
}

template <class T>
Rows<T> matrix_block(const void* source, int64_t matrix, Range rows, Range depth, T* buffer,
                     int64_t step) {
  const auto& arguments = *static_cast<const MatMulArguments*>(source);
  const Strided& left = arguments.left;
  const int64_t* steps = left.strides + arguments.batch_axes;
  const int64_t offset =
      batch_offset(arguments, left, matrix) + rows.first * steps[0] + depth.first * steps[1];
  if (is_dense_along_depth<T>(arguments)) {
    return {static_cast<const T*>(left.data) + offset, steps[0]};
  }
  widen_rows(buffer, step, {left, offset, steps[0], steps[1], rows.count, depth.count});
  return {buffer, step};
}

}  // namespace

template <class T>
LeftFactor<T> left_matrix(const MatMulArguments& arguments) {
  return {&arguments, matrix_block<T>, is_dense_along_depth<T>(arguments)};
}

template <class Storage>
void blocked_product(const Workers& workers, const MatMulArguments& arguments,
                     LeftFactor<Sum<Storage>> left) {
  multiply_blocks<FloatTile<Sum<Storage>, PackedPanels<Storage>>>(workers, arguments, left);
}

template <class Storage>
void packed_product(const Workers& workers, const MatMulArguments& arguments) {
  blocked_product<Storage>(workers, arguments, left_matrix<Sum<Storage>>(arguments));
}

template <class T>
void strided_product(const Workers& workers, const MatMulArguments& arguments) {
  multiply_blocks<FloatTile<T, StridedPanels<T>>>(workers, arguments, left_matrix<T>(arguments));
}

void for_each_group(const Workers& workers, const MatMulArguments& arguments, ProductKernel kernel,
                    int64_t column_step) {
  const auto advanced = [](Strided operand, int64_t elements) {
    operand.data = static_cast<const char*>(operand.data) + elements * size_of(operand.dtype);
    return operand;
  };
  const int64_t groups = arguments.groups;
  MatMulArguments part = arguments;
  for (int64_t group = 0; group <= groups; ++group, part.first_row += part.rows) {
    const int64_t end =
        group < groups ? smaller(arguments.ends[group], arguments.rows) : arguments.rows;
    part.rows = larger(end - part.first_row, 0);
    part.depth = group < groups ? arguments.depth : 0;
    part.left = advanced(arguments.left, part.first_row * arguments.left.strides[0]);
    part.right = advanced(arguments.right, group % groups * arguments.columns * column_step);
    kernel(workers, part);
  }
}

#define SYMTRACE_PACKED(Storage)                                                 \
  template void packed_product<Storage>(const Workers&, const MatMulArguments&); \
  template void blocked_product<Storage>(const Workers&, const MatMulArguments&, \
                                         LeftFactor<Sum<Storage>>)
SYMTRACE_PACKED(float);
SYMTRACE_PACKED(BFloat16);
SYMTRACE_PACKED(Float16);
SYMTRACE_PACKED(int8_t);
SYMTRACE_PACKED(double);
#undef SYMTRACE_PACKED
template LeftFactor<float> left_matrix(const MatMulArguments&);
template void strided_product<float>(const Workers&, const MatMulArguments&);
template void strided_product<double>(const Workers&, const MatMulArguments&);

}  // namespace symtrace::rt
