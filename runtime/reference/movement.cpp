// Reference kernels that move elements.
#include <cstring>

#include "runtime/reference/access.h"

namespace symtrace::rt::reference {
namespace {

/// Writes `piece` into `result`, along `axis` from `start` on.
void place(const Tensor& result, const Tensor& piece, int64_t axis, int64_t start, int64_t step) {
  int64_t strides[kMaxRank];
  dense_strides(result.shape, result.rank, strides);
  char* to = elements<char>(result) + start * strides[axis] * size_of(result.dtype);
  strides[axis] *= step;
  copy_strided(to, strides, piece.data, nullptr, piece.shape, piece.rank, size_of(result.dtype));
}

/// Calls `visit(element of indexed, element of the other tensor, run length)` for each index.
template <class Visit>
void for_each_indexed(const Tensor& indexed, int64_t axis, const Tensor* indices, int64_t count,
                      Visit visit) {
  const Split split(indexed, axis, count);
  const int64_t picks = split.extent == 0 ? 0 : count_of(indices[0]);
  for (int64_t outer = 0; outer < split.outer; ++outer) {
    for (int64_t pick = 0; pick < picks; ++pick) {
      int64_t position = outer;
      for (int64_t i = 0; i < count; ++i) {
        const int64_t extent = indexed.shape[axis + i];
        const int64_t index = elements<int64_t>(indices[i])[pick];
        position = position * extent + wrapped_index(index, extent);
      }
      visit(position * split.inner, (outer * picks + pick) * split.inner, split.inner);
    }
  }
}

}  // namespace

void view(const Arguments& arguments) {
  const Tensor& result = arguments.tensors[0];
  const int64_t size = size_of(result.dtype);
  copy_strided(elements<char>(result), nullptr,
               elements<char>(arguments.tensors[1]) + arguments.attributes[0] * size,
               arguments.attributes + 1, result.shape, result.rank, size);
}

void concat(const Arguments& arguments) {
  const int64_t axis = arguments.attributes[0];
  int64_t start = 0;
  for (int64_t piece = 1; piece < arguments.tensor_count; ++piece) {
    place(arguments.tensors[0], arguments.tensors[piece], axis, start, 1);
    start += arguments.tensors[piece].shape[axis];
  }
}

void update(const Arguments& arguments) {
  const int64_t* attributes = arguments.attributes;
  copy_all(arguments.tensors[0], arguments.tensors[1]);
  place(arguments.tensors[0], arguments.tensors[2], attributes[0], attributes[1], attributes[2]);
}

void gather(const Arguments& arguments) {
  const Tensor* tensors = arguments.tensors;
  const int64_t size = size_of(tensors[0].dtype);
  for_each_indexed(tensors[1], arguments.attributes[0], tensors + 2, arguments.tensor_count - 2,
                   [&](int64_t from, int64_t to, int64_t length) {
                     std::memcpy(elements<char>(tensors[0]) + to * size,
                                 elements<char>(tensors[1]) + from * size,
                                 static_cast<size_t>(length * size));
                   });
}

void scatter(const Arguments& arguments) {
  const Tensor* tensors = arguments.tensors;
  const auto how = static_cast<Combiner>(arguments.attributes[1]);
  copy_all(tensors[0], tensors[1]);
  with_storage_type(tensors[0].dtype, [&]<class Storage>(Storage) {
    Storage* result = elements<Storage>(tensors[0]);
    const Storage* values = elements<Storage>(tensors[2]);
    for_each_indexed(tensors[0], arguments.attributes[0], tensors + 3, arguments.tensor_count - 3,
                     [&](int64_t to, int64_t from, int64_t length) {
                       for (int64_t i = 0; i < length; ++i) {
                         result[to + i] = from_total<Storage>(combine<Total<Storage>>(
                             how, widen(result[to + i]), widen(values[from + i])));
                       }
                     });
  });
}

void true_positions(const Arguments& arguments) {
  const Tensor& result = arguments.tensors[0];
  const Tensor& mask = arguments.tensors[1];
  int64_t found = 0;
  for (int64_t i = 0; i < mask.shape[0] && found < result.shape[0]; ++i) {
    if (widen(elements<Bool>(mask)[i])) {
      elements<int64_t>(result)[found++] = i;
    }
  }
  for (; found < result.shape[0]; ++found) {
    elements<int64_t>(result)[found] = 0;
  }
}

}  // namespace symtrace::rt::reference
