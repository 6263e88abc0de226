// Times the thread pool alone: a job beside idle workers, and several callers at once.
// With the argument `job`, it prints only the nanoseconds that a job on two threads costs.
#include <algorithm>
#include <cstdio>
#include <numeric>
#include <string_view>
#include <thread>
#include <vector>

#include "runtime/loader/thread_pool.h"
#include "runtime/platform/cpu_count.h"

namespace symtrace::rt {
namespace {

constexpr int kRounds = 15;

/// A chain of so many multiplications, which touches no memory.
void compute(void* steps, int64_t index, int32_t /*worker*/) {
  auto value = static_cast<uint64_t>(index);
  for (int64_t step = *static_cast<int64_t*>(steps); step > 0; --step) {
    value *= value;
    asm volatile("" : "+r"(value));
  }
}

template <class Action>
double median_nanoseconds(int repeats, const Action& action) {
  std::vector<double> times(kRounds);
  for (double& time : times) {
    const int64_t start = time_by(CLOCK_MONOTONIC);
    for (int repeat = 0; repeat < repeats; ++repeat) {
      action();
    }
    time = static_cast<double>(time_by(CLOCK_MONOTONIC) - start) / repeats;
  }
  std::ranges::sort(times);
  return times[kRounds / 2];
}

int64_t steps_in(double nanoseconds) {
  static const double each = [] {
    int64_t steps = 100'000;
    return median_nanoseconds(1, [&] { compute(&steps, 3, 0); }) / static_cast<double>(steps);
  }();
  return static_cast<int64_t>(nanoseconds / each);
}

constexpr double kShare = 4000;  // the nanoseconds of one thread's tasks
constexpr int kJobs = 400;

/// What a job takes beyond that.
double overhead(int32_t threads, int64_t tasks_each) {
  int64_t steps = steps_in(kShare) / tasks_each;
  const double alone = median_nanoseconds(kJobs, [&] {
    for (int64_t index = 0; index < tasks_each; ++index) {
      compute(&steps, index, 0);
    }
  });
  Team team(threads);
  return median_nanoseconds(kJobs,
                            [&] { team.run(threads, threads * tasks_each, compute, &steps); }) -
         alone;
}

/// Of calls with one job on two threads. The system counts it only every few milliseconds.
double cpu_time_over_work() {
  constexpr int kCalls = 30'000;
  int64_t steps = steps_in(kShare);
  const int64_t start = time_by(CLOCK_PROCESS_CPUTIME_ID);
  for (int call = 0; call < kCalls; ++call) {
    pool_parallel_for(2, 2, compute, &steps);
  }
  return static_cast<double>(time_by(CLOCK_PROCESS_CPUTIME_ID) - start) / (kCalls * 2 * kShare);
}

void report_widths(int32_t cpus) {
  std::puts("| threads of a job | ns over its work, with a task each | with four |");
  std::puts("| --- | --- | --- |");
  for (int32_t threads = 2; threads <= cpus; threads *= 2) {
    std::printf("| %d | %.0f | %.0f |\n", threads, overhead(threads, 1), overhead(threads, 4));
  }
}

void report_idle_workers() {
  std::puts(
      "\n| idle workers | ns over the work of a job on two threads | CPU time over its work |");
  std::puts("| --- | --- | --- |");
  for (const int32_t threads : {2, 8, 64, 256}) {
    int64_t steps = 1;
    pool_parallel_for(threads, threads, compute, &steps);
    std::this_thread::sleep_for(std::chrono::milliseconds(20));
    std::printf("| %d | %.0f | %.2f |\n", threads - 2, overhead(2, 1), cpu_time_over_work());
  }
}

/// Each call has 20 jobs of 10 microseconds a CPU, and its caller then works alone for 5.
void report_callers(int32_t cpus) {
  constexpr int kJobsOfCall = 20;
  constexpr int64_t kTasksEach = 4;
  constexpr int64_t kDuration = 300'000'000;
  int64_t steps = steps_in(10'000) / kTasksEach;
  int64_t between = steps_in(5'000);
  std::puts("\n| callers | share of the CPUs at work | calls of the slowest over the fastest |");
  std::puts("| --- | --- | --- |");
  for (int32_t count = 1; count <= 4 * cpus; count *= 2) {
    std::vector<int64_t> calls(count);
    const int64_t start = time_by(CLOCK_MONOTONIC);
    {
      std::vector<std::jthread> callers;
      for (int64_t& own : calls) {
        callers.emplace_back([&] {
          for (; time_by(CLOCK_MONOTONIC) < start + kDuration; compute(&between, ++own, 0)) {
            Team team(cpus);
            for (int job = 0; job < kJobsOfCall; ++job) {
              team.run(cpus, cpus * kTasksEach, compute, &steps);
            }
          }
        });
      }
    }
    const auto possible =
        static_cast<double>(cpus * steps_in(static_cast<double>(time_by(CLOCK_MONOTONIC) - start)));
    const auto done = static_cast<double>(std::reduce(calls.begin(), calls.end()) *
                                          (kJobsOfCall * cpus * kTasksEach * steps + between));
    const auto [least, most] = std::ranges::minmax(calls);
    std::printf("| %d | %.2f | %.2f |\n", count, done / possible,
                static_cast<double>(least) / static_cast<double>(most));
  }
}

}  // namespace
}  // namespace symtrace::rt

int main(int argc, char** argv) {
  const int32_t cpus = symtrace::rt::available_cpus();
  if (cpus < 2) {
    std::fputs("this needs two CPUs\n", stderr);
    return 1;
  }
  if (argc == 2 && argv[1] == std::string_view("job")) {
    std::printf("%.0f\n", symtrace::rt::overhead(2, 4));
    return 0;
  }
  symtrace::rt::report_widths(cpus);
  symtrace::rt::report_callers(cpus);
  symtrace::rt::report_idle_workers();
}
