// Checks a kernel that hands its result to an epilogue.
#pragma once

#include <cmath>
#include <vector>

#include "runtime/common/extensions.h"
#include "tests/unit/kernels/buffers.h"

namespace symtrace::rt {

/// Whether this test can call AMX's kernels, which leave a few rows to VNNI.
inline bool runs_amx([[maybe_unused]] Extension extension) {
#if defined(SYMTRACE_EMULATES_AMX)
  return has(Extension::Avx512Vnni);
#else
  return has(extension);
#endif
}

/// An epilogue that adds each block to a matrix, so that one given twice shows.
struct Collector {
  int64_t columns;
  mutable std::vector<float> values;

  Epilogue epilogue() const {
    return {[](const void* erased, const Block& block) {
              const auto& self = *static_cast<const Collector*>(erased);
              for (int64_t row = 0; row < block.rows; ++row) {
                for (int64_t column = 0; column < block.columns; ++column) {
                  self.values.at((block.first_row + row) * self.columns + block.first_column +
                                 column) +=
                      static_cast<const float*>(block.data)[row * block.stride + column];
                }
              }
            },
            this};
  }
};

/// Runs `kernel` as for one thread and for five, and holds the results against `expected`.
template <class Kernel, class Arguments, class Expected>
void check_product(Kernel kernel, Arguments arguments, int64_t rows, int64_t columns,
                   Expected expected, int64_t scratch_bytes = kProductScratchBytes) {
  std::vector<std::vector<float>> results;
  for (const int32_t threads : {1, 5}) {
    const Collector collector{columns, std::vector<float>(rows * columns)};
    arguments.epilogue = collector.epilogue();
    kernel(FakeWorkers(threads, scratch_bytes).get(), arguments);
    results.push_back(collector.values);
  }
  REQUIRE((results[0] == results[1]));
  int64_t wrong = 0;
  for (int64_t index = 0; index < rows * columns; ++index) {
    wrong += static_cast<int>(
        !(std::abs(results[0][index] - expected(index / columns, index % columns)) < 1e-4));
  }
  REQUIRE(wrong == 0);
}

inline int64_t packed_index(int64_t depth, int64_t row, int64_t column) {
  return (column / kPanel * depth + row) * kPanel + column % kPanel;
}

}  // namespace symtrace::rt
