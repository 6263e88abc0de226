#include "runtime/kernels/checks/range.h"

#include "runtime/common/dtype.h"
#include "runtime/simd/vector.h"

namespace symtrace::rt {
namespace {

constexpr int64_t kBlockBytes = 16384;

/// Whether all of some whole vectors' worth of elements are surely in [low, high].
template <class Storage>
bool surely_within(const Storage* data, int64_t vectors, int64_t low, int64_t high) {
  using Unsigned = std::make_unsigned_t<std::conditional_t<sizeof(Storage) == 1, uint8_t, Storage>>;
  constexpr int kCount = sizeof(Floats) / sizeof(Storage);
  using Lanes = typename VectorOf<Unsigned, kCount>::Type;
  low = larger(low, std::numeric_limits<Computed<Storage>>::min());
  high = smaller(high, std::numeric_limits<Computed<Storage>>::max());
  if (low > high) {
    return false;
  }
  // An element below `low` wraps round to more than the width of the range.
  const auto start = static_cast<Unsigned>(low);
  const auto width = static_cast<Unsigned>(static_cast<Unsigned>(high) - start);
  Lanes outside{};
  for (int64_t index = 0; index < vectors; ++index) {
    Lanes lanes;
    __builtin_memcpy(&lanes, data + index * kCount, sizeof lanes);
    outside |= __builtin_bit_cast(Lanes, lanes - start > width);
  }
  return !any(__builtin_bit_cast(Mask, outside) != 0);
}

/// `count` if there is none.
template <class Storage>
int64_t first_outside(const Storage* data, int64_t count, int64_t low, int64_t high) {
  constexpr int64_t kCount = sizeof(Floats) / sizeof(Storage);
  const int64_t vectors = count / kCount;
  int64_t index = vectors > 0 && surely_within(data, vectors, low, high) ? vectors * kCount : 0;
  while (index < count && widen(data[index]) >= low && widen(data[index]) <= high) {
    ++index;
  }
  return index;
}

void lower_to(int64_t& shared, int64_t value) {
  int64_t seen = __atomic_load_n(&shared, __ATOMIC_RELAXED);
  while (value < seen && !__atomic_compare_exchange_n(&shared, &seen, value, true, __ATOMIC_RELAXED,
                                                      __ATOMIC_RELAXED)) {
  }
}

}  // namespace

template <class Storage>
bool find_outside(const Workers& workers, const Storage* data, int64_t count, int64_t low,
                  int64_t high, int64_t* found) {
  constexpr int64_t kBlock = kBlockBytes / sizeof(Storage);
  const double work = static_cast<double>(count) * sizeof(Storage) / sizeof(float);
  int64_t first = count;
  for_each_unit(workers, ceil_div(count, kBlock), work, [&](int64_t block) {
    const int64_t start = block * kBlock;
    const int64_t length = smaller(kBlock, count - start);
    const int64_t offset = first_outside(data + start, length, low, high);
    if (offset < length) {
      lower_to(first, start + offset);
    }
  });
  if (first == count) {
    return false;
  }
  *found = fn::convert<int64_t>(widen(data[first]));
  return true;
}

#define X(Storage) \
  template bool find_outside(const Workers&, const Storage*, int64_t, int64_t, int64_t, int64_t*);
X(int64_t)
X(int32_t)
X(int16_t)
X(int8_t)
X(uint8_t)
X(Bool)
#undef X

}  // namespace symtrace::rt
