// Reference kernels that combine or order elements along axes.
#include <algorithm>

#include "runtime/common/stop_point.h"
#include "runtime/reference/access.h"

namespace symtrace::rt::reference {
namespace {

template <class T>
T identity(Combiner how) {
  switch (how) {
    case Combiner::Max:
    case Combiner::LogSumExp:
      return fn::identity<Combiner::Max, T>();
    case Combiner::Min:
      return fn::identity<Combiner::Min, T>();
    default:
      return how == Combiner::Product;
  }
}

}  // namespace

void reduce(const Arguments& arguments) {
  const Tensor& result = arguments.tensors[0];
  const Tensor& source = arguments.tensors[1];
  const auto how = static_cast<Combiner>(arguments.attributes[0]);
  int64_t strides[kMaxRank];
  int64_t window[kMaxRank];
  int64_t steps[kMaxRank];
  int64_t kept[kMaxRank];
  dense_strides(source.shape, source.rank, strides);
  int axes = 0;
  for (int axis = 0; axis < source.rank; ++axis) {
    const bool reduced = arguments.attributes[1 + axis] != 0;
    kept[axis] = reduced ? 1 : source.shape[axis];
    if (reduced) {
      window[axes] = source.shape[axis];
      steps[axes++] = strides[axis];
    }
  }
  const int64_t count = count_of(result);
  const int64_t length = element_count(window, axes);
  with_storage_type(result.dtype, [&]<class Storage>(Storage) {
    Pace pace;
    for (int64_t i = 0; i < count; ++i, pace.step(length)) {
      auto total = identity<Total<Storage>>(how);
      if (length > 0) {
        const Storage* from =
            elements<Storage>(source) + Odometer(kept, source.rank, i).offset(strides);
        Odometer at(window, axes);
        for (int64_t done = 0; done < length; ++done, at.advance()) {
          total = combine<Total<Storage>>(how, total, widen(from[at.offset(steps)]));
        }
      }
      elements<Storage>(result)[i] = from_total<Storage>(total);
    }
  });
}

void scan(const Arguments& arguments) {
  const Tensor* tensors = arguments.tensors;
  const auto how = static_cast<Combiner>(arguments.attributes[0]);
  const Split split(tensors[0], arguments.attributes[1]);
  with_storage_type(tensors[0].dtype, [&]<class Storage>(Storage) {
    for (int64_t line = 0; line < split.outer * split.inner; ++line) {
      auto total = identity<Total<Storage>>(how);
      for (int64_t i = 0, at = split.start_of(line); i < split.extent; ++i, at += split.inner) {
        total = combine<Total<Storage>>(how, total, widen(elements<Storage>(tensors[1])[at]));
        elements<Storage>(tensors[0])[at] = from_total<Storage>(total);
      }
    }
  });
}

void argsort(const Arguments& arguments) {
  const Tensor* tensors = arguments.tensors;
  const int64_t count = tensors[0].shape[tensors[0].rank - 1];
  const int64_t length = tensors[1].shape[tensors[1].rank - 1];
  const bool descending = arguments.attributes[0] != 0;
  with_storage_type(tensors[1].dtype, [&]<class Storage>(Storage) {
    for (int64_t row = 0; row * count < count_of(tensors[0]); ++row) {
      order_first(elements<Storage>(tensors[1]) + row * length, length, descending,
                  elements<int64_t>(tensors[0]) + row * count, count);
    }
  });
}

void fourier(const Arguments& arguments) {
  const Tensor* tensors = arguments.tensors;
  const int64_t length = tensors[2].shape[0];
  const auto transform = [&]<class T>(T) {
    const T* roots = elements<T>(tensors[2]);
    Pace pace;
    for (int64_t at = 0; at < count_of(tensors[0]) / 2; ++at, pace.step(length)) {
      const T* line = elements<T>(tensors[1]) + at / length * length * 2;
      double sum[2] = {};
      for (int64_t i = 0, power = 0; i < length; ++i, power = (power + at % length) % length) {
        sum[0] +=
            double{line[2 * i]} * roots[2 * power] - double{line[2 * i + 1]} * roots[2 * power + 1];
        sum[1] +=
            double{line[2 * i]} * roots[2 * power + 1] + double{line[2 * i + 1]} * roots[2 * power];
      }
      std::copy_n(sum, 2, elements<T>(tensors[0]) + 2 * at);
    }
  };
  tensors[0].dtype == DType::F32 ? transform(float{}) : transform(double{});
}

void matmul(const Arguments& arguments) {
  const Tensor* tensors = arguments.tensors;
  const int rank = tensors[0].rank;
  const int64_t rows = tensors[0].shape[rank - 2];
  const int64_t columns = tensors[0].shape[rank - 1];
  const int64_t depth = tensors[1].shape[rank - 1];
  const int64_t count = count_of(tensors[0]);
  with_storage_type(tensors[1].dtype, [&]<class Storage>(Storage) {
    using T = Total<Storage>;
    using Result = Computed<Storage>;
    Pace pace;
    for (int64_t row = 0; row * columns < count; ++row) {
      const Storage* left = elements<Storage>(tensors[1]) + row * depth;
      const Storage* right = elements<Storage>(tensors[2]) + row / rows * depth * columns;
      for (int64_t column = 0; column < columns; ++column, pace.step(depth)) {
        T total = 0;
        for (int64_t k = 0; k < depth; ++k) {
          total =
              fn::add(total, fn::multiply<T>(widen(left[k]), widen(right[k * columns + column])));
        }
        elements<Result>(tensors[0])[row * columns + column] = static_cast<Result>(total);
      }
    }
  });
}

}  // namespace symtrace::rt::reference
