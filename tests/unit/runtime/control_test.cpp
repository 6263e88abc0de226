// Stopping a call, giving memory back, hooks that throw, and the share of the CPUs.
#include <unistd.h>

#include <atomic>
#include <filesystem>
#include <fstream>
#include <numeric>
#include <symtrace/symtrace.hpp>
#include <thread>
#include <unordered_map>

#include "runtime/platform/cpu_count.h"
#include "tests/unit/catch.h"

namespace symtrace {
namespace {

constexpr int64_t kForEver = INT64_MAX;

/// Runs spin.trace on count, count - 1... 1. Gives "right", "wrong" or the error.
std::string spin(Context& context, int64_t count, int64_t trips) {
  std::vector<float> x(count);
  std::iota(x.rbegin(), x.rend(), 1.0F);
  try {
    const std::vector<Output> outputs = context.run({{x.data(), {count}}, trips});
    float expected = static_cast<float>(trips);
    for (const float found : outputs[0].elements<float>()) {
      if (found != (expected += 2)) {
        return "wrong";
      }
    }
    return "right";
  } catch (const RuntimeError& error) {
    return std::to_string(error.status()) + ": " + error.what();
  }
}

constexpr const char* kCancelled = "6: the call was cancelled; nothing has changed";
constexpr const char* kTimedOut = "7: the call ran past its timeout; nothing has changed";

TEST_CASE("a loop that never ends is cancelled or times out, and the context goes on") {
  Context context(Model(SPIN_PATH), GENERATE(1, 3));
  const int64_t count = GENERATE(1, 200'000);
  CHECK(!context.cancel());
  std::jthread canceller([&] {
    while (!context.cancel()) {
      std::this_thread::yield();
    }
  });
  CHECK(spin(context, count, kForEver) == kCancelled);
  canceller.join();
  CHECK(spin(context, count, 3) == "right");
  context.set_timeout(0.005);
  CHECK(spin(context, count, kForEver) == kTimedOut);
  context.set_timeout(0);
  CHECK(spin(context, count, 3) == "right");
  CHECK_THROWS_WITH(context.set_timeout(-1), "timeout: got -1, expected at least 0 seconds");
}

TEST_CASE("a kernel stops between its tasks") {
  struct Run {
    Context* context = nullptr;
    int jobs = 0;
  } run;
  Context context(Model(SPIN_PATH), {.struct_size = sizeof(symtrace_context_options),
                                     .threads = 2,
                                     .user = &run,
                                     .parallel_for = [](void* user, int64_t count,
                                                        symtrace_task task, void* closure) {
                                       Run& self = *static_cast<Run*>(user);
                                       ++self.jobs;
                                       self.context->cancel();
                                       for (int64_t index = 0; index < count; ++index) {
                                         task(closure, index, 0);
                                       }
                                     }});
  run.context = &context;
  CHECK(spin(context, 200'000, 0) == kCancelled);
  CHECK(run.jobs == 1);
}

TEST_CASE("calls that are cancelled and trimmed at any moment are whole or refused") {
  const Model model(SPIN_PATH);
  std::vector<Context> contexts;
  while (contexts.size() < 3) {
    contexts.emplace_back(model, static_cast<int>(contexts.size()) + 1);
  }
  std::atomic<int> faults = 0;
  std::atomic<int> cancelled = 0;
  const std::jthread canceller([&](const std::stop_token& stop) {
    for (size_t turn = 0; !stop.stop_requested(); ++turn) {
      std::this_thread::sleep_for(std::chrono::microseconds(turn * 37 % 900));
      contexts[turn % contexts.size()].cancel();
    }
  });
  {
    std::vector<std::jthread> callers;
    for (Context& context : contexts) {
      callers.emplace_back([&, own = &context] {
        for (int call = 0; call < 60; ++call) {
          const std::string outcome =
              spin(*own, call * 7919 % 150'000, call % 20 == 0 ? kForEver : call % 4);
          cancelled += static_cast<int>(outcome == kCancelled);
          faults += static_cast<int>(outcome != kCancelled && outcome != "right");
          if (call % 3 == 0) {
            own->trim();
          }
        }
      });
    }
  }
  CHECK(faults == 0);
  CHECK(cancelled >= 9);
}

/// Counts the bytes that a context holds.
struct Ledger {
  symtrace_context_options options(bool keeps_memory) {
    return {.struct_size = sizeof(symtrace_context_options),
            .user = this,
            .allocate =
                [](void* user, size_t bytes, size_t alignment) {
                  void* block = std::aligned_alloc(alignment, bytes);
                  static_cast<Ledger*>(user)->blocks[block] = bytes;
                  return block;
                },
            .deallocate =
                [](void* user, void* block) {
                  static_cast<Ledger*>(user)->blocks.erase(block);
                  std::free(block);
                },
            .keeps_memory = keeps_memory};
  }
  size_t held() const {
    return std::accumulate(blocks.begin(), blocks.end(), size_t{0},
                           [](size_t sum, const auto& block) { return sum + block.second; });
  }

  std::unordered_map<void*, size_t> blocks;
};

TEST_CASE("memory goes back on request, and after eight small calls") {
  constexpr size_t kLarge = 64 << 20;
  constexpr size_t kSmall = 1 << 20;
  const bool keeps_memory = GENERATE(false, true);
  Ledger ledger;
  Context context(Model(SPIN_PATH), ledger.options(keeps_memory));
  REQUIRE(spin(context, 3'000'000, 1) == "right");
  for (int call = 0; call < 8; ++call) {
    CHECK(ledger.held() > kLarge);
    CHECK(spin(context, 5, 1) == "right");
  }
  CHECK((keeps_memory ? ledger.held() > kLarge : ledger.held() < kSmall));
  CHECK(spin(context, 5, 1) == "right");
  context.trim();
  CHECK(ledger.blocks.size() == 1);  // the state
  CHECK(spin(context, 5, 1) == "right");
}

TEST_CASE("a hook that throws fails the call") {
  static std::string armed;
  static constexpr auto kTrap = [](const char* hook) {
    if (armed == hook) {
      throw std::logic_error("no luck");
    }
  };
  Context context(Model(SPIN_PATH),
                  {.struct_size = sizeof(symtrace_context_options),
                   .threads = 2,
                   .allocate =
                       [](void*, size_t bytes, size_t alignment) {
                         kTrap("allocate");
                         return std::aligned_alloc(alignment, bytes);
                       },
                   .deallocate =
                       [](void*, void* block) {
                         std::free(block);
                         kTrap("deallocate");
                       },
                   .parallel_for =
                       [](void*, int64_t count, symtrace_task task, void* closure) {
                         kTrap("parallel_for");
                         for (int64_t index = 0; index < count; ++index) {
                           task(closure, index, 0);
                         }
                       },
                   .on_step = [](void*, const symtrace_step*) { kTrap("on_step"); }});
  for (const std::string hook : {"allocate", "parallel_for", "on_step"}) {
    armed = hook;
    CHECK_THAT(spin(context, 200'000, 1), CONTAINS("5: the hook " + hook + " threw: no luck"));
  }
  armed = "deallocate";
  CHECK(spin(context, 200'000, 1) == "right");
  CHECK(std::string(symtrace_last_error()) == "the hook deallocate threw: no luck");
  CHECK(std::uncaught_exceptions() == 0);
}

TEST_CASE("a hook in C fails the call, and one that throws there does no harm") {
  const Model model(SPIN_PATH);
  symtrace_context_options options{.struct_size = sizeof options};
  std::string expected;
  SECTION("it reports") {
    options.on_step = [](void*, const symtrace_step*) {
      symtrace_hook_fail(SYMTRACE_SYSTEM_ERROR, "no luck");
    };
    expected = "no luck; nothing has changed";
  }
  SECTION("it throws") {
    options.on_step = [](void*, const symtrace_step*) { throw std::logic_error("no luck"); };
    expected = "the hook on_step threw: no luck; nothing has changed";
  }
  symtrace_context* context = nullptr;
  REQUIRE(symtrace_context_create(model.handle(), &options, &context) == SYMTRACE_OK);
  const float x[] = {1, 2};
  const Input tensor(x, {2});
  const symtrace_value inputs[] = {tensor.value(), Input(1).value()};
  std::string found;
  std::jthread([&] {
    symtrace_value output;
    if (symtrace_run(context, inputs, 2, &output, 1) == SYMTRACE_SYSTEM_ERROR) {
      found = symtrace_last_error();
    }
  }).join();
  CHECK(found == expected);
  symtrace_context_free(context);
}

TEST_CASE("the wrapper's hooks serve an output that outlives its context") {
  Ledger ledger;
  const float x[] = {2, 1};
  Context context(Model(SPIN_PATH), ledger.options(false));
  std::vector<Output> outputs = context.run({{x, {2}}, 1});
  context = Context(Model(SPIN_PATH));
  CHECK(ledger.blocks.size() == 1);
  CHECK(outputs[0].elements<float>()[1] == 5);
  outputs.clear();
  CHECK(ledger.blocks.empty());
}

TEST_CASE("the least quota of a control group and its ancestors counts") {
  namespace fs = std::filesystem;
  const fs::path root = fs::temp_directory_path() / ("symtrace-cgroup-" + std::to_string(getpid()));
  const auto write = [&](const fs::path& file, const char* text) {
    fs::create_directories((root / file).parent_path());
    std::ofstream(root / file) << text << "\n";
  };
  const auto cpus = [&](const char* memberships) {
    write("memberships", memberships);
    return rt::cgroup_cpus((root / "memberships").c_str(), root.c_str());
  };
  write("cpu,cpuacct/pod/cpu.cfs_quota_us", "250000");
  write("cpu,cpuacct/pod/cpu.cfs_period_us", "100000");
  write("cpu,cpuacct/pod/job/cpu.cfs_quota_us", "-1");
  write("cpu,cpuacct/pod/job/cpu.cfs_period_us", "100000");
  write("slice/cpu.max", "500000 100000");
  write("slice/job/cpu.max", "max 100000");
  CHECK(cpus("5:memory:/pod/job\n4:cpu,cpuacct:/pod/job\n0::/") == 3);
  CHECK(cpus("0::/slice/job") == 5);
  CHECK(cpus("4:cpu,cpuacct:/other\nnonsense\n0::/other") == INT32_MAX);
  fs::remove_all(root);
}

}  // namespace
}  // namespace symtrace
