// A tensor's elements while the compiler runs a trace, and the views that cost nothing.
#pragma once

#include <span>

#include "compiler/trace/trace.h"

namespace symtrace::calibration {

using Sizes = std::vector<int64_t>;

/// Copies share the elements, which never change once they are made.
struct Buffer {
  std::shared_ptr<const void> owner;
  const char* data = nullptr;
  /// As it is stored. For f16, bf16 and f32 it may be any of the three, whichever the trace says:
  /// weights stay as they lie, and whatever is computed is f32.
  DType dtype{};
  Sizes shape;
  Sizes strides;  // in elements

  /// Dense, and not yet filled.
  static Buffer make(DType dtype, const Sizes& shape);
  static Buffer zeros(DType dtype, const Sizes& shape);
  static Buffer of(const WeightData& weight);

  int rank() const { return static_cast<int>(shape.size()); }
  int64_t count() const;
  int64_t bytes() const { return count() * rt::size_of(dtype); }
  bool is_dense() const;

  template <class T>
  T* elements() const {
    return reinterpret_cast<T*>(const_cast<char*>(data));
  }

  Buffer sliced(int axis, int64_t start, int64_t length, int64_t step = 1) const;
  Buffer permuted(const Axes& order) const;
  Buffer transposed() const { return permuted({1, 0}); }
  /// It must have the rank already.
  Buffer broadcast(const Sizes& to) const;
  /// Nothing if that needs a copy.
  std::optional<Buffer> reshaped(const Sizes& to) const;
};

using Buffers = std::vector<Buffer>;

/// Of a shape that mentions no symbol.
Sizes sizes_of(const Shape& shape);
/// As a constant.
Expr only_element(const Buffer& buffer);

}  // namespace symtrace::calibration
