// Rows, threads and caches decide a product's blocks, and must change no bit. A seeded text is the
// same alone and among others only if each row of a product is.
#include <algorithm>

#include "runtime/kernels/gemm/blocked.h"
#include "runtime/kernels/quantized/quantized.h"
#include "runtime/reference/reference.h"
#include "runtime/simd/vector.h"
#include "tests/unit/kernels/products.h"

namespace symtrace::rt {
namespace {

constexpr int64_t kRows = 40;

/// Gives all the rows.
std::vector<float> check_rows(ProductKernel kernel, MatMulArguments arguments) {
  const auto first_rows = [&](int64_t rows, int32_t threads, int32_t l1_bytes) {
    const Collector collector{arguments.columns, std::vector<float>(rows * arguments.columns)};
    arguments.rows = rows;
    arguments.epilogue = collector.epilogue();
    kernel(FakeWorkers(threads, kProductScratchBytes, l1_bytes).get(), arguments);
    return collector.values;
  };
  std::vector<float> all = first_rows(kRows, 1, 48 << 10);
  for (const int32_t l1_bytes : {1 << 10, 16 << 10, 32 << 10, 128 << 10}) {
    INFO(l1_bytes << " bytes of cache");
    REQUIRE((first_rows(kRows, 1, l1_bytes) == all));
  }
  for (const int64_t rows : {1, 2, 3, 4, 5, 6, 7, 8, 9, 12, 13}) {
    INFO(rows << " rows");
    const std::vector<float> few = first_rows(rows, rows % 2 == 0 ? 1 : 3, 32 << 10);
    REQUIRE(std::equal(few.begin(), few.end(), all.begin()));
  }
  return all;
}

/// Packs `right`, which is [columns, depth], and makes it the right factor.
struct PackedRight {
  PackedRight(MatMulArguments& arguments, const Fenced<float>& right, int64_t bits, int64_t group)
      : packing{bits, group, bits == 16 ? 0 : 2, arguments.depth},
        panels(ceil_div(arguments.columns, kPanel)),
        weights(panels * packing.panel_bytes()) {
    const int64_t format[] = {bits,          group, packing.scale_bytes,
                              packing.depth, 0,     arguments.columns};
    const reference::Tensor tensors[] = {
        {weights.data(), DType::U8, 2, {panels}},
        {right.data(), DType::F32, 2, {arguments.columns, packing.depth}}};
    REQUIRE(reference::try_pack_quantized({tensors, 2, format}));
    arguments.packing = packing;
    arguments.right = {weights.data(), DType::U8};
  }

