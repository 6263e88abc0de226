#include <algorithm>
#include <array>

#include "tests/unit/kernels/products.h"

namespace symtrace::rt {
namespace {

template <class Storage>
void check_matmul(DType dtype, unsigned seed) {
  std::mt19937 random(seed);
  const bool packed = random() % 2 == 0;
  const bool transposed = random() % 3 == 0;
  const int64_t batch = packed ? 1 : pick(random, {1, 2});
  const int64_t rows = pick(random, {0, 1, 2, 3, 5, 6, 7, 13, 150});
  const int64_t columns = pick(random, {1, 15, 16, 17, 70, rows > 100 ? 33 : 300});
  const int64_t depth = pick(
      random, {0, 1, 7, 64, rows * columns > 5000 ? 30 : 390, rows * columns > 1000 ? 17 : 800});
  INFO("seed " << seed << ": " << batch << " x " << rows << " x " << depth << " x " << columns);
  const Fenced<Storage> left(batch * rows * depth, random);
  const Fenced<Storage> right(batch * depth * (packed ? round_up(columns, kPanel) : columns),
                              random);
  const Strided a{
      left.data(), dtype, {rows * depth, transposed ? 1 : depth, transposed ? rows : 1}};
  const Strided b{
      right.data(), dtype, {depth * columns, transposed ? 1 : columns, transposed ? depth : 1}};
  check_product(
      matmul, MatMulArguments{1, {batch}, rows, depth, columns, a, b, packed, {}}, batch * rows,
      columns, [&](int64_t row, int64_t column) {
        double total = 0;
        for (int64_t k = 0; k < depth; ++k) {
          total +=
              left[row / rows * a.strides[0] + row % rows * a.strides[1] + k * a.strides[2]] *
              right[packed ? packed_index(depth, k, column)
                           : row / rows * b.strides[0] + k * b.strides[1] + column * b.strides[2]];
        }
        return total;
      });
}

TEST_CASE("matmul is right at the edges of tiles and blocks, with any number of threads") {
  for (unsigned seed = 0; seed < 150; ++seed) {
    check_matmul<float>(DType::F32, seed);
  }
  for (unsigned seed = 0; seed < 25; ++seed) {
    check_matmul<BFloat16>(DType::BF16, seed);
    check_matmul<Float16>(DType::F16, seed + 100);
  }
}

TEST_CASE("matmul widens packed weights of one byte") {
  for (unsigned seed = 0; seed < 30; ++seed) {
    INFO("seed " << seed);
    std::mt19937 random(seed);
    const int64_t rows = pick(random, {1, 2, 6, 7, 40});
    const int64_t columns = pick(random, {1, 16, 70});
    const int64_t depth = pick(random, {1, 7, 64});
    const Fenced<float> left(rows * depth, random);
    const Fenced<int8_t> right(depth * round_up(columns, kPanel));
    std::generate_n(right.data(), depth * round_up(columns, kPanel), [&] {
      return static_cast<int8_t>(pick(random, {-7, -1, 0, 2, 5}));
    });
    const MatMulArguments arguments{0,
                                    {},
                                    rows,
                                    depth,
                                    columns,
                                    {left.data(), DType::F32, {depth, 1}},
                                    {right.data(), DType::I8, {}},
                                    true,
                                    {}};
    check_product(matmul, arguments, rows, columns, [&](int64_t row, int64_t column) {
      double total = 0;
      for (int64_t k = 0; k < depth; ++k) {
        total += left[row * depth + k] * right[packed_index(depth, k, column)];
      }
      return total;
    });
  }
}

TEST_CASE("a grouped product takes empty groups, and rows that belong to none") {
  for (unsigned seed = 0; seed < 30; ++seed) {
    INFO("seed " << seed);
    std::mt19937 random(seed);
    std::array<int64_t, 3> ends{};
    int64_t rows = 0;
    for (int64_t& end : ends) {
      end = rows += pick(random, {0, 1, 9});
    }
    rows += pick(random, {0, 2});
    const int64_t columns = pick(random, {1, 17});
    const int64_t depth = pick(random, {1, 33});
    const int64_t all_columns = std::ssize(ends) * columns;
    const Fenced<float> left(rows * depth, random);
    const Fenced<float> right(depth * all_columns, random);
    const MatMulArguments arguments{0,
                                    {},
                                    rows,
                                    depth,
                                    columns,
                                    {left.data(), DType::F32, {depth, 1}},
                                    {right.data(), DType::F32, {all_columns, 1}},
                                    false,
                                    {}};
    const auto kernel = [&](const Workers& workers, const MatMulArguments& given) {
      grouped_matmul(workers, given, ends.data(), std::ssize(ends));
    };
    check_product(kernel, arguments, rows, columns, [&](int64_t row, int64_t column) {
      const int64_t group = std::upper_bound(ends.begin(), ends.end(), row) - ends.begin();
      double total = 0;
      for (int64_t k = 0; k < depth && group < std::ssize(ends); ++k) {
        total += left[row * depth + k] * right[k * all_columns + group * columns + column];
      }
      return total;
    });
  }
}

}  // namespace
}  // namespace symtrace::rt
