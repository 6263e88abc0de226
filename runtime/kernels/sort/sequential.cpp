#include "runtime/kernels/sort/sequential.h"

#include <cstring>

#include "runtime/call/arena.h"
#include "runtime/reference/access.h"

namespace symtrace::rt::threaded {
namespace {

using reference::Arguments;
using reference::count_of;
using reference::elements;
using reference::Split;
using reference::Tensor;

/// How many neighbouring lines advance together, so that memory is read in order.
constexpr int64_t kLinesAtOnce = 256;

/// Calls `work(outer, first, count)` for each bundle of lines of `split`.
template <class Work>
void for_each_bundle(const Workers& workers, const Split& split, int64_t steps, const Work& work) {
  const int64_t bundles = ceil_div(split.inner, kLinesAtOnce);
  for_each_unit(workers, split.outer * bundles,
                4.0 * static_cast<double>(split.outer * split.inner) * static_cast<double>(steps),
                [&](int64_t unit) {
                  const int64_t first = unit % bundles * kLinesAtOnce;
                  work(unit / bundles, first, smaller(kLinesAtOnce, split.inner - first));
                });
}

/// Keeps the choice of combiner out of the inner loop for the usual one.
template <class T, class Body>
void with_combiner(Combiner how, const Body& body) {
  if (how == Combiner::Sum) {
    body([](T a, T b) { return fn::add(a, b); });
  } else {
    body([how](T a, T b) { return reference::combine(how, a, b); });
  }
}

/// Its order as a signed integer is the order of the keys, with NaN last and both zeros equal.
template <class T>
int32_t sortable(T key) {
  if constexpr (std::is_floating_point_v<T>) {
    const auto bits = __builtin_bit_cast(int32_t, key + 0.0F);
    return key != key ? INT32_MAX : (bits < 0 ? bits ^ INT32_MAX : bits);
  } else {
    return key;
  }
}

template <class T>
struct Complex {
  T real;
  T imaginary;

