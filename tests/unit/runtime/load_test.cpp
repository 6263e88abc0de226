#include <unistd.h>

#include <algorithm>
#include <atomic>
#include <filesystem>
#include <fstream>
#include <numeric>
#include <random>
#include <sstream>
#include <symtrace/symtrace.hpp>
#include <thread>

#include "tests/unit/catch.h"

namespace symtrace {
namespace {

/// A tenth of the calls are invalid, and a few are large enough for the pool. Gives how many went
/// wrong.
int call_at_random(const Model& model, int seed, int calls) {
  std::minstd_rand random(seed + 1);
  const auto below = [&](int64_t end) { return static_cast<int64_t>(random() % end); };
  Context context(model, 2);
  int faults = 0;
  for (int call = 0; call < calls; ++call) {
    const int64_t rows = below(call % 256 == 0 ? 4000 : 12);
    const int64_t columns = below(60);
    const bool is_valid = below(10) != 0;
    const int64_t skip = is_valid ? below(columns + 1) : columns + 1;
    std::vector<float> x(rows * columns);
    std::generate(x.begin(), x.end(), [&] { return static_cast<float>(below(8)); });
    std::vector<float> total(x.size());
    try {
      const auto outputs =
          context.run({{x.data(), {rows, columns}}, {total.data(), {rows, columns}}, skip});
      bool is_right = is_valid && total == x;
      for (int64_t row = 0; is_right && row < rows; ++row) {
        const float* start = x.data() + row * columns;
        is_right = outputs[0].elements<float>()[row] ==
                   2 * std::accumulate(start + skip, start + columns, 0.0F);
      }
      faults += is_right ? 0 : 1;
    } catch (const InputError&) {
      faults += is_valid || total != std::vector<float>(x.size()) ? 1 : 0;
    }
  }
  return faults;
}

int call_from_eight_threads(int calls, int round) {
  constexpr int kThreads = 8;
  const Model model(MODEL_PATH);
  std::atomic<int> faults = 0;
  {
    std::vector<std::jthread> threads;
    threads.reserve(kThreads);
    for (int index = 0; index < kThreads; ++index) {
      threads.emplace_back([&, index] {
        faults += call_at_random(model, round * kThreads + index, calls / kThreads);
      });
    }
  }
  return faults;
}

int64_t resident_bytes() {
  int64_t pages = 0;
  std::ifstream("/proc/self/statm") >> pages >> pages;
  return pages * getpagesize();
}

TEST_CASE("eight threads call at random sizes, while the library is loaded and unloaded") {
  for (int round = 0; round < 10; ++round) {
    CHECK(call_from_eight_threads(800, round) == 0);
  }
  std::stringstream mappings;
  mappings << std::ifstream("/proc/self/maps").rdbuf();
  CHECK_THAT(mappings.str(), !CONTAINS(MODEL_PATH));
}

TEST_CASE("a million calls leave memory flat", "[.long]") {
  REQUIRE(call_from_eight_threads(200'000, 0) == 0);
  const int64_t before = resident_bytes();
  REQUIRE(call_from_eight_threads(1'000'000, 1) == 0);
  CHECK(resident_bytes() - before < 8 << 20);
}

/// A letter for each worker: R if it runs, and S if it sleeps.
std::string states() {
  std::string all;
  for (const auto& task : std::filesystem::directory_iterator("/proc/self/task")) {
    std::string name;
    std::string state;
    std::ifstream(task.path() / "stat") >> name >> name >> state;
    all += name == "(symtrace)" ? state : "";
  }
  return all;
}

void call_in_parallel(Context& context) {
  std::vector<float> x(1 << 20);
  std::vector<float> total(x.size());
  context.run({{x.data(), {1024, 1024}}, {total.data(), {1024, 1024}}, 0});
}

TEST_CASE("more models start no more workers") {
  std::vector<Context> contexts;
  call_in_parallel(contexts.emplace_back(Model(MODEL_PATH), 3));
  const size_t workers = states().size();
  CHECK(workers >= 2);
  while (contexts.size() < 5) {
    call_in_parallel(contexts.emplace_back(Model(MODEL_PATH), 3));
  }
  CHECK(states().size() == workers);
}

TEST_CASE("idle workers sleep") {
  Context context(Model(MODEL_PATH), 2);
  call_in_parallel(context);
  for (int wait = 0; wait < 1000 && states().find('R') != std::string::npos; ++wait) {
    std::this_thread::sleep_for(std::chrono::milliseconds(10));
  }
  CHECK(!states().empty());
  CHECK(states() == std::string(states().size(), 'S'));
}

}  // namespace
}  // namespace symtrace
