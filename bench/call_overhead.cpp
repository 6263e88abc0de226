// Times calls that compute next to nothing. Usage: call_overhead two_inputs.so checks_only.so
//
// The peer is malloc and free of a small block, in the same run.
#include <algorithm>
#include <chrono>
#include <cstdio>
#include <cstdlib>
#include <symtrace/symtrace.hpp>

namespace {

template <class Action>
double median_nanoseconds(Action action) {
  constexpr int kRounds = 51;
  constexpr int kCalls = 100000;
  std::vector<double> times;
  for (int round = 0; round < kRounds; ++round) {
    const auto start = std::chrono::steady_clock::now();
    for (int call = 0; call < kCalls; ++call) {
      action();
    }
    times.push_back(
        std::chrono::duration<double, std::nano>(std::chrono::steady_clock::now() - start).count() /
        kCalls);
  }
  std::sort(times.begin(), times.end());
  return times[kRounds / 2];
}

}  // namespace

int main(int argc, char** argv) try {
  const symtrace::Model model(argc == 3 ? argv[1] : "");
  const symtrace::Context checks{symtrace::Model(argv[2])};
  const symtrace::Context context(model);
  float data[3][8] = {{1}, {2}};
  const symtrace::Input tensors[] = {{data[0], {1, 8}}, {data[1], {1, 8}}, {data[2], {1, 8}}};
  const symtrace_value inputs[] = {tensors[0].value(), tensors[1].value()};
  symtrace_value buffer = tensors[2].value();

  const double peer = median_nanoseconds([] {
    void* volatile block = std::malloc(64);
    std::free(block);
  });
  const auto report = [&](const char* what, auto call) {
    const double time = median_nanoseconds([&] { symtrace::detail::check(call()); });
    std::printf("| %s | %.0f | %.1f |\n", what, time, time / peer);
  };
  std::puts("| call | ns | times malloc and free |\n| --- | --- | --- |");
  symtrace_value count{};
  report("the prologue alone", [&] { return symtrace_run(checks.handle(), inputs, 2, &count, 1); });
  report("symtrace_run_into",
         [&] { return symtrace_run_into(context.handle(), inputs, 2, &buffer, 1); });
  report("symtrace_run and release", [&] {
    symtrace_value output;
    const symtrace_status status = symtrace_run(context.handle(), inputs, 2, &output, 1);
    symtrace_value_release(&output);
    return status;
  });
  return data[2][0] == 3 && count.as.integer == 8 ? 0 : 1;
} catch (const std::exception& error) {
  std::fprintf(stderr, "%s\n", error.what());
  return 1;
}
