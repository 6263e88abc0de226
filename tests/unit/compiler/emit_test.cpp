// Source follows from the plan alone.
#include "tests/unit/compiler/planned.h"

namespace symtrace {
namespace {

constexpr int64_t kSmall = 16;
constexpr int64_t kLarge = 5000;

struct Sample {
  std::string_view name;
  std::string_view inputs;
  std::string_view computation;
  std::string_view outputs;
  /// Whether planning again under other examples gives other source, on a CPU and on a GPU.
  bool sways_cpu = false;
  bool sways_gpu = false;
  WeightFormat weights = WeightFormat::AsSaved;
};

const Sample kSamples[] = {
    {"sums of columns", "x: f32[n, m]", "y: f32[1, m] = reduce(x, how=sum, axes=[0])",
     "y: f32[1, m]", true},
    {"sums of columns of a fixed length", "x: f32[300, m]",
     "y: f32[1, m] = reduce(x, how=sum, axes=[0])", "y: f32[1, m]", true, true},
    {"a softmax down an outer axis", "x: f32[b, 8, n]", "y: f32[b, 8, n] = softmax(x, axis=1)",
     "y: f32[b, 8, n]", true},
    {"a norm", "x: f32[n, m]", "y: f32[n, m] = normalize(x, axes=[1], epsilon=1e-05)",
     "y: f32[n, m]"},
    {"a transposition", "x: f32[n, m], z: f32[m, n]",
     "t: f32[m, n] = permute(x, order=[1, 0])\ny: f32[m, n] = add(t, z)", "y: f32[m, n]", true},
    {"a gather along rows", "x: f32[n, m], at: i64[100]", "y: f32[n, 100] = gather(x, at, axis=1)",
     "y: f32[n, 100]", true},
    {"a reshaped slice", "x: f32[n, m + 1]", R"(
      s: f32[n, m] = slice(x, axis=1, start=1, length=m, step=1)
      r: f32[m, n] = reshape(s)
      y: f32[m, n] = tanh(r))",
     "y: f32[m, n]", true},
    {"a concatenation", "x: f32[n, m], z: f32[n, 8]",
     "t: f32[n, m] = tanh(x)\ny: f32[n, m + 8] = concat(t, z, axis=1)", "y: f32[n, m + 8]"},
    {"a product whose epilogue gathers", "x: f32[n, 64], z: f32[n, m], at: i64[100]", R"(
      w: f32[64, 100] = weight(key="w")
      p: f32[n, 100] = matmul(x, w)
      g: f32[n, 100] = gather(z, at, axis=1)
      y: f32[n, 100] = add(p, g))",
     "y: f32[n, 100]", true},
    {"narrow weights", "x: f32[n, 128]",
     "w: f32[128, 64] = weight(key=\"w\")\ny: f32[n, 64] = matmul(x, w)", "y: f32[n, 64]", false,
     false, WeightFormat::Int4},
    {"attention", "q: f32[1, 2, n, 32], k: f32[1, 2, 32, m], v: f32[1, 2, m, 32]", R"(
      s: f32[1, 2, n, m] = matmul(q, k)
      p: f32[1, 2, n, m] = softmax(s, axis=3)
      y: f32[1, 2, n, 32] = matmul(p, v))",
     "y: f32[1, 2, n, 32]"},
    {"a loop", "x: f32[n, m]", R"(
      y: f32[n, m] = for(x, counter=trip, trips=3)
        region(now: f32[n, m]):
          next: f32[n, m] = softmax(now, axis=0)
          yield(next))",
     "y: f32[n, m]", true}};

TEST_CASE("a plan gives the same source under other example sizes") {
  const bool is_gpu = GENERATE(false, true);
  const auto [before, after] = GENERATE(std::pair(kSmall, kLarge), std::pair(kLarge, kSmall));
  for (const Sample& sample : kSamples) {
    INFO(sample.name << (is_gpu ? " on a GPU" : " on a CPU") << ", planned for " << before);
    Trace trace = trace_of(sample.inputs, sample.computation, sample.outputs);
    set_examples(trace, before);
    Planned planned(trace, is_gpu ? "cuda" : "x86-64-v4", {.weights = sample.weights});
    const std::string source = planned.source();
    set_examples(planned.trace(), after);
    CHECK((planned.source() == source));
    // The examples do matter to these, so a choice that was made while writing would show above.
    if (before == kSmall && (is_gpu ? sample.sways_gpu : sample.sways_cpu)) {
      planned.plan_again();
      CHECK((planned.source() != source));
    }
  }
}

TEST_CASE("a writer sees no example sizes, unless it goes round its HostCode") {
  Trace trace = trace_of("x: f32[n]", "y: f32[n] = tanh(x)", "y: f32[n]");
  set_examples(trace, kSmall);
  Planned planned(trace, "x86-64-v4");
  const bool cheats = GENERATE(false, true);
  Step& step = planned.step("loops");
  step.selection.row = nullptr;
  step.write = [&](HostCode& host) {
    host.body().line("// {}",
                     (cheats ? planned.trace() : host.trace()).estimate(Expr::symbol("n")));
  };
  const std::string source = planned.source();
  set_examples(planned.trace(), kLarge);
  CHECK((planned.source() != source) == cheats);
}

}  // namespace
}  // namespace symtrace
