#include "runtime/tasks/encoders/batches.h"

#include <algorithm>
#include <numeric>
#include <random>

#include "tests/unit/catch.h"

using namespace symtrace::tasks;
using Sizes = std::vector<size_t>;

TEST_CASE("a batch ends at each of its bounds") {
  const Sizes lengths{90, 10, 10, 9, 8, 8, 0, 0};
  CHECK(batch_sizes(lengths, {3, 1000, 1000}) == Sizes{3, 3, 2});
  CHECK(batch_sizes(lengths, {99, 40, 1000}) == Sizes{1, 4, 3});
  CHECK(batch_sizes(lengths, {99, 1000, 0}) == Sizes{1, 2, 1, 2, 2});
}

TEST_CASE("batches hold every text once, within the bounds") {
  std::mt19937 random(0);
  for (int round = 0; round < 300; ++round) {
    Sizes lengths(random() % 60);
    std::ranges::generate(lengths, [&] { return random() % 50; });
    std::ranges::sort(lengths, std::greater());
    const BatchBounds bounds{1 + random() % 20, 1 + random() % 200, random() % 30};
    auto first = lengths.begin();
    for (const size_t size : batch_sizes(lengths, bounds)) {
      REQUIRE(size - 1 < std::min<size_t>(bounds.texts, lengths.end() - first));
      CHECK((size == 1 || size * *first <= bounds.tokens));
      CHECK(size * *first - std::accumulate(first, first + size, size_t{0}) <= bounds.padding);
      first += size;
    }
    CHECK(first == lengths.end());
  }
}