  Packing packing;
  int64_t panels;
  Fenced<char> weights;
};

/// Groups that a model's own scales may have.
template <int kBits>
void check_widened(MatMulArguments arguments, const Fenced<float>& right, int64_t group) {
  const PackedRight packed(arguments, right, kBits, group);
  check_rows(widened_product<kBits>, arguments);
}

template <int kBits>
void check_quantized(MatMulArguments arguments, const Fenced<float>& right, int64_t group) {
  const PackedRight packed(arguments, right, kBits, group);
  check_rows(widened_product<kBits>, arguments);
  if constexpr (kBits < 16) {
    const Rounding rounding{group, false, kBits};
    const int64_t row_bytes = rounding.runs(arguments.depth) * int64_t{sizeof(Run)};
    const Fenced<char> runs(kRows * row_bytes);
    quantize<float>(FakeWorkers(1, 64).get(),
                    {kRows, arguments.depth, arguments.left, rounding, runs.data()});
    arguments.left = {runs.data(), DType::U8, {row_bytes, 1}};
    check_rows(dot_product < kBits == 8 ? Dot::Wide : Dot::Narrow, kBits >, arguments);
  }
}

TEST_CASE("a row of a product has the same bits in any block") {
  for (unsigned seed = 0; seed < 12; ++seed) {
    std::mt19937 random(seed);
    const int64_t columns = pick(random, {5, 48, 100, 210});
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
    check_quantized<4>(arguments, right, 32);
    check_quantized<5>(arguments, right, 32);
    check_quantized<6>(arguments, right, 64);
    check_quantized<8>(arguments, right, 64);
    check_widened<8>(arguments, right, pick(random, {96, 384}));
    check_quantized<16>(arguments, right, 16);
    arguments.right = {halves.data(), DType::BF16};
    check_rows(packed_product<BFloat16>, arguments);
  }
}

#if defined(__AVX512F__) && !defined(SYMTRACE_LANES)
TEST_CASE("products of bf16 in narrow instructions are those of the widened factors") {
  std::vector<ProductKernel> kernels;
  if (has(Extension::Avx512Bf16)) {
    kernels.push_back(dot_product<Dot::Bf16, 16>);
  }
  if (runs_amx(Extension::AmxBf16)) {
    kernels.push_back(dot_product<Dot::Amx, 16>);
  }
  for (unsigned seed = 0; seed < 6; ++seed) {
    std::mt19937 random(seed);
    const int64_t columns = pick(random, {5, 48, 100});
    const int64_t depth = 32 * (1 + seed * 14);
    const Fenced<BFloat16> left(kRows * depth, random);
    const Fenced<float> right(depth * columns, random);
    MatMulArguments arguments{
        .depth = depth, .columns = columns, .left = {left.data(), DType::BF16, {depth, 1}}};
    const PackedRight packed(arguments, right, 16, 16);
    const std::vector<float> expected = check_rows(widened_product<16>, arguments);
    for (const ProductKernel kernel : kernels) {
      const std::vector<float> found = check_rows(kernel, arguments);
      REQUIRE(std::equal(found.begin(), found.end(), expected.begin(),
                         [](float a, float b) { return std::abs(a - b) < 2e-4; }));
    }
  }
}
#endif

TEST_CASE(
    "the tasks of a product cover it once, fit the scratch, and keep to the epilogue's grain") {
  std::mt19937 random(0);
  for (int trial = 0; trial < 3000; ++trial) {
    const MatMulArguments arguments{.rows = pick(random, {1, 5, 8, 77, 144, 145, 1024}),
                                    .depth = pick(random, {16, 576, 4096}),
                                    .columns = 1 + static_cast<int64_t>(random() % 3000),
                                    .epilogue = {nullptr, nullptr, pick(random, {1, 32, 64, 128})}};
    const Cutting cutting{pick(random, {3, 6, 16}), pick(random, {16, 64}), random() % 2 == 0,
                          arguments.rows <= 8 && random() % 2 == 0};
    const auto threads = static_cast<int32_t>(pick(random, {1, 2, 7, 64}));
    const Grid grid(FakeWorkers(threads, 64).get(), arguments, cutting);
    int64_t row = 0;
    int64_t column = 0;
    bool is_sound = true;
    for (int64_t index = 0; index < grid.tasks(); ++index) {
      const auto [matrix, rows, columns] = grid.task(index);
      is_sound = is_sound && rows.first == row && columns.first == column && rows.count > 0 &&
                 columns.count > 0 && rows.count <= kBlockRows && columns.count <= kBlockColumns &&
                 column % larger(kPanel, arguments.epilogue.column_grain) == 0;
      column = (column + columns.count) % arguments.columns;
      row += column == 0 ? rows.count : 0;
    }
    INFO("trial " << trial);
    REQUIRE((is_sound && row == arguments.rows && column == 0));
  }
}

TEST_CASE("one row has a task for each thread that its weights are worth") {
  const MatMulArguments arguments{.rows = 1, .depth = 4096, .columns = 576};
  const Grid grid(FakeWorkers(32, 64).get(), arguments, {6, 64, false, true});
  REQUIRE(grid.tasks() == 32);
}

}  // namespace
}  // namespace symtrace::rt