  Complex operator+(Complex other) const {
    return {real + other.real, imaginary + other.imaginary};
  }
  Complex operator*(Complex other) const {
    return {real * other.real - imaginary * other.imaginary,
            real * other.imaginary + imaginary * other.real};
  }
};

/// Cooley and Tukey's recursion, on every `step`-th element of `from` and of `roots`.
template <class T>
void transform(Complex<T>* to, const Complex<T>* from, int64_t length, int64_t step,
               const Complex<T>* roots) {
  constexpr int64_t kLargestRadix = 61;
  const auto directly = [&](Complex<T>* out, int64_t out_step, const Complex<T>* in,
                            int64_t in_step, int64_t count) {
    const int64_t root_step = length / count * step;
    for (int64_t k = 0; k < count; ++k) {
      Complex<T> sum = in[0];
      for (int64_t i = 1, power = k; i < count; ++i, power += power + k < count ? k : k - count) {
        sum = sum + in[i * in_step] * roots[power * root_step];
      }
      out[k * out_step] = sum;
    }
  };
  int64_t radix = 2;
  while (radix <= kLargestRadix && length % radix != 0) {
    ++radix;
  }
  if (radix > kLargestRadix || radix == length) {
    return directly(to, 1, from, step, length);
  }
  const int64_t part = length / radix;
  for (int64_t i = 0; i < radix; ++i) {
    transform(to + i * part, from + i * step, part, step * radix, roots);
  }
  for (int64_t k = 0; k < part; ++k) {
    Complex<T> turned[kLargestRadix];
    for (int64_t i = 0; i < radix; ++i) {
      turned[i] = to[i * part + k] * roots[i * k * step];
    }
    directly(to + k, part, turned, 1, radix);
  }
}

}  // namespace

void scan(const Workers& workers, const Arguments& arguments) {
  const Tensor* tensors = arguments.tensors;
  const Split split(tensors[0], arguments.attributes[1]);
  with_storage_type(tensors[0].dtype, [&]<class T>(T) {
    if constexpr (std::is_arithmetic_v<T>) {
      for_each_bundle(workers, split, split.extent,
                      [&](int64_t outer, int64_t first, int64_t count) {
                        with_combiner<Total<T>>(
                            static_cast<Combiner>(arguments.attributes[0]), [&](auto combine) {
                              Total<T> totals[kLinesAtOnce];
                              for (int64_t i = 0; i < split.extent; ++i) {
                                const int64_t at = (outer * split.extent + i) * split.inner + first;
                                for (int64_t line = 0; line < count; ++line) {
                                  const T next = elements<T>(tensors[1])[at + line];
                                  totals[line] = i == 0 ? next : combine(totals[line], next);
                                  elements<T>(tensors[0])[at + line] = static_cast<T>(totals[line]);
                                }
                              }
                            });
                      });
    }
  });
}

void argsort(const Workers& workers, const Arguments& arguments) {
  constexpr double kWorkPerKey = 64;
  const Tensor* tensors = arguments.tensors;
  const int64_t count = tensors[0].shape[tensors[0].rank - 1];
  const int64_t length = tensors[1].shape[tensors[1].rank - 1];
  const bool descending = arguments.attributes[0] != 0;
  with_storage_type(tensors[1].dtype, [&]<class Storage>(Storage) {
    for_each_unit(workers, floor_div(count_of(tensors[0]), count),
                  kWorkPerKey * static_cast<double>(count_of(tensors[1])), [&](int64_t row) {
                    const Storage* keys = elements<Storage>(tensors[1]) + row * length;
                    int64_t* order = elements<int64_t>(tensors[0]) + row * count;
                    if constexpr (sizeof(Storage) <= 4) {
                      if (count == length &&
                          length <= UINT32_MAX) {  // each key and its place make one integer
                        for (int64_t i = 0; i < length; ++i) {
                          const int32_t key = sortable(widen(keys[i]));
                          order[i] = int64_t{descending ? ~key : key} << 32U | i;
                        }
                        std::sort(order, order + length);
                        std::for_each(order, order + length,
                                      [](int64_t& packed) { packed &= UINT32_MAX; });
                        return;
                      }
                    }
                    reference::order_first(keys, length, descending, order, count);
                  });
  });
}

void scatter(const Workers& workers, const Arguments& arguments) {
  const Tensor* tensors = arguments.tensors;
  const int64_t axis = arguments.attributes[0];
  const auto how = static_cast<Combiner>(arguments.attributes[1]);
  const int64_t axes = arguments.tensor_count - 3;
  const Split split(tensors[0], axis, axes);
  const int64_t picks = split.extent == 0 ? 0 : count_of(tensors[3]);
  copy_bytes(elements<char>(tensors[0]), tensors[1].data,
             count_of(tensors[0]) * size_of(tensors[0].dtype));
  with_storage_type(tensors[0].dtype, [&]<class Storage>(Storage) {
    // Two picks may meet, so each thread takes all of them, for its own lines.
    for_each_bundle(workers, split, picks, [&](int64_t outer, int64_t first, int64_t count) {
      for (int64_t pick = 0; pick < picks; ++pick) {
        int64_t position = outer;
        for (int64_t i = 0; i < axes; ++i) {
          const int64_t extent = tensors[0].shape[axis + i];
          const int64_t index = elements<int64_t>(tensors[3 + i])[pick];
          position = position * extent + wrapped_index(index, extent);
        }
        Storage* to = elements<Storage>(tensors[0]) + position * split.inner + first;
        const Storage* from =
            elements<Storage>(tensors[2]) + (outer * picks + pick) * split.inner + first;
        if (how == Combiner::Replace) {
          std::copy_n(from, count, to);
          continue;
        }
        with_combiner<Total<Storage>>(how, [&](auto combine) {
          for (int64_t i = 0; i < count; ++i) {
            to[i] = from_total<Storage>(combine(widen(to[i]), widen(from[i])));
          }
        });
      }
    });
  });
}

void true_positions(const Workers& /*workers*/, const Arguments& arguments) {
  const int64_t count = arguments.tensors[0].shape[0];
  int64_t* positions = elements<int64_t>(arguments.tensors[0]);
  const Bool* mask = elements<Bool>(arguments.tensors[1]);
  int64_t found = 0;
  for (int64_t i = 0; i < arguments.tensors[1].shape[0] && found < count; ++i) {
    positions[found] = i;  // without a branch on the mask, which cannot be predicted
    found += static_cast<int64_t>(widen(mask[i]));
  }
  std::fill(positions + found, positions + count, 0);
}

void fourier(const Workers& workers, const Arguments& arguments) {
  constexpr double kWorkPerElement = 128;
  const Tensor* tensors = arguments.tensors;
  const int64_t length = tensors[2].shape[0];
  const auto run = [&]<class T>(T) {
    for_each_unit(workers, floor_div(count_of(tensors[0]), 2 * length),
                  kWorkPerElement * static_cast<double>(count_of(tensors[0])), [&](int64_t row) {
                    transform(elements<Complex<T>>(tensors[0]) + row * length,
                              elements<Complex<T>>(tensors[1]) + row * length, length, 1,
                              elements<Complex<T>>(tensors[2]));
                  });
  };
  tensors[0].dtype == DType::F32 ? run(float{}) : run(double{});
}

}  // namespace symtrace::rt::threaded
