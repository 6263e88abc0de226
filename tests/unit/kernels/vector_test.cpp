#include <cmath>

#include "runtime/simd/loops.h"
#include "tests/unit/kernels/buffers.h"

namespace symtrace::rt {
namespace {

TEST_CASE("f16 and bf16 round to the nearest value, and ties to even") {
  int wrong = 0;
  for (uint16_t bits = 0; bits < 0x7bff; ++bits) {
    const float low = widen(Float16{bits});
    const float tie = (low + widen(Float16{static_cast<uint16_t>(bits + 1)})) / 2;
    wrong += static_cast<int>(narrow<Float16>(low).bits != bits ||
                              narrow<Float16>(tie).bits != bits + bits % 2 ||
                              narrow<Float16>(-std::nextafter(tie, 0.0F)).bits != (bits | 0x8000));
  }
  CHECK(wrong == 0);
  CHECK(widen(Float16{0x3c00}) == 1);
  CHECK(widen(Float16{1}) == 0x1p-24F);
  CHECK(std::isinf(fn::convert<Float16>(65520.0F)));
  CHECK(std::isnan(fn::convert<Float16>(NAN)));
  CHECK(fn::convert<BFloat16>(splat(1.00390625F))[0] == 1);
  CHECK(fn::convert<BFloat16>(1.01171875F) == 1.015625F);
  CHECK(std::isnan(fn::convert<BFloat16>(splat(__builtin_bit_cast(float, 0x7fffffffU)))[0]));
}

TEST_CASE("a NaN at any step wins the greatest and the least of its own lane") {
  for (int spoilt = 0; spoilt < 3; ++spoilt) {
    VectorAccumulator<Combiner::Max, float> greatest;
    VectorAccumulator<Combiner::Min, float> least;
    for (int step = 0; step < 3; ++step) {
      Floats values = splat(static_cast<float>(step));
      values[1] = step == spoilt ? NAN : values[1];
      greatest.add(values);
      least.add(values);
    }
    CHECK(greatest.result()[0] == 2);
    CHECK(least.result()[0] == 0);
    CHECK(std::isnan(greatest.across_lanes()));
    CHECK(std::isnan(least.across_lanes()));
  }
}

TEST_CASE("a loop's last vector touches nothing past the end") {
  std::mt19937 random(0);
  for (int64_t count = 0; count <= 2 * kLanes + 1; ++count) {
    const Fenced<BFloat16> from(count, random);
    const Fenced<Bool> to(count);
    VectorAccumulator<Combiner::Max, float> greatest;
    for_vectors(0, count, [&](int64_t index, auto lanes) {
      store(to.data() + index, fn::less(load(from.data() + index, lanes), splat(0.0F)), lanes);
      greatest.add(load(from.data() + index, lanes) - 2.0F, lanes);
    });
    double expected = -INFINITY;
    for (int64_t index = 0; index < count; ++index) {
      REQUIRE((to[index] != 0) == (from[index] < 0));
      expected = std::max(expected, from[index] - 2);
    }
    REQUIRE(greatest.across_lanes() == static_cast<float>(expected));
  }
}

TEST_CASE("a long sum keeps its accuracy") {
  constexpr int kVectors = 1000000;
  VectorAccumulator<Combiner::Sum, float> total;
  for (int done = 0; done < kVectors; ++done) {
    total.add(splat(0.1F));
  }
  CHECK(std::abs(total.across_lanes() / (0.1 * kVectors * kLanes) - 1) < 2e-6);
}

TEST_CASE("integer division never traps") {
  CHECK(fn::divide(INT64_MIN, int64_t{-1}) == INT64_MIN);
  CHECK(fn::divide(7, 0) == 0);
  CHECK(fn::remainder(-7, 2) == -1);
}

}  // namespace
}  // namespace symtrace::rt
