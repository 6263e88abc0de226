#include "runtime/kernels/fft/spectrum.h"

#include <complex>
#include <cstring>
#include <numbers>
#include <vector>

#include "tests/unit/kernels/buffers.h"

namespace symtrace::rt {
namespace {

template <class T>
int64_t scratch_for(int64_t length) {
  using Needs = SpectrumScratch;
  const int64_t numbers = is_smooth(length) ? Needs::kPerSmoothElement : Needs::kPerElement;
  return round_up(Needs::kFixed + Needs::kPerShortElement * smaller(length, Needs::kShortLength) +
                      numbers * length * int64_t{sizeof(T)},
                  kAlignment);
}

/// Element k of the transform of a dense [outer, length, inner], by the definition.
template <class T>
std::complex<double> by_definition(const SpectrumArguments<T>& given, const T* signal, int64_t k) {
  const int64_t length = given.length;
  const auto weight = [&](int64_t at) {
    return double{given.scale} * (given.window != nullptr ? given.window[at] : 1);
  };
  const bool to_real = given.real_side == RealSide::Result;
  std::complex<double> sum;
  for (int64_t at = 0; at < length; ++at) {
    const bool is_mirrored = to_real && 2 * at > length;
    const T* parts = signal + (is_mirrored ? length - at : at) * given.input_step;
    const double imaginary = given.real_side == RealSide::Input ? 0 : parts[1];
    const double turns = static_cast<double>(at * k % length) / static_cast<double>(length);
    sum += std::complex<double>(parts[0], is_mirrored ? -imaginary : imaginary) *
           std::polar(1.0, (given.is_inverse ? 2 : -2) * std::numbers::pi * turns) *
           (to_real ? 1 : weight(at));
  }
  return to_real ? sum.real() * weight(k) : sum;
}

/// Transforms the middle axis of [outer, length, inner], and checks a sample of the results.
template <class T>
void check(std::mt19937& random, int64_t outer, int64_t length, int64_t inner, RealSide side) {
  const int64_t read = side == RealSide::Result ? length / 2 + 1 : length;
  const int64_t written = side == RealSide::Input ? length / 2 + 1 : length;
  const int64_t in_parts = side == RealSide::Input ? 1 : 2;
  const int64_t out_parts = side == RealSide::Result ? 1 : 2;
  const int64_t count = outer * written * inner * out_parts;
  const Fenced<T> input(outer * read * inner * in_parts, random);
  const Fenced<T> window(length, random);
  const Fenced<T> result(count);
  const Fenced<T> threaded(count);
  SpectrumArguments<T> given{result.data(),
                             input.data(),
                             length,
                             side,
                             random() % 2 == 0,
                             0.75,
                             random() % 2 == 0 ? window.data() : nullptr,
                             inner * in_parts,
                             inner * out_parts,
                             nullptr,
                             0,
                             inner == 1 ? 1 : 2,
                             {{outer, read * inner * in_parts, written * inner * out_parts},
                              {inner, in_parts, out_parts}}};
  CAPTURE(sizeof(T), outer, length, inner, static_cast<int>(side), given.is_inverse);
  spectrum(FakeWorkers(1, scratch_for<T>(length)).get(), given);
  given.result = threaded.data();
  spectrum(FakeWorkers(3, scratch_for<T>(length)).get(), given);
  REQUIRE(std::memcmp(result.data(), threaded.data(), count * sizeof(T)) == 0);
  const double bound = 16 * std::numeric_limits<T>::epsilon() * std::sqrt(length);
  for (int64_t sample = 0; sample < (length < 2000 ? 24 : 6); ++sample) {
    const int64_t signal = sample == 0 ? outer * inner - 1 : random() % (outer * inner);
    const int64_t k = sample < 3 ? (written - 1) * sample / 2 : random() % written;
    const int64_t at = ((signal / inner * written + k) * inner + signal % inner) * out_parts;
    const T* start = input.data() + (signal / inner * read * inner + signal % inner) * in_parts;
    const std::complex<double> found(result[at], out_parts == 2 ? result[at + 1] : 0);
    CAPTURE(signal, k);
    REQUIRE(std::abs(found - by_definition(given, start, k)) < (sizeof(T) == 8 ? 4 : 1) * bound);
  }
}

void check_all(std::mt19937& random, int64_t outer, int64_t length, int64_t inner) {
  for (const RealSide side : {RealSide::Neither, RealSide::Input, RealSide::Result}) {
    check<float>(random, outer, length, inner, side);
    check<double>(random, outer, length, inner, side);
  }
}

TEST_CASE("a batch of signals is transformed at any length") {
  std::mt19937 random(1);
  for (int64_t length = 1; length <= 36; ++length) {
    check_all(random, pick(random, {1, 3, 17}), length, pick(random, {1, 1, 2, 5, 33}));
  }
  for (const int64_t length : {64, 97, 101, 202, 343, 400, 1024, 1031, 1155}) {
    check_all(random, 19, length, 1);
    check_all(random, 2, length, 9);
  }
}

TEST_CASE("a long signal is transformed at any length") {
  std::mt19937 random(2);
  for (const int64_t length : {257, 258, 514, 582, 1000, 4099, 9409, 32768}) {
    check_all(random, 1, length, 1);
  }
  check_all(random, 1, 1030, 2);
  check<float>(random, 7, 20011, 1, RealSide::Input);
}

TEST_CASE("frames are read where they start, and never outside the signal") {
  std::mt19937 random(3);
  constexpr int64_t kLength = 20;
  const Fenced<float> signal(50, random);
  const int64_t starts[] = {0, 7, 30, 31, -4};
  const int64_t clamped[] = {0, 7, 30, 30, 0};
  const Fenced<float> result(11 * 5 * 2);
  const SpectrumArguments<float> given{result.data(),
                                       signal.data(),
                                       kLength,
                                       RealSide::Input,
                                       false,
                                       1,
                                       nullptr,
                                       1,
                                       10,
                                       starts,
                                       30,
                                       1,
                                       {{5, 1, 2}}};
  spectrum(FakeWorkers(1, scratch_for<float>(kLength)).get(), given);
  for (int64_t at = 0; at < 11 * 5; ++at) {
    const std::complex<double> found(result[2 * at], result[2 * at + 1]);
    REQUIRE(std::abs(found - by_definition(given, signal.data() + clamped[at % 5], at / 5)) < 1e-5);
  }
}

TEST_CASE("the root of unity may be any") {
  std::mt19937 random(4);
  constexpr int64_t kLength = 12;
  const Fenced<double> input(2 * kLength, random);
  const auto* elements = reinterpret_cast<const std::complex<double>*>(input.data());
  for (int64_t power = 0; power < kLength; ++power) {
    std::vector<std::complex<double>> roots;
    for (int64_t k = 0; k < kLength; ++k) {
      roots.push_back(std::polar(1.0, 2 * std::numbers::pi * double(power * k) / kLength));
    }
    const Fenced<double> result(2 * kLength);
    fourier(FakeWorkers(1, scratch_for<double>(kLength)).get(), result.data(), input.data(),
            reinterpret_cast<const double*>(roots.data()), 1, kLength);
    for (int64_t k = 0; k < kLength; ++k) {
      std::complex<double> rest(result[2 * k], result[2 * k + 1]);
      for (int64_t at = 0; at < kLength; ++at) {
        rest -= elements[at] * roots[at * k % kLength];
      }
      REQUIRE(std::abs(rest) < 1e-12);
    }
  }
}

}  // namespace
}  // namespace symtrace::rt
