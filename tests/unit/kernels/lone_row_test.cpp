// A seeded text is the same alone and among others only if each row of a product is.
#include <algorithm>

#include "runtime/kernels/quantized/quantized.h"
#include "runtime/reference/reference.h"
#include "tests/unit/kernels/products.h"

namespace symtrace::rt {
namespace {

constexpr int64_t kRows = 40;

void check_rows(ProductKernel kernel, MatMulArguments arguments) {
  const auto first_rows = [&](int64_t rows, int32_t threads) {
    const Collector collector{arguments.columns, std::vector<float>(rows * arguments.columns)};
    arguments.rows = rows;
    arguments.epilogue = collector.epilogue();
    kernel(FakeWorkers(threads, kProductScratchBytes).get(), arguments);
    return collector.values;
  };
  const std::vector<float> all = first_rows(kRows, 1);
  for (const int64_t rows : {1, 2, 3, 4, 5, 6, 7, 12, 13}) {
    INFO(rows << " rows");
    const std::vector<float> few = first_rows(rows, rows % 2 == 0 ? 1 : 3);
    REQUIRE(std::equal(few.begin(), few.end(), all.begin()));
  }
}

template <int kBits>
void check_widened(MatMulArguments arguments, const Fenced<float>& right, int64_t group) {
  const int64_t depth = arguments.depth;
  arguments.packing = {kBits, group, kBits == 16 ? 0 : 2, depth};
  const int64_t format[] = {kBits, group, arguments.packing.scale_bytes,
                            depth, 0,     arguments.columns};
  const int64_t panels = ceil_div(arguments.columns, kPanel);
  const Fenced<char> weights(panels * arguments.packing.panel_bytes());
  const reference::Tensor tensors[] = {{weights.data(), DType::U8, 2, {panels}},
                                       {right.data(), DType::F32, 2, {arguments.columns, depth}}};
  REQUIRE(reference::try_pack_quantized({tensors, 2, format}));
  arguments.right = {weights.data(), DType::U8};
  check_rows(widened_product<kBits>, arguments);
}

TEST_CASE("a row of a product has the same bits with any number of rows") {
  for (unsigned seed = 0; seed < 12; ++seed) {
    std::mt19937 random(seed);
    const int64_t columns = pick(random, {5, 48, 100});
    const int64_t depth = pick(random, {33, 400, 1100});
    INFO(depth << " x " << columns);
    const Fenced<float> left(kRows * depth, random);
    const Fenced<float> right(depth * round_up(columns, kPanel), random);
    const Fenced<BFloat16> halves(depth * round_up(columns, kPanel), random);
    MatMulArguments arguments{.depth = depth,
                              .columns = columns,
                              .left = {left.data(), DType::F32, {depth, 1}},
                              .right = {right.data(), DType::F32, {columns, 1}}};
    check_rows(packed_product<float>, arguments);
    check_rows(strided_product<float>, arguments);
    check_widened<4>(arguments, right, 32);
    check_widened<8>(arguments, right, 64);
    check_widened<16>(arguments, right, 16);
    arguments.right = {halves.data(), DType::BF16};
    check_rows(packed_product<BFloat16>, arguments);
  }
}

}  // namespace
}  // namespace symtrace::rt
