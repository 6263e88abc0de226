// Walks the elements of strided tensors, and copies between two layouts.
#pragma once

#include <cstdint>

#include "runtime/common/dtype.h"

namespace symtrace::rt {

/// Coordinates that count up in row-major order.
template <int kCapacity = kMaxRank>
class Odometer {
 public:
  /// Starts at element `position`. No extent may be 0.
  Odometer(const int64_t* extents, int rank, int64_t position = 0) : rank_(rank) {
    for (int axis = rank - 1; axis >= 0; --axis) {
      extents_[axis] = extents[axis];
      at_[axis] = axis == 0 ? position : position % extents[axis];
      position = axis == 0 ? 0 : position / extents[axis];
    }
  }

  int64_t operator[](int axis) const { return at_[axis]; }

  void advance() {
    for (int axis = rank_ - 1; axis >= 0 && ++at_[axis] == extents_[axis]; --axis) {
      at_[axis] = 0;
    }
  }

  int64_t offset(const int64_t* strides) const {
    int64_t total = 0;
    for (int axis = 0; axis < rank_; ++axis) {
      total += at_[axis] * strides[axis];
    }
    return total;
  }

 private:
  int rank_;
  int64_t extents_[kCapacity];
  int64_t at_[kCapacity];
};

inline int64_t element_count(const int64_t* shape, int rank) {
  uint64_t count = 1;
  for (int axis = 0; axis < rank; ++axis) {
    count *= static_cast<uint64_t>(shape[axis]);
  }
  return static_cast<int64_t>(count);
}

inline int64_t bytes_of(DLDataType dtype, const int64_t* shape, int rank) {
  return element_count(shape, rank) * (dtype.bits / 8);
}

inline int64_t bytes_of(const DLTensor& tensor) {
  return bytes_of(tensor.dtype, tensor.shape, tensor.ndim);
}

inline void dense_strides(const int64_t* shape, int rank, int64_t* strides) {
  for (int axis = 0; axis < rank; ++axis) {
    strides[axis] = element_count(shape + axis + 1, rank - axis - 1);
  }
}

inline char* first_element(const DLTensor& tensor) {
  return static_cast<char*>(tensor.data) + tensor.byte_offset;
}

/// Whether the elements lie in row-major order with no gaps, each at an address fit for its type.
inline bool is_dense(const DLTensor& tensor) {
  const uintptr_t misalignment = tensor.dtype.bits / 8U - 1;
  bool dense = (reinterpret_cast<uintptr_t>(first_element(tensor)) & misalignment) == 0;
  int64_t expected = 1;
  for (int axis = tensor.ndim - 1; axis >= 0 && tensor.strides != nullptr; --axis) {
    dense = dense && (tensor.shape[axis] == 1 || tensor.strides[axis] == expected);
    expected *= tensor.shape[axis];
  }
  return dense || expected == 0;
}

/// Whether the address ranges that the two tensors span meet.
bool spans_overlap(const DLTensor& a, const DLTensor& b);

/// Strides are in elements, and null ones are dense. Neither side need be aligned.
void copy_strided(void* to, const int64_t* to_strides, const void* from,
                  const int64_t* from_strides, const int64_t* shape, int rank,
                  int64_t element_size);

}  // namespace symtrace::rt
