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
      packed ? packed_product<Storage> : strided_product<float>,
      MatMulArguments{1, {batch}, rows, depth, columns, a, b, {}}, batch * rows, columns,
      [&](int64_t row, int64_t column) {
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
                                    {}};
    check_product(packed_product<int8_t>, arguments, rows, columns,
                  [&](int64_t row, int64_t column) {
                    double total = 0;
                    for (int64_t k = 0; k < depth; ++k) {
                      total += left[row * depth + k] * right[packed_index(depth, k, column)];
                    }
                    return total;
                  });
  }
}

TEST_CASE("thin and small products read either factor either way round") {
  for (unsigned seed = 0; seed < 120; ++seed) {
    INFO("seed " << seed);
    std::mt19937 random(seed);
    const bool is_thin = seed % 2 == 0;
    const bool has_few_columns = random() % 2 == 0;
    const int64_t few = is_thin ? pick(random, {1, 2, 3, 4}) : pick(random, {1, 4, 9, 64});
    const int64_t many = pick(random, {1, 5, 16, 35, is_thin ? 2100 : 64});
    const int64_t depth = pick(random, {0, 1, 8, 19, is_thin && many < 100 ? 300 : 64});
    const int64_t batch = pick(random, {1, is_thin || few * many > 500 ? 2 : 90});
    const int64_t rows = has_few_columns ? many : few;
    const int64_t columns = has_few_columns ? few : many;
    const Fenced<float> left(batch * rows * depth, random);
    const Fenced<float> right(batch * depth * columns, random);
    const auto strided = [&](const float* data, int64_t height, int64_t width) {
      const bool flips = random() % 2 == 0;
      return Strided{data, DType::F32, {height * width, flips ? 1 : width, flips ? height : 1}};
    };
    const Strided a = strided(left.data(), rows, depth);
    const Strided b = strided(right.data(), depth, columns);
    const auto expected = [&](int64_t row, int64_t column) {
      double total = 0;
      for (int64_t k = 0; k < depth; ++k) {
        total += left[row / rows * a.strides[0] + row % rows * a.strides[1] + k * a.strides[2]] *
                 right[row / rows * b.strides[0] + k * b.strides[1] + column * b.strides[2]];
      }
      return total;
    };
    check_product(
        is_thin ? thin_product<float> : small_products<float>,
        MatMulArguments{1, {batch}, rows, depth, columns, a, b, {}, 0, nullptr, 0, has_few_columns},
        batch * rows, columns, expected,
        4 * (is_thin ? kThinScratchElements : kSmallScratchElements));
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
                                    {},
                                    0,
                                    ends.data(),
                                    std::ssize(ends)};
    check_product(
        strided_groups<float>, arguments, rows, columns, [&](int64_t row, int64_t column) {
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
