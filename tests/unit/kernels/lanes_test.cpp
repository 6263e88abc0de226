// Each vector operation against the scalar one that it stands for.
#include <cmath>
#include <cstring>

#include "runtime/kernels/layout/transpose.h"
#include "runtime/simd/loops.h"
#include "tests/unit/kernels/buffers.h"

namespace symtrace::rt {
namespace {

template <class Test>
void for_integer_types(const Test& test) {
  test(int64_t{});
  test(int32_t{});
  test(int16_t{});
  test(int8_t{});
  test(uint8_t{});
}

template <class Test>
void for_number_types(const Test& test) {
  for_integer_types(test);
  test(double{});
  test(float{});
}

template <class Test>
void for_storage_types(const Test& test) {
  for_number_types(test);
  test(Float16{});
  test(BFloat16{});
  test(Bool{});
}

template <class T>
bool same(T a, T b) {
  return a == b ? std::signbit(a) == std::signbit(b) : a != a && b != b;
}

/// Values of every size, and those at which something changes.
template <class T>
Vector<T> awkward(std::mt19937& random) {
  return from_lanes(AllLanes(), [&](int) {
    const double edges[] = {0,  1,   2,     7,      8,      31,       32, 63,
                            64, 255, 65520, 0x1p31, 0x1p63, INFINITY, NAN};
    const double size = random() % 2 == 0
                            ? edges[random() % std::size(edges)]
                            : std::ldexp(random(), static_cast<int>(random() % 96) - 60);
    return fn::convert<T>(random() % 2 == 0 ? size : -size);
  });
}

template <class Storage>
void fill_with_counts(const Fenced<Storage>& buffer, int64_t count) {
  for (int64_t index = 0; index < count; ++index) {
    buffer.data()[index] = narrow<Storage>(static_cast<Computed<Storage>>((index * 7 + 1) % 101));
  }
}

TEST_CASE("vectors convert as scalars do") {
  std::mt19937 random(0);
  int wrong = 0;
  for_number_types([&]<class From>(From) {
    for_storage_types([&]<class To>(To) {
      for (int trial = 0; trial < 200; ++trial) {
        const Vector<From> given = awkward<From>(random);
        const auto converted = fn::convert<To>(given);
        for (int lane = 0; lane < kLanes; ++lane) {
          wrong += !same<Computed<To>>(converted[lane], fn::convert<To, From>(given[lane]));
        }
      }
    });
  });
  CHECK(wrong == 0);
}

TEST_CASE("vectors compare, choose and divide as scalars do") {
  std::mt19937 random(0);
  int wrong = 0;
#define COMPARE(name)                                                   \
  for (int lane = 0; lane < kLanes; ++lane) {                           \
    const auto expected = fn::name(T{a[lane]}, T{b[lane]});             \
    wrong += !same<decltype(expected)>(fn::name(a, b)[lane], expected); \
  }
  for (int trial = 0; trial < 200; ++trial) {
    for_number_types([&]<class T>(T) {
      const Vector<T> a = awkward<T>(random);
      const Vector<T> b = awkward<T>(random);
      COMPARE(equal)
      COMPARE(less)
      COMPARE(less_equal)
      COMPARE(maximum) COMPARE(minimum) COMPARE(divide) for (int lane = 0; lane < kLanes; ++lane) {
        wrong +=
            !same<T>(fn::where(fn::less(a, b), a, b)[lane], a[lane] < b[lane] ? a[lane] : b[lane]);
      }
    });
    for_integer_types([&]<class T>(T) {
      const Vector<T> a = fn::convert<T>(awkward<int32_t>(random));
      const Vector<T> b = fn::convert<T>(awkward<int8_t>(random));
      COMPARE(divide) COMPARE(shift_left) COMPARE(shift_right) COMPARE(gcd)
    });
    const Offsets offsets = trial % 4 == 0 ? awkward<int64_t>(random) >> 1
                                           : fn::convert<int64_t>(awkward<int32_t>(random));
    const int64_t divisor = pick(random, {-3, 0, 1, 3, 7, 49, 255, INT32_MAX, INT64_MAX});
    for (int lane = 0; lane < kLanes; ++lane) {
      wrong += floor_div(offsets, divisor)[lane] != floor_div(offsets[lane], divisor);
    }
  }
#undef COMPARE
  CHECK(wrong == 0);
}

TEST_CASE("loads and stores of any count and stride touch only their own elements") {
  int wrong = 0;
  for_storage_types([&]<class Storage>(Storage) {
    const auto check = [&]<int kStride>(auto count) {
      const int64_t span = count == 0 ? 0 : (count - 1) * std::abs(kStride) + 1;
      const int64_t first = kStride < 0 ? span - 1 : 0;
      const Fenced<Storage> from(span);
      const Fenced<Storage> to(span);
      fill_with_counts(from, span);
      Vector<Computed<Storage>> vector;
      if constexpr (kStride == 1) {
        store(to.data(), vector = load(from.data(), count), count);
      } else {
        vector = load_every<kStride>(from.data() + first, count);
        store_every<kStride>(to.data() + first, vector, count);
      }
      for (int64_t index = 0; index < span; ++index) {
        wrong += to[index] != (index % kStride == 0 ? from[index] : 0);
      }
      for (int64_t lane = count; lane < kLanes; ++lane) {
        wrong += vector[lane] != 0;
      }
    };
    [&]<int... kStride>(std::integer_sequence<int, kStride...>) {
      (check.template operator()<kStride>(AllLanes()), ...);
      for (int64_t count = 0; count <= kLanes; ++count) {
        check.template operator()<1>(count);
        check.template operator()<3>(count);
      }
    }
    (std::integer_sequence<int, -1, 1, 2, 3, 4>());
  });
  CHECK(wrong == 0);
}

TEST_CASE("a block of any shape is transposed") {
  std::mt19937 random(0);
  int wrong = 0;
  for_integer_types([&]<class T>(T) {
    for (int trial = 0; trial < 150; ++trial) {
      const int64_t rows = pick(random, {1, 2, 3, 4, 5, 16, 37});
      const int64_t columns = pick(random, {1, 2, 3, 4, 5, 16, 37});
      const int64_t from_stride = columns + pick(random, {0, 0, 3});
      const int64_t to_stride = rows + pick(random, {0, 0, 1});
      const Fenced<T> from((rows - 1) * from_stride + columns);
      const Fenced<T> to((columns - 1) * to_stride + rows);
      fill_with_counts(from, (rows - 1) * from_stride + columns);
      transpose_block(to.data(), to_stride, from.data(), from_stride, rows, columns);
      for (int64_t index = 0; index < (columns - 1) * to_stride + rows; ++index) {
        const int64_t row = index % to_stride;
        wrong += to[index] != (row < rows ? from[row * from_stride + index / to_stride] : 0);
      }
    }
  });
  CHECK(wrong == 0);
}

TEST_CASE("the greatest lane is found wherever it is, and NaN wins") {
  std::mt19937 random(0);
  int wrong = 0;
  for_number_types([&]<class T>(T) {
    for (int trial = 0; trial < 200; ++trial) {
      const Vector<T> lanes = awkward<T>(random);
      T expected = lanes[0];
      for (int lane = 1; lane < kLanes; ++lane) {
        expected = fn::maximum<T>(expected, lanes[lane]);
      }
      const T found = combine_lanes<Combiner::Max>(lanes);
      wrong += found != expected && (found == found || expected == expected);
    }
  });
  CHECK(wrong == 0);
}

TEST_CASE("a column sums to the same bits in an array as in a register") {
  std::mt19937 random(0);
  for (const int rows : {0, 1, kFloatRun, 3 * kFloatRun + 5}) {
    ColumnAccumulator<Combiner::Sum, float, 2 * kLanes> columns(kLanes + 1);
    VectorAccumulator<Combiner::Sum, float> lanes;
    for (int row = 0; row < rows; ++row) {
      const Floats values =
          from_lanes(AllLanes(), [&](int) { return static_cast<float>(random()); });
      columns.add(kLanes, values);
      columns.end_row();
      lanes.add(values);
    }
    columns.finish();
    CHECK(!any(columns.result(kLanes) != lanes.result()));
  }
}

}  // namespace
}  // namespace symtrace::rt
