#include "runtime/kernels/quantized/quantized.h"

#include <cmath>
#include <cstring>

#include "runtime/reference/reference.h"
#include "runtime/simd/vector.h"
#include "tests/unit/kernels/products.h"

namespace symtrace::rt {
namespace {

/// Those that this CPU runs, the one that takes any integers first.
template <int kBits>
std::vector<ProductKernel> kernels(bool keeps_to_bounds) {
  std::vector<ProductKernel> all = {dot_product < kBits == 8 ? Dot::Wide : Dot::Narrow, kBits > };
  if (keeps_to_bounds) {
    all.push_back(dot_product<Dot::Narrow, kBits>);
  }
#if defined(__AVX2__) && !defined(SYMTRACE_LANES)
  if (has(kLanes == 16 ? Extension::Avx512Vnni : Extension::AvxVnni)) {
    all.push_back(dot_product<Dot::Vnni, kBits>);
  }
#endif
#if defined(__AVX512F__) && !defined(SYMTRACE_LANES)
  if (runs_amx(Extension::AmxInt8)) {
    all.push_back(dot_product<Dot::Amx, kBits>);
  }
#endif
  return all;
}

/// Rows and columns that drive sums as far as they can go, before and after a rotation.
float hard_value(std::mt19937& random, int64_t line, int64_t at) {
  switch (line % 5) {
    case 0:
      return -1;
    case 1:
      return at % Run::kLength == 0 ? 1 : 0;
    case 2:
      return at % 4 < 2 ? 1 : -1;
    case 3:
      return 1;
    default:
      return std::uniform_real_distribution<float>(-1, 1)(random);
  }
}

/// With Storage of int8_t, the factors are integers that span their whole range.
template <int kBits, class Storage>
void check_dot_product(unsigned seed, float left_size = 1, float right_size = 1) {
  constexpr bool kRounds = std::is_same_v<Storage, float>;
  constexpr DType kType = kRounds ? DType::F32 : DType::I8;
  std::mt19937 random(seed);
  const int64_t rows = pick(random, {1, 2, 3, 4, 5, 6, 7, 8, 9, 13, 33, 150});
  const int64_t columns = pick(random, {1, 16, 17, rows > 100 ? 33 : 130});
  const int64_t depth = pick(random, {1, 32, 100, rows * columns > 1000 ? 70 : 2500});
  const int64_t group = pick(random, {32, 64, kRounds ? 64 : 96, kRounds ? 64 : 384});
  const bool rotates = kRounds && kBits == 8;
  INFO("seed " << seed << ": " << rows << " x " << depth << " x " << columns << " by " << group);
  const auto fill = [&](const Fenced<Storage>& matrix, int64_t lines, float size, float half) {
    for (int64_t index = 0; index < lines * depth; ++index) {
      const float value = hard_value(random, index / depth, index % depth);
      matrix.data()[index] =
          static_cast<Storage>(kRounds ? value * size : std::min(value * half, half - 1));
    }
  };
  const Fenced<Storage> left(rows * depth);
  const Fenced<Storage> right(columns * depth);
  fill(left, rows, left_size, 128);
  fill(right, columns, right_size, stored_zero(kBits));

  const Packing packing{kBits, group, kRounds ? 2 : 4, depth};
  const int64_t format[] = {kBits, group, packing.scale_bytes, depth, rotates, columns};
  const int64_t panels = ceil_div(columns, kPanel);
  const Fenced<char> weights(panels * packing.panel_bytes());
  const float parameters[] = {0, 1};
  const reference::Tensor packed[] = {{weights.data(), DType::U8, 2, {panels}},
                                      {right.data(), kType, 2, {columns, depth}},
                                      {parameters, DType::F32, 2, {1, 1}},
                                      {parameters + 1, DType::F32, 2, {1, 1}}};
  REQUIRE(reference::try_pack_quantized({packed, kRounds ? 2 : 4, format}));

  const Rounding rounding{group, rotates, kBits};
  const int64_t row_bytes = rounding.runs(depth) * int64_t{sizeof(Run)};
  const Fenced<char> runs(rows * row_bytes);
  const Fenced<char> plain_runs(rows * row_bytes);
  quantize<Storage>(FakeWorkers(5, 64).get(),
                    {rows, depth, {left.data(), kType, {depth, 1}}, rounding, runs.data()});
  const int64_t attributes[] = {group, rotates, kBits};
  const reference::Tensor rounded[] = {{plain_runs.data(), DType::U8, 2, {rows, row_bytes}},
                                       {left.data(), kType, 2, {rows, depth}}};
  reference::quantize({rounded, 2, attributes});
  REQUIRE(std::memcmp(runs.data(), plain_runs.data(), rows * row_bytes) == 0);

  std::vector<float> expected(rows * columns);
  const reference::Tensor product[] = {
      {expected.data(), DType::F32, 2, {rows, columns}}, rounded[0], packed[0]};
  reference::quantized_matmul({product, 3, format});
  std::vector<float> first;
  for (const ProductKernel kernel : kernels<kBits>(rotates)) {
    const Collector collector{columns, std::vector<float>(rows * columns)};
    kernel(FakeWorkers(first.empty() ? 1 : 5, kProductScratchBytes).get(),
           {.rows = rows,
            .depth = depth,
            .columns = columns,
            .left = {runs.data(), DType::U8, {row_bytes, 1}},
            .right = {weights.data(), DType::U8},
            .epilogue = collector.epilogue(),
            .packing = packing});
    first = first.empty() ? collector.values : first;
    REQUIRE((collector.values == first));
  }
  const double largest =
      static_cast<double>(depth) * (kRounds ? left_size * right_size : 128 * stored_zero(kBits));
  int64_t wrong = 0;
  for (size_t index = 0; index < first.size(); ++index) {
    wrong += static_cast<int>(!(std::abs(first[index] - expected[index]) <= 2e-6 * largest));
  }
  REQUIRE(wrong == 0);
}

TEST_CASE("every way to multiply bytes gives the same bits, even where 16 bits would overflow") {
  for (unsigned seed = 0; seed < 36; ++seed) {
    check_dot_product<8, float>(seed);
    check_dot_product<4, float>(seed + 100);
    check_dot_product<5, float>(seed + 400);
    check_dot_product<6, float>(seed + 500);
    check_dot_product<8, int8_t>(seed + 200);
    check_dot_product<4, int8_t>(seed + 300);
  }
}

template <int kBits>
void check_integers_survive(DType scale_type) {
  constexpr int64_t kColumns = 19;
  constexpr int64_t kDepth = 100;
  std::mt19937 random(kBits);
  std::vector<int8_t> integers(kColumns * kDepth);
  for (int8_t& each : integers) {
    each = static_cast<int8_t>(static_cast<int>(random() % (1U << kBits)) - stored_zero(kBits));
  }
  const Packing packing{kBits, 64, size_of(scale_type), kDepth};
  const int64_t format[] = {kBits, packing.group, packing.scale_bytes, kDepth, 0, kColumns};
  const Fenced<char> weights(2 * packing.panel_bytes());
  const float zero = 0;
  const float scale = -0.75F;
  const auto half = narrow<BFloat16>(scale);
  const reference::Tensor tensors[] = {
      {weights.data(), DType::U8, 2, {2}},
      {integers.data(), DType::I8, 2, {kColumns, kDepth}},
      {&zero, DType::F32, 2, {1, 1}},
      {scale_type == DType::F32 ? static_cast<const void*>(&scale) : &half, scale_type, 2, {1, 1}}};
  REQUIRE(reference::try_pack_quantized({tensors, 4, format}));
  REQUIRE(packing.panel_bytes() - packing.words_offset() == 128 * kPanel * kBits / 8);

  std::vector<float> expected;
  std::vector<int64_t> indices;
  for (int64_t at = 0; at < kColumns * kDepth; ++at) {
    expected.push_back(scale * static_cast<float>(integers[at]));
    indices.push_back(at);
  }
  std::vector<float> columns(expected.size());
  dequantize_columns(FakeWorkers(1, 64).get(), {packing, false, kColumns, weights.data(), kColumns,
                                                indices.data(), columns.data()});
  REQUIRE(columns == expected);

  // A row of the identity picks one weight of each column, both in registers and from a panel.
  std::vector<float> identity(kDepth * kDepth);
  for (int64_t at = 0; at < kDepth; ++at) {
    identity[at * kDepth + at] = 1;
  }
  for (const int64_t rows : {int64_t{2}, kDepth}) {
    for (int64_t first = 0; first < kDepth; first += rows) {
      const Collector collector{kColumns, std::vector<float>(rows * kColumns)};
      widened_product<kBits>(FakeWorkers(1, kProductScratchBytes).get(),
                             {.rows = rows,
                              .depth = kDepth,
                              .columns = kColumns,
                              .left = {&identity[first * kDepth], DType::F32, {kDepth, 1}},
                              .right = {weights.data(), DType::U8},
                              .epilogue = collector.epilogue(),
                              .packing = packing});
      for (int64_t at = 0; at < rows * kColumns; ++at) {
        columns[at % kColumns * kDepth + first + at / kColumns] = collector.values[at];
      }
    }
    REQUIRE(columns == expected);
  }
}

TEST_CASE("integers of every width come back as they were packed") {
  for (const DType scale_type : {DType::F32, DType::BF16}) {
    check_integers_survive<4>(scale_type);
    check_integers_survive<5>(scale_type);
    check_integers_survive<6>(scale_type);
    check_integers_survive<8>(scale_type);
  }
}

TEST_CASE("the kernels round as the reference does at every size, also where they skip a pass") {
  for (int power = -120; power <= 126; power += 2) {
    const float left = std::ldexp(1.0F, power);
    const float right = std::ldexp(1.0F, -power * 3 / 4);
    check_dot_product<8, float>(static_cast<unsigned>(power + 120), left, right);
    check_dot_product<4, float>(static_cast<unsigned>(power + 121), left, right);
  }
}

}  // namespace
}  // namespace symtrace::rt
