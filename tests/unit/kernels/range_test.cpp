#include "runtime/kernels/checks/range.h"

#include <algorithm>
#include <optional>

#include "tests/unit/kernels/buffers.h"

namespace symtrace::rt {
namespace {

template <class T>
std::optional<int64_t> outside(const Fenced<T>& data, int64_t count, int64_t low, int64_t high) {
  const FakeWorkers workers(3, 64);
  int64_t found = 0;
  return find_outside(workers.get(), data.data(), count, low, high, &found) ? std::optional(found)
                                                                            : std::nullopt;
}

TEMPLATE_TEST_CASE("the first element out of range is the one reported", "", int64_t, int32_t,
                   int16_t, int8_t, uint8_t) {
  using Limits = std::numeric_limits<TestType>;
  std::mt19937 random(0);
  for (const int64_t count : {1, 7, 64, 131, 16385, 600001}) {
    const Fenced<TestType> data(count);
    std::generate_n(data.data(), count, [&] { return static_cast<TestType>(3 + random() % 8); });
    CHECK(!outside(data, count, 3, 10));
    CHECK(!outside(data, count, -1000000, int64_t{1} << 40));
    CHECK(!outside(data, count, INT64_MIN, INT64_MAX));
    CHECK(outside(data, count, 1, 0) == data.data()[0]);
    CHECK(outside(data, count, (int64_t{1} << 32) + 3, (int64_t{1} << 32) + 10) == data.data()[0]);
    int64_t position = count - 1;
    for (const TestType wrong : {TestType{11}, Limits::min(), TestType{2}, Limits::max()}) {
      data.data()[position] = wrong;
      CHECK(outside(data, count, 3, 10) == wrong);
      position /= 3;
    }
  }
  CHECK(!outside(Fenced<TestType>(0), 0, 1, 0));
}

TEST_CASE("any byte but 0 is true to a check of bools") {
  constexpr int kCount = 200;
  const Fenced<Bool> data(kCount);
  std::fill_n(data.data(), kCount, Bool{2});
  CHECK(!outside(data, kCount, 1, 1));
  CHECK(outside(data, kCount, 2, 2) == 1);
  data.data()[70] = Bool{0};
  CHECK(outside(data, kCount, 1, 1) == 0);
}

}  // namespace
}  // namespace symtrace::rt
