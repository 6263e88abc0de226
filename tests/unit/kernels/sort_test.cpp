#include "runtime/kernels/sort/sort.h"

#include <algorithm>
#include <cstring>
#include <numeric>
#include <vector>

#include "runtime/common/functions.h"
#include "tests/unit/kernels/buffers.h"

namespace symtrace::rt {
namespace {

enum class Spread : uint8_t { Wide, FewValues, Unusual, Equal, Rising };

template <class Storage>
Storage draw(std::mt19937& random, Spread spread, int64_t position) {
  using T = Computed<Storage>;
  using Limits = std::numeric_limits<T>;
  const T unusual[] = {Limits::quiet_NaN(),
                       static_cast<T>(-Limits::quiet_NaN()),
                       Limits::infinity(),
                       static_cast<T>(-Limits::infinity()),
                       Limits::max(),
                       Limits::lowest(),
                       T{0},
                       static_cast<T>(-T{0})};
  if (spread == Spread::Unusual && random() % 2 == 0) {
    return narrow<Storage>(unusual[random() % std::size(unusual)]);
  }
  if (spread == Spread::FewValues || spread == Spread::Equal || spread == Spread::Rising) {
    const int64_t few = static_cast<int64_t>(random() % 23) * 4 - 41;
    return narrow<Storage>(static_cast<T>(
        spread == Spread::FewValues ? few : (spread == Spread::Equal ? 3 : position)));
  }
  if constexpr (std::is_floating_point_v<T>) {
    return narrow<Storage>(std::normal_distribution<T>()(random));
  } else {
    return narrow<Storage>(static_cast<T>(uint64_t{random()} << 32U | random()));
  }
}

template <class Storage>
void check_sort(std::mt19937& random, int64_t rows, int64_t length, Spread spread) {
  const Fenced<Storage> input(rows * length);
  for (int64_t at = 0; at < rows * length; ++at) {
    input.data()[at] = draw<Storage>(random, spread, at);
  }
  const bool descending = random() % 2 == 0;
  std::vector<int64_t> order(rows * length);
  for (int64_t row = 0; row < rows; ++row) {
    int64_t* first = order.data() + row * length;
    const Storage* keys = input.data() + row * length;
    std::iota(first, first + length, 0);
    std::stable_sort(first, first + length, [&](int64_t a, int64_t b) {
      return sorts_before(widen(keys[descending ? b : a]), widen(keys[descending ? a : b]));
    });
  }
  const int64_t scratch = round_up(
      SortScratch::kFixed + SortScratch::kPerElement * length * larger(4, sizeof(Storage)), 64);
  for (const auto& [first, count] : {Range{0, length},
                                     {0, 1},
                                     {0, smaller(length, 10)},
                                     {length / 2, 1},
                                     {length - 1, 1},
                                     {length / 5, length / 4}}) {
    for (const bool wants_positions : {true, false}) {
      const Fenced<Storage> values(rows * count);
      const Fenced<int64_t> positions(rows * count);
      const auto threads = static_cast<int32_t>(pick(random, {1, 2, 3}));
      sort<Storage>(FakeWorkers(threads, scratch).get(),
                    {values.data(), wants_positions ? positions.data() : nullptr, input.data(),
                     rows, length, first, count, descending});
      int64_t wrong = 0;
      for (int64_t at = 0; at < rows * count; ++at) {
        const int64_t start = at / count * length;
        const int64_t expected = order[start + first + at % count];
        wrong +=
            std::memcmp(values.data() + at, input.data() + start + expected, sizeof(Storage)) != 0;
        wrong += wants_positions && positions.data()[at] != expected;
      }
      CAPTURE(sizeof(Storage), length, static_cast<int>(spread), first, count, wants_positions);
      REQUIRE(wrong == 0);
    }
  }
}

TEST_CASE("any places of the stable order are found, with the very bits of the elements") {
  std::mt19937 random(1);
  for (const DTypeInfo& type : kDTypes) {
    with_storage_type(type.dtype, [&]<class Storage>(Storage) {
      for (int spread = 0; spread <= static_cast<int>(Spread::Rising); ++spread) {
        for (const int64_t length : {1, 7, 32, 45, 193, 400, 2050}) {
          check_sort<Storage>(random, length < 40 ? pick(random, {1, 19}) : 2, length,
                              static_cast<Spread>(spread));
        }
      }
    });
  }
}

TEST_CASE("threads share a long row") {
  std::mt19937 random(2);
  check_sort<float>(random, 1, 270001, Spread::Wide);
  check_sort<double>(random, 1, 50001, Spread::Unusual);
  check_sort<int64_t>(random, 3, 33000, Spread::FewValues);
}

template <class T>
void check_search(std::mt19937& random, int64_t length, int64_t count, bool counts_equal) {
  constexpr int64_t kRows = 2;
  const Fenced<T> sequences(kRows * length);
  const Fenced<T> values(kRows * count);
  const Fenced<int64_t> result(kRows * count);
  const auto next = [&] { return draw<T>(random, static_cast<Spread>(random() % 3), 0); };
  std::generate_n(sequences.data(), kRows * length, next);
  std::generate_n(values.data(), kRows * count, next);
  std::sort(sequences.data(), sequences.data() + length, sorts_before<T>);  // not the second
  search<T>(FakeWorkers(3, 0).get(),
            {result.data(), sequences.data(), values.data(), kRows, length, count, counts_equal});
  int64_t wrong = 0;
  for (int64_t at = 0; at < kRows * count; ++at) {
    int64_t low = 0;
    for (int64_t high = length; low < high;) {
      const int64_t middle = (low + high) / 2;
      const T probe = sequences.data()[at / count * length + middle];
      if (counts_equal ? probe > values.data()[at] : probe >= values.data()[at]) {
        high = middle;
      } else {
        low = middle + 1;
      }
    }
    wrong += result.data()[at] != low;
  }
  CAPTURE(sizeof(T), length, count, counts_equal);
  REQUIRE(wrong == 0);
}

TEST_CASE("a search makes the probes of a plain one") {
  std::mt19937 random(3);
  for (const int64_t length : {0, 1, 2, 15, 64, 256, 2047, 2048}) {
    for (const int64_t count : {0, 5, 333, 4001}) {
      check_search<float>(random, length, count, random() % 2 == 0);
      check_search<double>(random, length, count, random() % 2 == 0);
      check_search<int64_t>(random, length, count, random() % 2 == 0);
      check_search<uint8_t>(random, length, count, random() % 2 == 0);
    }
  }
}

}  // namespace
}  // namespace symtrace::rt
