// Transposes a block of elements, for generated loops whose buffers are in different orders.
#pragma once

#include <cstdint>
#include <type_traits>

namespace symtrace::rt {

/// Built for the four unsigned types.
template <class Bits>
void transpose_bits(Bits* to, int64_t to_stride, const Bits* from, int64_t from_stride,
                    int64_t rows, int64_t columns);

/// to[column * to_stride + row] = from[row * from_stride + column].
template <class T>
void transpose_block(T* to, int64_t to_stride, const T* from, int64_t from_stride, int64_t rows,
                     int64_t columns) {
  using Bits =
      std::conditional_t<sizeof(T) <= 2, std::conditional_t<sizeof(T) == 1, uint8_t, uint16_t>,
                         std::conditional_t<sizeof(T) == 4, uint32_t, uint64_t>>;
  transpose_bits(reinterpret_cast<Bits*>(to), to_stride, reinterpret_cast<const Bits*>(from),
                 from_stride, rows, columns);
}

}  // namespace symtrace::rt
