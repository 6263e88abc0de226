// Times the attention of all the layers of SmolLM2-135M on two threads, in each format of a page.
#include <algorithm>
#include <chrono>
#include <cstdio>
#include <numeric>
#include <random>
#include <vector>

#include "runtime/kernels/attention/paged.h"
#include "runtime/loader/thread_pool.h"

namespace symtrace::rt {
namespace {

constexpr int kThreads = 2;
constexpr int kRounds = 7;
constexpr int64_t kLayers = 30;
constexpr int64_t kHeads = 9;
constexpr int64_t kKeyHeads = 3;
constexpr int64_t kWidth = 64;
constexpr int64_t kPages = 64;
constexpr int64_t kContext = kPages * kPageTokens;
constexpr int64_t kMostRows = 512;

struct alignas(kAlignment) Line {
  uint8_t bytes[kAlignment];
};

class Model {
 public:
  explicit Model(int64_t bits)
      : layout_{kWidth, kWidth, bits},
        layer_bytes_(kPages * kKeyHeads * layout_.head_bytes()),
        scratch_bytes_(round_up(paged_scratch_bytes(layout_, kMostRows * kHeads), kAlignment)),
        cache_(kLayers * layer_bytes_ / kAlignment),
        scratch_(kThreads * scratch_bytes_ / kAlignment) {
    std::mt19937 random;
    std::ranges::generate(heads_, [&] { return std::normal_distribution<float>()(random); });
    std::iota(counting_.begin(), counting_.end(), 0);
  }

  double milliseconds(int64_t known, int64_t rows) {
    const Workers workers(host_, scratch_.data(), scratch_bytes_);
    const HeadRows heads{heads_.data(), {kHeads * kWidth, kWidth}};
    const int64_t* positions = counting_.data() + known;
    const auto start = std::chrono::steady_clock::now();
    for (int64_t layer = 0; layer < kLayers; ++layer) {
      uint8_t* cache = cache_[layer * layer_bytes_ / kAlignment].bytes;
      store_in_pages(workers,
                     {layout_, rows, kKeyHeads, heads, heads, positions, kPages, cache, cache});
      paged_attention(workers, {layout_, rows, kHeads, kKeyHeads, heads, cache, kPages,
                                counting_.data(), 1, kPages, zeros_.data(), zeros_.data(),
                                positions, nullptr, 0.125F, 0, results_.data()});
    }
    const auto end = std::chrono::steady_clock::now();
    return std::chrono::duration<double, std::milli>(end - start).count();
  }

  double bytes_of(int64_t tokens) const {
    return static_cast<double>(kLayers * layer_bytes_ * tokens) / kContext;
  }

 private:
  const Host host_{
      .parallel_for = [](void*, int64_t count, symtrace_task task,
                         void* closure) { pool_parallel_for(kThreads, count, task, closure); },
      .workers = kThreads};
  PageLayout layout_;
  int64_t layer_bytes_;
  int64_t scratch_bytes_;
  std::vector<Line> cache_;
  std::vector<Line> scratch_;
  std::vector<float> heads_ = std::vector<float>(kMostRows * kHeads * kWidth);
  std::vector<float> results_ = heads_;
  std::vector<int64_t> counting_ = std::vector<int64_t>(kContext);
  std::vector<int64_t> zeros_ = counting_;
};

void report(int64_t bits) {
  Model model(bits);
  for (int64_t known = 0; known < kContext; known += kMostRows) {
    model.milliseconds(known, kMostRows);
  }
  for (const auto& [rows, known] : {std::pair<int64_t, int64_t>{kMostRows, 0},
                                    {kMostRows, 3488},
                                    {24, 2000},
                                    {1, 128},
                                    {1, 4000},
                                    {4, 4000}}) {
    std::vector<double> times(kRounds);
    for (double& time : times) {
      time = model.milliseconds(known, rows);
    }
    std::ranges::sort(times);
    const double median = times[kRounds / 2];
    const auto operations =
        static_cast<double>(kLayers * kHeads * 2 * kWidth * rows * (2 * known + rows + 1));
    std::printf("| %ld | %ld after %ld | %.3g | %.0f | %.1f |\n", bits, rows, known, median,
                operations / median / 1e6, model.bytes_of(known + rows) / median / 1e6);
  }
}

}  // namespace
}  // namespace symtrace::rt

int main() {
  std::puts("| bits | tokens | ms | GFLOP/s | GB/s |\n| --- | --- | --- | --- | --- |");
  for (const int64_t bits : {32, 16, 8}) {
    symtrace::rt::report(bits);
  }
}
