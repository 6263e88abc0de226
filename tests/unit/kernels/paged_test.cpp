#include <algorithm>
#include <cmath>
#include <cstring>
#include <numeric>
#include <vector>

#include "runtime/kernels/attention/page_product.h"
#include "runtime/kernels/attention/paged.h"
#include "tests/unit/kernels/buffers.h"

namespace symtrace::rt {
namespace {

struct Row {
  int64_t sequence;
  int64_t position;
};
using Rows = std::vector<Row>;

Rows rows_of(int64_t sequence, int64_t first, int64_t end) {
  Rows rows;
  for (int64_t position = first; position < end; ++position) {
    rows.push_back({sequence, position});
  }
  return rows;
}

Rows operator+(Rows a, const Rows& b) {
  a.insert(a.end(), b.begin(), b.end());
  return a;
}

/// Two sequences of random queries, keys and values, and a cache that starts as NaNs.
struct Layer {
  static constexpr int64_t kSequences = 2;

  Layer(unsigned seed, int64_t bits, int64_t length)
      : random(seed),
        length(length),
        layout{pick(random, {1, 7, 16, 34}), pick(random, {3, 16, 40, 112}), bits},
        key_heads(pick(random, {1, 2})),
        heads(key_heads * pick(random, {1, 3, 7})),
        window(pick(random, {length, length, 1, 70, 300})),
        cap(static_cast<float>(pick(random, {0, 0, 2}))),
        has_sinks(random() % 3 == 0),
        width(ceil_div(length, kPageTokens)),
        pages(kSequences * width),
        stride(heads * layout.key_width + key_heads * (layout.key_width + layout.value_width)),
        numbers(kSequences * length * stride, random),
        sinks(heads, random),
        cache(cache_bytes()) {
    std::iota(pages.begin(), pages.end(), 0);
    std::shuffle(pages.begin(), pages.end(), random);
    forget();
  }

  int64_t cache_bytes() const { return kSequences * width * key_heads * layout.head_bytes(); }
  void forget() const { std::memset(cache.data(), 0xff, cache_bytes()); }
  int64_t first_of(Row row) const { return larger(0, row.position + 1 - window); }
  float scale() const { return 8 / std::sqrt(static_cast<float>(layout.key_width)); }
  float* query(Row row) const {
    return numbers.data() + (row.sequence * length + row.position) * stride;
  }
  float* key(Row row) const { return query(row) + heads * layout.key_width; }
  float* value(Row row) const { return key(row) + key_heads * layout.key_width; }

  /// Stores the rows, and gives the results of each.
  std::vector<std::vector<float>> step(const Rows& rows, int32_t threads) const {
    const int64_t count = std::ssize(rows);
    const Fenced<float> packed(count * stride);
    std::vector<int64_t> slots, sequences, firsts, lasts;
    for (const Row row : rows) {
      std::copy_n(query(row), stride, packed.data() + std::ssize(slots) * stride);
      slots.push_back(pages[row.sequence * width + row.position / kPageTokens] * kPageTokens +
                      row.position % kPageTokens);
      sequences.push_back(row.sequence);
      firsts.push_back(first_of(row));
      lasts.push_back(row.position);
    }
    const float* keys = packed.data() + heads * layout.key_width;
    const FakeWorkers workers(threads,
                              round_up(paged_scratch_bytes(layout, count * heads), kAlignment));
    store_in_pages(workers.get(),
                   {layout,
                    count,
                    key_heads,
                    {keys, {stride, layout.key_width}},
                    {keys + key_heads * layout.key_width, {stride, layout.value_width}},
                    slots.data(),
                    kSequences * width,
                    cache.data(),
                    cache.data()});
    const int64_t each = heads * layout.value_width;
    const Fenced<float> result(count * each);
    paged_attention(workers.get(), {layout,
                                    count,
                                    heads,
                                    key_heads,
                                    {packed.data(), {stride, layout.key_width}},
                                    cache.data(),
                                    kSequences * width,
                                    pages.data(),
                                    kSequences,
                                    width,
                                    sequences.data(),
                                    firsts.data(),
                                    lasts.data(),
                                    has_sinks ? sinks.data() : nullptr,
                                    scale(),
                                    cap,
                                    result.data()});
    std::vector<std::vector<float>> results;
    for (int64_t row = 0; row < count; ++row) {
      results.emplace_back(result.data() + row * each, result.data() + (row + 1) * each);
    }
    return results;
  }

