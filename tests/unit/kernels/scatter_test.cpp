#include "runtime/kernels/scatter/scatter.h"

#include <algorithm>
#include <vector>

#include "runtime/kernels/scatter/bag.h"
#include "runtime/kernels/scatter/scan.h"
#include "tests/unit/kernels/buffers.h"

namespace symtrace::rt {
namespace {

template <class T>
void fill_between(const Fenced<T>& buffer, int64_t count, std::mt19937& random, int64_t low,
                  int64_t high) {
  std::generate_n(buffer.data(), count, [&] {
    return static_cast<T>(std::uniform_int_distribution<int64_t>(low, high)(random));
  });
}

/// Small whole numbers, so that the grouping of a sum does not show.
template <class T, Combiner kHow>
void check_scan(std::mt19937& random, int64_t outer, int64_t extent, int64_t inner) {
  const int64_t count = outer * extent * inner;
  const Fenced<T> input(count);
  const Fenced<T> result(count);
  fill_between(input, count, random, -9, 9);
  scan<T, kHow>(FakeWorkers(3, 0).get(), {result.data(), input.data(), outer, extent, inner});
  int64_t wrong = 0;
  for (int64_t at = 0; at < count; ++at) {
    const T before = at / inner % extent == 0 ? fn::identity<kHow, T>() : result.data()[at - inner];
    wrong += result.data()[at] != fn::combine<kHow>(before, input.data()[at]);
  }
  CAPTURE(sizeof(T), outer, extent, inner);
  REQUIRE(wrong == 0);
}

TEST_CASE("a scan runs along any axis") {
  std::mt19937 random(1);
  for (const int64_t extent : {0, 1, 7, 16, 83}) {
    for (const int64_t inner : {1, 3, 37, 1030}) {
      const int64_t outer = inner > 100 ? 1 : 5;
      check_scan<float, Combiner::Sum>(random, outer, extent, inner);
      check_scan<double, Combiner::Sum>(random, outer, extent, inner);
      check_scan<float, Combiner::Max>(random, outer, extent, inner);
      check_scan<int64_t, Combiner::Min>(random, outer, extent, inner);
      check_scan<int32_t, Combiner::Product>(random, outer, extent, inner);
      check_scan<int8_t, Combiner::Sum>(random, outer, extent, inner);
    }
  }
}

TEST_CASE("a running sum of floats keeps what a float would lose") {
  std::vector<float> input(99, 1);
  std::vector<float> result(input.size());
  input.front() = 1e9F;
  input.back() = -1e9F;
  scan<float, Combiner::Sum>(FakeWorkers(1, 0).get(), {result.data(), input.data(), 1, 99, 1});
  REQUIRE(result.back() == 97);
}

TEST_CASE("the true positions are listed, and then zeros") {
  std::mt19937 random(2);
  for (const int64_t length : {0, 5, 64, 1001, 200003}) {
    for (const unsigned one_in : {1, 3, 5000}) {
      const Fenced<Bool> mask(length);
      std::vector<int64_t> expected;
      for (int64_t at = 0; at < length; ++at) {
        mask.data()[at].byte = random() % one_in == 0 ? pick(random, {1, 2, 128, 255}) : 0;
        if (widen(mask.data()[at])) {
          expected.push_back(at);
        }
      }
      for (const size_t count : {expected.size() + 11, expected.size(), expected.size() / 2}) {
        const Fenced<int64_t> result(count);
        std::fill_n(result.data(), count, -1);
        true_positions(FakeWorkers(3, 0).get(), result.data(), count, mask.data(), length);
        expected.resize(count);
        REQUIRE(std::equal(expected.begin(), expected.end(), result.data()));
      }
    }
  }
}

/// Adds weighted rows of a table, as [outer, picks, inner], into [outer, extent, inner].
void check_scatter(std::mt19937& random, int64_t outer, int64_t picks, int64_t inner,
                   bool has_index_for_each, bool is_gathered) {
  constexpr int64_t kExtent = 13;
  const int64_t count = outer * kExtent * inner;
  const int64_t index_count = has_index_for_each ? outer * picks * inner : picks;
  const Fenced<float> base(count, random);
  const Fenced<float> values(outer * picks * inner, random);
  const Fenced<float> weights(picks, random);
  const Fenced<int64_t> indices(index_count);
  const Fenced<int64_t> sources(picks);
  fill_between(indices, index_count, random, -kExtent - 1, kExtent);
  fill_between(sources, picks, random, -picks, picks);
  const int64_t shape[] = {outer, picks, inner};
  const int64_t dense[] = {picks * inner, inner, 1};
  const int64_t without_picks[] = {picks * inner, 0, 1};
  const int64_t by_pick[] = {0, 1, 0};
  const int64_t result_strides[] = {kExtent * inner, 0, 1};
  const ScatterIndex index = {indices.data(), has_index_for_each ? dense : by_pick, kExtent, inner};
  const ScatterIndex source = {sources.data(), by_pick, picks, inner};
  const bool is_uniform = random() % 2 == 0;
  std::vector<float> expected(base.data(), base.data() + count);
  std::fill_n(expected.begin(), is_uniform ? count : 0, base.data()[0]);
  for (int64_t at = 0; at < outer * picks * inner; ++at) {
    const int64_t pick = at / inner % picks;
    const int64_t row = wrapped_index(indices.data()[has_index_for_each ? at : pick], kExtent);
    const int64_t moved = (wrapped_index(sources.data()[pick], picks) - pick) * inner;
    expected[(at / inner / picks * kExtent + row) * inner + at % inner] +=
        is_gathered ? values.data()[at + moved] * weights.data()[pick] : values.data()[at];
  }
  for (const int32_t threads : {1, 3}) {
    const Fenced<float> result(count);
    scatter<float, Combiner::Sum>(
        FakeWorkers(threads, 0).get(),
        {result.data(), base.data(), is_uniform, count, 3, shape, result_strides, values.data(),
         is_gathered ? without_picks : dense, is_gathered ? &source : nullptr,
         is_gathered ? weights.data() : nullptr, by_pick, 1, &index});
    CAPTURE(outer, picks, inner, has_index_for_each, is_gathered, threads);
    REQUIRE(std::equal(expected.begin(), expected.end(), result.data()));
  }
}

TEST_CASE("a scatter adds in the order of its values, however the threads share them") {
  std::mt19937 random(3);
  for (const auto& [outer, picks, inner] : std::vector<std::array<int64_t, 3>>{{1, 0, 4},
                                                                               {1, 1, 1},
                                                                               {1, 1, 9},
                                                                               {1, 700, 1},
                                                                               {200, 300, 1},
                                                                               {2, 1300, 77},
                                                                               {1, 250, 800},
                                                                               {5, 9, 3}}) {
    for (int variant = 0; variant < 4; ++variant) {
      check_scatter(random, outer, picks, inner, variant % 2 == 0, variant < 2);
    }
  }
}

template <class Storage, Combiner kHow>
void check_bags(std::mt19937& random, int64_t width) {
  using T = Computed<Storage>;
  constexpr int64_t kEntries = 11;
  constexpr int64_t kIndices = 30;
  const Fenced<Storage> table(kEntries * width, random);
  const Fenced<T> weights(kIndices, random);
  const Fenced<int64_t> indices(kIndices);
  fill_between(indices, kIndices, random, 0, kEntries);
  const int64_t bounds[] = {-2, 4, 4, 5, 99};
  const Fenced<T> result(4 * width);
  bag<Storage, kHow>(FakeWorkers(2, 0).get(), {result.data(), table.data(), indices.data(), bounds,
                                               weights.data(), kEntries, width, kIndices, 4});
  for (int64_t at = 0; at < 4 * width; ++at) {
    const int64_t first = larger(bounds[at / width], 0);
    const int64_t end = smaller(bounds[at / width + 1], kIndices);
    T total = first < end ? fn::identity<kHow, T>() : 0;
    for (int64_t pick = first; pick < end; ++pick) {
      const int64_t row = wrapped_index(indices.data()[pick], kEntries);
      total = fn::combine<kHow, T>(
          total, widen(table.data()[row * width + at % width]) * weights.data()[pick]);
    }
    REQUIRE(result.data()[at] == total);
  }
}

TEST_CASE("bags combine rows of any width") {
  std::mt19937 random(4);
  for (const int64_t width : {1, 16, 21, 83}) {
    check_bags<float, Combiner::Sum>(random, width);
    check_bags<double, Combiner::Max>(random, width);
    check_bags<BFloat16, Combiner::Sum>(random, width);
  }
}

}  // namespace
}  // namespace symtrace::rt
