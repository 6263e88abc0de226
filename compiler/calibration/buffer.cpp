#include "compiler/calibration/buffer.h"

#include <cstring>

#include "compiler/weights/folding.h"
#include "runtime/common/strided.h"

namespace symtrace::calibration {
namespace {

Sizes strides_of_dense(const Sizes& shape) {
  Sizes strides(shape.size());
  rt::dense_strides(shape.data(), static_cast<int>(shape.size()), strides.data());
  return strides;
}

}  // namespace

Sizes sizes_of(const Shape& shape) {
  Sizes sizes;
  for (const Expr size : shape) {
    sizes.push_back(size.constant().value());
  }
  return sizes;
}

Expr only_element(const Buffer& buffer) {
  Expr value;
  rt::with_storage_type(buffer.dtype, [&]<class Storage>(Storage) {
    const auto element = rt::widen(*buffer.elements<Storage>());
    if constexpr (std::is_floating_point_v<decltype(element)>) {
      value = Expr::real(element);
    } else {
      value = static_cast<int64_t>(element);
    }
  });
  return value;
}

Buffer Buffer::make(DType dtype, const Sizes& shape) {
  int64_t bytes = rt::size_of(dtype);
  for (const int64_t extent : shape) {
    if (extent < 0 || __builtin_mul_overflow(bytes, extent, &bytes)) {
      throw std::bad_alloc();
    }
  }
  const std::shared_ptr<char[]> memory(new char[bytes]);
  return {memory, memory.get(), dtype, shape, strides_of_dense(shape)};
}

Buffer Buffer::zeros(DType dtype, const Sizes& shape) {
  Buffer buffer = make(dtype, shape);
  std::memset(buffer.elements<char>(), 0, buffer.bytes());
  return buffer;
}

Buffer Buffer::of(const WeightData& weight) {
  const DType stored = weight.stored.value_or(weight.type.dtype);
  const Sizes shape = sizes_of(weight.type.shape);
  if (reinterpret_cast<uintptr_t>(weight.data) % rt::size_of(stored) != 0) {
    const Bytes aligned = read_weight(weight);
    return {aligned, aligned.get(), weight.type.dtype, shape, strides_of_dense(shape)};
  }
  return {weight.owner, static_cast<const char*>(weight.data), stored, shape, weight.strides};
}

int64_t Buffer::count() const {
  return rt::element_count(shape.data(), rank());
}

bool Buffer::is_dense() const {
  int64_t expected = 1;
  for (int axis = rank() - 1; axis >= 0; expected *= shape[axis--]) {
    if (shape[axis] != 1 && strides[axis] != expected) {
      return count() == 0;
    }
  }
  return true;
}

Buffer Buffer::sliced(int axis, int64_t start, int64_t length, int64_t step) const {
  Buffer part = *this;
  part.data += start * strides[axis] * rt::size_of(dtype);
  part.shape[axis] = length;
  part.strides[axis] *= length > 1 ? step : 1;
  return part;
}

Buffer Buffer::permuted(const Axes& order) const {
  return {owner, data, dtype, symtrace::permuted(shape, order), symtrace::permuted(strides, order)};
}

Buffer Buffer::broadcast(const Sizes& to) const {
  Buffer wide{owner, data, dtype, to, strides};
  for (int axis = 0; axis < rank(); ++axis) {
    wide.strides[axis] = shape[axis] == to[axis] ? strides[axis] : 0;
  }
  return wide;
}

std::optional<Buffer> Buffer::reshaped(const Sizes& to) const {
  Buffer view{owner, data, dtype, to, strides_of_dense(to)};
  if (is_dense()) {
    return view;
  }
  // The stretches that have one stride, from the innermost on. Each new axis must lie within one.
  struct Stretch {
    int64_t extent;
    int64_t stride;
  };
  std::deque<Stretch> stretches;
  for (int axis = rank() - 1; axis >= 0; --axis) {
    if (!stretches.empty() && strides[axis] == stretches.back().extent * stretches.back().stride) {
      stretches.back().extent *= shape[axis];
    } else if (shape[axis] != 1) {
      stretches.push_back({shape[axis], strides[axis]});
    }
  }
  for (int axis = view.rank() - 1; axis >= 0 && !stretches.empty(); --axis) {
    Stretch& stretch = stretches.front();
    if (stretch.extent % to[axis] != 0) {
      return std::nullopt;
    }
    view.strides[axis] = stretch.stride;
    stretch = {stretch.extent / to[axis], stretch.stride * to[axis]};
    if (stretch.extent == 1) {
      stretches.pop_front();
    }
  }
  return view;
}

}  // namespace symtrace::calibration
