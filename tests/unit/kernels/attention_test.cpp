#include <cmath>
#include <vector>

#include "tests/unit/kernels/buffers.h"

namespace symtrace::rt {
namespace {

double element(const Strided& operand, int64_t head, int64_t row, int64_t column) {
  const int64_t at =
      head * operand.strides[1] + row * operand.strides[2] + column * operand.strides[3];
  if (operand.dtype == DType::B8) {
    return widen(static_cast<const Bool*>(operand.data)[at]) ? 0 : -INFINITY;
  }
  return static_cast<const float*>(operand.data)[at];
}

std::vector<double> plain_attention(const AttentionArguments& a, int64_t head, int64_t query) {
  std::vector<double> result(a.value_width);
  double total = 0;
  for (int64_t key = 0; key < (a.causal ? smaller(a.keys, query + 1) : a.keys); ++key) {
    double score = a.mask.data != nullptr ? element(a.mask, head, query, key) : 0;
    for (int64_t i = 0; i < a.key_width; ++i) {
      score += a.scale * element(a.query, head, query, i) *
               element(a.key, head * a.key_heads / a.heads, key, i);
    }
    total += std::exp(score);
    for (int64_t i = 0; i < a.value_width; ++i) {
      result[i] += std::exp(score) * element(a.value, head * a.key_heads / a.heads, key, i);
    }
  }
  for (double& value : result) {
    value = total == 0 ? 0 : value / total;
  }
  return result;
}

TEST_CASE("attention is right across blocks, with masks, causality and shared heads") {
  constexpr int64_t kHeads = 2;
  for (unsigned seed = 0; seed < 120; ++seed) {
    INFO("seed " << seed);
    std::mt19937 random(seed);
    const int64_t key_heads = pick(random, {1, kHeads});
    const bool decodes = seed % 2 == 1;
    const int64_t queries = decodes ? pick(random, {1, 2, 4})
                                    : pick(random, {1, 3, 16, 17, 70, seed % 3 == 0 ? 530 : 130});
    const int64_t keys = pick(random, {0, 1, 5, 96, 97, 200});
    const int64_t key_width = decodes ? pick(random, {16, 48}) : pick(random, {1, 8, 19});
    const int64_t value_width = decodes ? pick(random, {16, 80}) : pick(random, {1, 7, 16});
    const Fenced<float> query(kHeads * queries * key_width, random);
    const Fenced<float> key(key_heads * keys * key_width, random);
    const Fenced<float> value(key_heads * keys * value_width, random);
    const Fenced<float> bias(queries * keys, random);
    const Fenced<Bool> mask(queries * keys);
    for (int64_t index = 0; index < queries * keys; ++index) {
      mask.data()[index] = {static_cast<uint8_t>(index % keys > keys / 2 && random() % 3 == 0)};
    }
    const Strided masks[] = {{},
                             {bias.data(), DType::F32, {0, 0, keys, 1}},
                             {bias.data(), DType::F32, {0, 0, 0, 1}},
                             {mask.data(), DType::B8, {0, 0, keys, 1}},
                             {mask.data(), DType::B8, {0, 0, 0, 1}}};
    const Fenced<float> result(queries * kHeads * value_width);
    const AttentionArguments arguments{
        1,
        kHeads,
        key_heads,
        queries,
        keys,
        key_width,
        value_width,
        {query.data(), DType::F32, {0, key_width, kHeads * key_width, 1}},
        {key.data(),
         DType::F32,
         {0, keys * key_width, decodes ? key_width : 1, decodes ? 1 : keys}},
        {value.data(), DType::F32, {0, keys * value_width, value_width, 1}},
        masks[seed % 5],
        random() % 3 == 0,
        seed % 7 == 0,
        2.5F,
        result.data()};
    std::vector<std::vector<float>> results;
    for (const int32_t threads : {1, 3, 32}) {
      attention(FakeWorkers(threads, kAttentionScratchBytes +
                                         kAttentionScratchBytesPerWidth * (key_width + value_width))
                    .get(),
                arguments);
      results.emplace_back(result.data(), result.data() + queries * kHeads * value_width);
      REQUIRE((results.back() == results.front()));
    }
    int64_t wrong = 0;
    for (int64_t row = 0; row < queries * kHeads; ++row) {
      const std::vector<double> expected = plain_attention(arguments, row % kHeads, row / kHeads);
      for (int64_t i = 0; i < value_width; ++i) {
        wrong += static_cast<int>(!(std::abs(result[row * value_width + i] - expected[i]) < 1e-5));
      }
    }
    REQUIRE(wrong == 0);
  }
}

}  // namespace
}  // namespace symtrace::rt