  std::vector<double> plain_attention(Row row, int64_t head) const {
    const int64_t key_head = head * key_heads / heads;
    std::vector<double> sums(layout.value_width);
    double total = has_sinks ? std::exp(sinks[head]) : 0;
    for (const Row seen : rows_of(row.sequence, first_of(row), row.position + 1)) {
      const float* own = query(row) + head * layout.key_width;
      const double score =
          scale() * std::inner_product(own, own + layout.key_width,
                                       key(seen) + key_head * layout.key_width, 0.0);
      const double weight = std::exp(cap > 0 ? cap * std::tanh(score / cap) : score);
      const float* values = value(seen) + key_head * layout.value_width;
      total += weight;
      for (int64_t column = 0; column < layout.value_width; ++column) {
        sums[column] += weight * values[column];
      }
    }
    for (double& sum : sums) {
      sum /= total;
    }
    return sums;
  }

  std::mt19937 random;
  int64_t length;
  PageLayout layout;
  int64_t key_heads;
  int64_t heads;
  int64_t window;
  float cap;
  bool has_sinks;
  int64_t width;
  std::vector<int64_t> pages;
  int64_t stride;
  Fenced<float> numbers;
  Fenced<float> sinks;
  Fenced<uint8_t> cache;
};

bool same_bits(const std::vector<float>& a, const std::vector<float>& b) {
  return a.size() == b.size() && std::memcmp(a.data(), b.data(), a.size() * sizeof(float)) == 0;
}

TEST_CASE("paged attention is right in each format, with groups, windows, caps and sinks") {
  const auto [bits, tolerance] =
      GENERATE(std::pair(32, 3e-6), std::pair(16, 1e-3), std::pair(8, 3e-2));
  for (unsigned seed = 0; seed < 24; ++seed) {
    INFO(bits << " bits, seed " << seed);
    const Layer layer(seed, bits, seed % 2 == 0 ? 600 : 70);
    const Rows rows = rows_of(1, 0, layer.length) + rows_of(0, 0, 5);
    const auto results = layer.step(rows, 3);
    double worst = 0;
    for (size_t index = seed % 5; index < rows.size(); index += index % 256 < 10 ? 5 : 41) {
      const auto head = static_cast<int64_t>(index) % layer.heads;
      const std::vector<double> wanted = layer.plain_attention(rows[index], head);
      for (size_t column = 0; column < wanted.size(); ++column) {
        const double error = results[index][head * wanted.size() + column] - wanted[column];
        worst = std::isnan(error) ? INFINITY : std::max(worst, std::abs(error));
      }
    }
    REQUIRE(worst < tolerance);
  }
}

TEST_CASE("a row of paged attention has the same bits in any step, on any number of threads") {
  const int64_t bits = GENERATE(32, 16, 8);
  for (unsigned seed = 0; seed < 8; ++seed) {
    INFO(bits << " bits, seed " << seed);
    Layer layer(seed, bits, 900);
    const auto whole = layer.step(rows_of(0, 0, layer.length) + rows_of(1, 0, layer.length), 1);
    layer.forget();
    for (int64_t done[] = {0, 0}; done[0] < layer.length || done[1] < layer.length;) {
      Rows rows;
      for (const int64_t sequence : {1, 0}) {
        const int64_t end =
            smaller(layer.length, done[sequence] + pick(layer.random, {0, 1, 1, 1, 2, 5, 30, 150}));
        rows = rows + rows_of(sequence, std::exchange(done[sequence], end), end);
      }
      const auto results = layer.step(rows, static_cast<int32_t>(pick(layer.random, {1, 2, 7})));
      REQUIRE(std::ranges::equal(results, rows, [&](const std::vector<float>& result, Row row) {
        return same_bits(result, whole[row.sequence * layer.length + row.position]);
      }));
    }
    const auto scattered = layer.step({{0, 800}, {0, 3}, {0, 420}}, 5);
    REQUIRE(same_bits(scattered[0], whole[800]));
    REQUIRE(same_bits(scattered[1], whole[3]));
    REQUIRE(same_bits(scattered[2], whole[420]));
  }
}

TEST_CASE("a key or a value that is not finite spoils the rows that see it, and no other") {
  const int64_t bits = GENERATE(32, 16, 8);
  const bool is_key = GENERATE(false, true);
  Layer layer(1, bits, 80);
  layer.window = 9;
  const auto before = layer.step(rows_of(0, 0, 80), 1);
  *(is_key ? layer.key({0, 60}) : layer.value({0, 60})) = is_key ? NAN : INFINITY;
  const auto after = layer.step(rows_of(0, 0, 80), 1);
  for (size_t row = 0; row < 80; ++row) {
    INFO(bits << " bits, row " << row);
    REQUIRE((row >= 60 && row < 69 ? !std::isfinite(after[row][0])
                                   : same_bits(after[row], before[row])));
  }
}

TEST_CASE("narrow pages hold numbers far past the range of f16") {
  const int64_t bits = GENERATE(16, 8);
  const float factor = GENERATE(0x1p-30F, 0x1p30F);
  const Layer layer(2, bits, 70);
  const Rows rows = rows_of(0, 0, 70);
  auto wanted = layer.step(rows, 1).back();
  for (const Row row : rows) {
    for (float* number = layer.query(row); number < layer.query(row) + layer.stride; ++number) {
      *number *= number < layer.key(row) ? 1 / factor : factor;
    }
  }
  for (float& number : wanted) {
    number *= factor;
  }
  REQUIRE(same_bits(layer.step(rows, 1).back(), wanted));
}

TEST_CASE("the product of a page is exact, with or without the CPU's extensions") {
  constexpr int64_t kSteps = 5;
  const int64_t bits = GENERATE(16, 8);
  const bool extends = GENERATE(false, true);
  const int64_t rows = GENERATE(1, 4, 11);
  constexpr int64_t kColumns = 7 * kPagePanel;
  std::mt19937 random(0);
  const auto next = [&](int limit) { return static_cast<int>(random() % (2 * limit)) - limit; };
  std::vector<int16_t> left(rows * kSteps * 2);
  std::vector<int16_t> wide(kColumns * kSteps * 2);
  std::ranges::generate(left, [&] { return next(6000); });
  std::ranges::generate(wide, [&] { return next(bits == 16 ? 32000 : 127); });
  const std::vector<int8_t> narrow(wide.begin(), wide.end());
  const auto* panels = static_cast<const uint8_t*>(
      bits == 16 ? static_cast<const void*>(wide.data()) : narrow.data());
  std::vector<int32_t> sums(rows * kColumns, 1);
  std::vector<int32_t> wanted = sums;
  page_multiplier(bits, extends)(
      {left.data(), kSteps, panels, kSteps * kPagePanel * bits / 4, kSteps,
       reinterpret_cast<float*>(sums.data()), kColumns, true, panels},
      rows, kColumns / kPagePanel);
  for (int64_t index = 0; index < rows * kColumns; ++index) {
    const int64_t column = index % kColumns;
    for (int64_t depth = 0; depth < 2 * kSteps; ++depth) {
      wanted[index] += left[index / kColumns * kSteps * 2 + depth] *
                       wide[PageLayout{2 * kSteps, 1, bits}.key_at(column, depth)];
    }
  }
  REQUIRE(sums == wanted);
}

}  // namespace
}  // namespace symtrace::rt
