#include <algorithm>
#include <bit>
#include <cmath>
#include <limits>
#include <random>
#include <vector>

#include "runtime/simd/vector_math.h"
#include "tests/unit/catch.h"

namespace symtrace::rt {
namespace {

constexpr int kSamples = 1000;

template <class T>
using Register = decltype(math::in_every_lane(T{}));

template <class T>
using BitsOf = std::conditional_t<sizeof(T) == 4, uint32_t, uint64_t>;

/// A function of one operand ignores the second.
template <class T>
struct Subject {
  const char* name;
  Register<T> (*on_vectors)(Register<T>, Register<T>);
  T (*on_scalars)(T, T);
  long double (*exact)(long double, long double);
  double allowed;  // in units of the last place
};

/// With their neighbours and their negatives: where C has a rule, or a method or a range ends.
template <class T>
std::vector<T> edges() {
  using Limits = std::numeric_limits<T>;
  std::vector<T> values = {Limits::quiet_NaN()};
  for (const T edge : std::initializer_list<T>{0,
                                               0.25,
                                               0.5,
                                               0.75,
                                               1,
                                               1.5,
                                               2,
                                               3,
                                               8,
                                               40,
                                               0x1p13,
                                               0x1p18,
                                               0x1p22,
                                               0x1p24,
                                               0x1p40,
                                               0x1p53,
                                               0x1p60,
                                               Limits::min(),
                                               Limits::max(),
                                               std::log(Limits::max()),
                                               std::acosh(Limits::max()),
                                               std::log(Limits::denorm_min()),
                                               std::sqrt(Limits::max()),
                                               std::sqrt(Limits::min())}) {
    for (const T near :
         {std::nextafter(edge, T{0}), edge, std::nextafter(edge, Limits::infinity())}) {
      values.insert(values.end(), {near, -near});
    }
  }
  return values;
}

/// Any bits at all, numbers of everyday sizes, and those next to 1 and to multiples of pi/2.
template <class T>
std::vector<T> samples(unsigned seed) {
  std::mt19937_64 random(seed);
  std::uniform_real_distribution<double> unit(-1, 1);
  std::vector<T> values;
  for (int sample = 0; sample < kSamples; ++sample) {
    const auto any = std::bit_cast<T>(static_cast<BitsOf<T>>(random()));
    values.push_back(std::isnan(any) ? 0 : any);
    for (const double size : {1, 4, 30, 110, 750}) {
      values.push_back(static_cast<T>(size * unit(random)));
    }
    const double tiny = std::ldexp(unit(random), -static_cast<int>(random() % 50));
    const long double quarters = std::round(std::exp2(std::abs(unit(random)) * 42));
    values.insert(values.end(), {static_cast<T>(tiny), static_cast<T>(1 + tiny),
                                 static_cast<T>(quarters * std::acos(0.0L)),
                                 static_cast<T>(std::round(20 * unit(random)))});
  }
  std::shuffle(values.begin(), values.end(), random);
  return values;
}

/// Infinite for a wrong NaN, a wrong sign, or an infinity or a zero that should be exact.
template <class T>
double error_in_places(T found, long double wanted) {
  using Limits = std::numeric_limits<T>;
  if (std::isnan(wanted) || std::isnan(found)) {
    return std::isnan(wanted) && std::isnan(found) ? 0 : INFINITY;
  }
  const auto rounded = static_cast<T>(wanted);
  if (std::signbit(found) != std::signbit(wanted)) {
    return INFINITY;
  }
  if (found == rounded || wanted == 0 || std::isinf(rounded) || std::isinf(found)) {
    return found == rounded ? 0 : INFINITY;
  }
  const int exponent = std::max(std::ilogb(wanted), Limits::min_exponent - 1);
  return static_cast<double>(std::ldexp(std::abs(found - wanted), Limits::digits - 1 - exponent));
}

template <class T>
void check(const Subject<T>& subject, const std::vector<T>& a, const std::vector<T>& b) {
  constexpr size_t kCount = math::kCount<Register<T>>;
  double worst = 0;
  size_t worst_at = 0;
  int unlike_scalar = 0;
  for (size_t first = 0; first < a.size(); first += kCount) {
    const size_t count = std::min(kCount, a.size() - first);
    Register<T> left{};
    Register<T> right{};
    __builtin_memcpy(&left, &a[first], count * sizeof(T));
    __builtin_memcpy(&right, &b[first], count * sizeof(T));
    const Register<T> found = subject.on_vectors(left, right);
    for (size_t lane = 0, at = first; lane < count; ++lane, ++at) {
      const double error = error_in_places<T>(found[lane], subject.exact(a[at], b[at]));
      worst_at = error > worst ? at : worst_at;
      worst = std::max(worst, error);
      unlike_scalar +=
          error_in_places<T>(found[lane], subject.on_scalars(a[at], b[at])) > 0 ? 1 : 0;
    }
  }
  CAPTURE(subject.name, sizeof(T), a[worst_at], b[worst_at]);
  CHECK(worst <= subject.allowed);
  CHECK(unlike_scalar == 0);
}

#define SUBJECT(name, exact, allowed, ...)                                                    \
  Subject<T> {                                                                                \
#name, [](Register<T> a, [[maybe_unused]] Register<T> b) { return fn::name(__VA_ARGS__); }, \
        [](T a, [[maybe_unused]] T b) { return fn::name(__VA_ARGS__); },                \
        [](long double a, [[maybe_unused]] long double b) -> long double { return exact; }, allowed \
  }
#define UNARY(name, allowed) SUBJECT(name, std::name(a), allowed, a)
#define BINARY(name, exact, allowed) SUBJECT(name, exact, allowed, a, b)

TEMPLATE_TEST_CASE("functions of one operand agree with the C library", "", float, double) {
  using T = TestType;
  constexpr double kRational = sizeof(T) == 4 ? 8 : 4;
  std::vector<T> values = edges<T>();
  const std::vector<T> more = samples<T>(1);
  values.insert(values.end(), more.begin(), more.end());
  for (const Subject<T>& subject :
       {UNARY(sqrt, 0.501),     UNARY(floor, 0), UNARY(ceil, 0),  UNARY(trunc, 0),
        UNARY(rint, 0),         UNARY(logb, 0),  UNARY(exp, 2),   UNARY(expm1, 3),
        UNARY(log, 2),          UNARY(log1p, 3), UNARY(log2, 3),  UNARY(log10, 1),
        UNARY(sin, 3),          UNARY(cos, 3),   UNARY(tan, 5),   UNARY(asin, 3),
        UNARY(acos, 2),         UNARY(atan, 3),  UNARY(sinh, 4),  UNARY(cosh, 3),
        UNARY(tanh, kRational), UNARY(asinh, 4), UNARY(acosh, 4), UNARY(atanh, 4),
        UNARY(erf, kRational),  UNARY(erfc, 6),  UNARY(lgamma, 6)}) {
    check(subject, values, values);
  }
}

TEMPLATE_TEST_CASE("functions of two operands agree with the C library", "", float, double) {
  using T = TestType;
  std::vector<T> left = samples<T>(2);
  std::vector<T> right = samples<T>(3);
  const std::vector<T> values = edges<T>();
  for (const T a : values) {
    left.insert(left.end(), values.size(), a);
    right.insert(right.end(), values.begin(), values.end());
  }
  for (const Subject<T>& subject :
       {BINARY(copysign, std::copysign(a, b), 0), BINARY(remainder, std::fmod(a, b), 0),
        BINARY(nextafter, std::nextafter(static_cast<T>(a), static_cast<T>(b)), 0),
        BINARY(hypot, std::hypot(a, b), 2), BINARY(atan2, std::atan2(a, b), 3),
        BINARY(power, std::pow(a, b), 2)}) {
    check(subject, left, right);
  }
}

TEMPLATE_TEST_CASE("a power stays accurate up to overflow and underflow", "", float, double) {
  using T = TestType;
  std::mt19937 random(4);
  std::uniform_real_distribution<T> base(0.5, 2);
  std::uniform_real_distribution<T> logarithm(std::log(std::numeric_limits<T>::denorm_min()),
                                              std::log(std::numeric_limits<T>::max()));
  std::vector<T> bases;
  std::vector<T> exponents;
  for (int sample = 0; sample < 4 * kSamples; ++sample) {
    bases.push_back(base(random));
    exponents.push_back(logarithm(random) / std::log(bases.back()));
  }
  check(BINARY(power, std::pow(a, b), 2), bases, exponents);
}

TEMPLATE_TEST_CASE("results that are whole numbers or limits are exact", "", float, double) {
  using T = TestType;
  using Limits = std::numeric_limits<T>;
  int wrong = 0;
  for (int n = Limits::min_exponent - Limits::digits; n < Limits::max_exponent; ++n) {
    wrong += fn::power(T{2}, static_cast<T>(n)) == std::ldexp(T{1}, n) ? 0 : 1;
    wrong += fn::log2(std::ldexp(T{1}, n)) == static_cast<T>(n) ? 0 : 1;
  }
  for (int base = -1000; base <= 1000; ++base) {
    T power = 1;
    for (int n = 0; n < 64 && std::abs(power) < 1 / Limits::epsilon(); ++n) {
      wrong += fn::power(static_cast<T>(base), static_cast<T>(n)) == power ? 0 : 1;
      wrong += base != 10 || fn::log10(power) == static_cast<T>(n) ? 0 : 1;
      power *= static_cast<T>(base);
    }
  }
  CHECK(wrong == 0);
  CHECK(fn::exp(T{0}) == 1);
  CHECK(fn::cos(T{0}) == 1);
  CHECK(fn::cosh(T{0}) == 1);
  CHECK(fn::erfc(T{0}) == 1);
  CHECK(fn::hypot(T{3}, T{4}) == 5);
  for (const T large : {T{20}, T{1e10}, Limits::max(), Limits::infinity()}) {
    CHECK(fn::tanh(-large) == -1);
    CHECK(fn::erf(large) == 1);
    CHECK(fn::expm1(-2 * large) == -1);
  }
}

TEST_CASE("the exponential of a softmax is exp, or 0 where that is not normal") {
  int wrong = 0;
  for (const float sample : samples<float>(5)) {
    const float x = -std::abs(sample);
    wrong += fn::exp_of_negative(splat(x))[0] == (x < -87 ? 0 : fn::exp(x)) ? 0 : 1;
  }
  CHECK(wrong == 0);
  CHECK(fn::exp_of_negative(splat(-INFINITY))[0] == 0);
  CHECK(std::isnan(fn::exp_of_negative(splat(NAN))[0]));
}

}  // namespace
}  // namespace symtrace::rt
