// Measures the machine's two ceilings on two threads, and beside each the matrix product at the
// shapes of BERT-base and SmolLM2, and products of a few rows by quantised weights.
#include <algorithm>
#include <chrono>
#include <cstdio>
#include <memory>
#include <string_view>
#include <vector>

#include "runtime/kernels/micro/tile.h"
#include "runtime/kernels/quantized/quantized.h"
#include "runtime/loader/thread_pool.h"
#include "runtime/platform/huge_pages.h"
#include "runtime/platform/topology.h"

namespace symtrace::rt {
namespace {

constexpr int kThreads = 2;
constexpr int64_t kStreamed = int64_t{1} << 27;  // floats: far more than any cache

float* floats(int64_t count) {
  auto* memory = new (std::align_val_t(kAlignment)) float[count];
  ask_for_huge_pages(memory, 4 * count);  // as the loader does for weights
  std::fill_n(memory, count, 0.502F);
  return memory;
}

template <class Action>
double seconds_for(const Action& action) {
  const auto start = std::chrono::steady_clock::now();
  action();
  return std::chrono::duration<double>(std::chrono::steady_clock::now() - start).count();
}

double median(std::vector<double> values) {
  std::sort(values.begin(), values.end());
  return values[values.size() / 2];
}

/// In GFLOP/s.
double peak_arithmetic(const Workers& workers) {
  constexpr int64_t kSteps = 1 << 17;
  constexpr int64_t kTasks = 16;
  const double seconds = seconds_for([&] {
    workers.run(kThreads, kTasks, [](int64_t task, void* scratch) {
      Floats sums[kAccumulators];
      for (int64_t i = 0; i < kAccumulators; ++i) {
        sums[i] = splat(static_cast<float>(i));
      }
      const Floats factor = splat(1 / static_cast<float>(task + 2));
      for (int64_t step = 0; step < kSteps; ++step) {
#pragma GCC unroll 24
        for (Floats& sum : sums) {
          sum = multiply_add(sum, factor, factor);
        }
      }
      __builtin_memcpy(scratch, sums, sizeof sums);
    });
  });
  return 2.0 * kTasks * kSteps * kAccumulators * kLanes / seconds / 1e9;
}

/// In GB/s: the best of reading one, two and four streams on each thread, fetched ahead.
double peak_bandwidth(const Workers& workers, const float* memory) {
  constexpr int64_t kTasks = 64;
  constexpr int64_t kLead = 1536;
  double best = 0;
  for (const int64_t streams : {1, 2, 4}) {
    const int64_t length = kStreamed / kTasks / streams;
    const int64_t lead = kLead / streams;
    const double seconds = seconds_for([&] {
      workers.run(kThreads, kTasks, [&](int64_t task, void* scratch) {
        Vector<int32_t> seen = {};
        for (int64_t at = 0; at < length; at += kPanel) {
          for (int64_t stream = 0; stream < streams; ++stream) {
            const float* const line = memory + (task * streams + stream) * length + at;
            __builtin_prefetch(line + lead);
            seen |= __builtin_bit_cast(Vector<int32_t>, load(line));
          }
        }
        store(static_cast<int32_t*>(scratch), seen);
      });
    });
    best = std::max(best, 4.0 * kStreamed / seconds / 1e9);
  }
  return best;
}

/// In GFLOP/s. As in a model, each product has weights of its own, which come from memory.
double product_speed(const Workers& workers, const float* memory, int64_t rows, int64_t depth,
                     int64_t columns, int64_t products) {
  constexpr int64_t kLargest = 512 * 3072;
  static float* const left = floats(kLargest);
  static float* const result = floats(kLargest);
  static int64_t next = 0;
  const auto copy = [](const void* width, const Block& block) {
    for (int64_t row = 0; row < block.rows; ++row) {
      __builtin_memcpy(result + (block.first_row + row) * *static_cast<const int64_t*>(width) +
                           block.first_column,
                       static_cast<const float*>(block.data) + row * block.stride,
                       block.columns * sizeof(float));
    }
  };
  const double seconds = seconds_for([&] {
    for (int64_t done = 0; done < products; ++done, next += depth * columns) {
      next = next + depth * columns > kStreamed ? 0 : next;
      packed_product<float>(workers, {0,
                                      {},
                                      rows,
                                      depth,
                                      columns,
                                      {left, DType::F32, {depth, 1}},
                                      {memory + next, DType::F32, {}},
                                      {copy, &columns}});
    }
  });
  return 2.0 * static_cast<double>(products * rows * depth * columns) / seconds / 1e9;
}

/// The kernel that a library would choose on this CPU, short of AMX.
template <int kBits>
ProductKernel best_dot_product() {
#if defined(__AVX2__)
  if (has(kLanes == 16 ? Extension::Avx512Vnni : Extension::AvxVnni)) {
    return dot_product<Dot::Vnni, kBits>;
  }
#endif
  return dot_product<Dot::Narrow, kBits>;
}

struct Streamed {
  const char* name;
  ProductKernel kernel;
  int64_t bits;
  bool takes_runs;
};

/// In GB/s of weights. Integers take as long whatever their values, and the bytes of `memory` are
/// normal numbers as scales.
double streaming_speed(const Workers& workers, const float* memory, const Streamed& form,
                       int64_t rows, int64_t depth, int64_t columns) {
  const Packing packing{form.bits, 8 * form.bits, sizeof(BFloat16), depth};
  const int64_t bytes = columns / kPanel * packing.panel_bytes();
  const int64_t products = 4 * kStreamed / bytes;
  const int64_t row_bytes = depth / Run::kLength * int64_t{sizeof(Run)};
  MatMulArguments arguments{.rows = rows,
                            .depth = depth,
                            .columns = columns,
                            .left = form.takes_runs ? Strided{memory, DType::U8, {row_bytes, 1}}
                                                    : Strided{memory, DType::F32, {depth, 1}},
                            .epilogue = {[](const void*, const Block&) {}, nullptr},
                            .packing = packing};
  const double seconds = seconds_for([&] {
    for (int64_t done = 0; done < products; ++done) {
      arguments.right = {memory + done * bytes / 4, DType::U8};
      form.kernel(workers, arguments);
    }
  });
  return static_cast<double>(products * bytes) / seconds / 1e9;
}

void report_streams(const Workers& workers, const float* memory) {
  constexpr int kRounds = 5;
  const Streamed forms[] = {{"int8", best_dot_product<8>(), 8, true},
                            {"int6", best_dot_product<6>(), 6, true},
                            {"int5", best_dot_product<5>(), 5, true},
                            {"int4", best_dot_product<4>(), 4, true},
                            {"int8, f32 activations", widened_product<8>, 8, false},
                            {"int4, f32 activations", widened_product<4>, 4, false}};
  std::puts("\n| weights | depth, columns | ceiling, GB/s | 1 row | 2 | 4 | 8 |");
  std::puts("| --- | --- | --- | --- | --- | --- | --- |");
  for (const Streamed& form : forms) {
    for (const auto& [depth, columns] : {std::pair<int64_t, int64_t>{576, 3072}, {2048, 8192}}) {
      std::vector<double> peaks;
      std::vector<double> shares[4];
      for (int round = 0; round < kRounds; ++round) {
        peaks.push_back(peak_bandwidth(workers, memory));
        for (int power = 0; power < 4; ++power) {
          shares[power].push_back(
              streaming_speed(workers, memory, form, 1 << power, depth, columns) / peaks.back());
        }
      }
      std::printf("| %s | %ld, %ld | %.0f |", form.name, depth, columns, median(peaks));
      for (const std::vector<double>& each : shares) {
        std::printf(" %.0f%% |", 100 * median(each));
      }
      std::puts("");
    }
  }
}

/// With `--limits`, only the ceilings are printed, as JSON.
void report(bool only_limits) {
  constexpr int kRounds = 21;
  Team team(kThreads);
  cpu_set_t cpus;
  sched_getaffinity(0, sizeof cpus, &cpus);
  const auto run = [](void* self, int64_t count, symtrace_task task, void* closure) {
    static_cast<Team*>(self)->run(kThreads, count, task, closure);
  };
  const Host host{.self = &team,
                  .parallel_for = run,
                  .workers = kThreads,
                  .l1_bytes = read_cache(1, cpus).share(kThreads),
                  .l2_bytes = read_cache(2, cpus).share(kThreads)};
  const Workers workers(host, floats(kThreads * kProductScratchBytes / 4), kProductScratchBytes);
  const float* memory = floats(kStreamed);
  if (only_limits) {
    std::vector<double> peaks(kRounds);
    std::generate(peaks.begin(), peaks.end(), [&] { return peak_arithmetic(workers); });
    std::printf("[%.1f, %.1f]\n", median(peaks), peak_bandwidth(workers, memory));
    return;
  }
  std::puts("| rows, depth, columns | measured | ceiling | share |\n| --- | --- | --- | --- |");
  for (const int64_t rows : {128, 384, 1}) {
    for (const auto& [depth, columns] : {std::pair<int64_t, int64_t>{768, 768},
                                         {768, 3072},
                                         {3072, 768},
                                         {576, 576},
                                         {576, 1536},
                                         {1536, 576}}) {
      std::vector<double> speeds;
      std::vector<double> peaks;
      for (int round = 0; round < (rows == 1 ? kRounds / 4 : kRounds); ++round) {
        peaks.push_back(rows == 1 ? peak_bandwidth(workers, memory) : peak_arithmetic(workers));
        // One row does two operations for each four bytes.
        speeds.push_back(product_speed(workers, memory, rows, depth, columns,
                                       rows == 1 ? kStreamed / 2 / depth / columns : 4) *
                         (rows == 1 ? 2 : 1));
      }
      std::printf("| %ld, %ld, %ld | %.1f | %.1f %s | %.0f%% |\n", rows, depth, columns,
                  median(speeds), median(peaks), rows == 1 ? "GB/s" : "GFLOP/s",
                  100 * median(speeds) / median(peaks));
    }
  }
  report_streams(workers, memory);
}

}  // namespace
}  // namespace symtrace::rt

int main(int argc, char** argv) {
  symtrace::rt::report(argc > 1 && std::string_view(argv[1]) == "--limits");
}
