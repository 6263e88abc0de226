#include "compiler/plan/plan.h"

#include "compiler/driver/pipeline.h"
#include "tests/unit/compiler/traces.h"

namespace symtrace {
namespace {

Trace lowered(const Trace& trace, Precision precision = {}) {
  Remarks remarks;
  return lower_trace(
      trace, make_executors({"cpu"}, {}, precision), [](const Trace&) {}, precision, remarks);
}

std::unique_ptr<Plan> plan_of(const Trace& trace) {
  return make_plan(trace, make_executors({"cpu"}), native_target());
}

/// The encoding that the last product or convolution reads, and what is stored.
std::string stored_in(const Trace& trace) {
  std::string text = "plain";
  for_each_operation(trace.computation, [&](const Operation& operation) {
    if (const auto stored = stored_weight(trace, operation)) {
      CHECK(trace.producer(stored->buffer)->executor == kFolded);
      text = to_string(stored->encoding) + ": " + to_string(trace.type(stored->buffer));
    }
  });
  return text;
}

Trace linear(int columns) {
  return trace_of(
      "x: f32[n, 40]",
      fmt::format("w: f32[40, {0}] = weight(key=\"w\")\ny: f32[n, {0}] = matmul(x, w)", columns),
      fmt::format("y: f32[n, {}]", columns));
}

TEST_CASE("a weight is packed for its cheapest kernel, in the type that is asked for") {
  CHECK(stored_in(lowered(linear(33))) == "f32 panels(n=16): f32[3, 40, 16]");
  CHECK(stored_in(lowered(linear(33), {.weights = WeightFormat::BFloat16})) ==
        "bf16 panels(n=16, k=2): u8[3, 1536]");
  CHECK(stored_in(lowered(linear(33), {.weights = WeightFormat::Int4})) ==
        "i4 panels(n=16, k=8): u8[3, 576]");
  CHECK(stored_in(lowered(lowered(linear(16), {.activations = ActivationFormat::Int8}))) ==
        "i8 panels(n=16, k=4): u8[1, 1088]");
  CHECK(stored_in(lowered(linear(1))) == "plain");
  CHECK(stored_in(lowered(lowered(linear(33)))) == "f32 panels(n=16): f32[3, 40, 16]");
  CHECK(stored_in(lowered(trace_of("x: f32[n, 40], w: f32[40, 33]", "y: f32[n, 33] = matmul(x, w)",
                                   "y: f32[n, 33]"))) == "plain");
}

TEST_CASE("filters are transformed for Winograd's method, unless maths is strict") {
  const Trace trace = trace_of("x: f32[1, 64, 64, 128]", R"(
    w: f32[3, 3, 128, 128] = weight(key="w")
    y: f32[1, 64, 64, 128] = convolution(x, w, strides=[1, 1], padding_before=[1, 1], padding_after=[1, 1], dilations=[1, 1], groups=1))",
                               "y: f32[1, 64, 64, 128]");
  CHECK(stored_in(lowered(trace)) == "winograd(tile=4) f32 panels(n=16): f32[288, 128, 16]");
  CHECK_THAT(stored_in(lowered(trace, {.is_strict = true})), !CONTAINS("winograd"));
}

TEST_CASE("an embedding that is tied to a product is stored once") {
  const Trace trace = lowered(trace_of("ids: i64[n]", R"(
    w: f32[50, 8] = weight(key="w")
    x: f32[n, 8] = gather(w, ids, axis=0)
    t: f32[8, 50] = permute(w, order=[1, 0])
    y: f32[n, 50] = matmul(x, t))",
                                       "y: f32[n, 50]"));
  const std::string text = print_plan(*plan_of(trace), "tied");
  CHECK_THAT(text, CONTAINS("f32[4, 8, 16] as f32 panels"));
  CHECK(text.find("weight ") == text.rfind("weight "));
}

TEST_CASE("selection takes the cheapest row whose features the target has") {
  const auto row = [](std::string_view name, Features features, Cost (*cost)(const Problem&)) {
    return KernelRow{name, Pattern::Product, {DType::F32}, features, {}, nullptr, cost};
  };
  const KernelRows rows = {row("plain", {},
                               [](const Problem&) {
                                 return Cost{0, 30};
                               }),
                           row("wide", {Feature::Avx512}, [](const Problem&) {
                             return Cost{0, 10};
                           })};
  const Trace trace = linear(33);
  const Operation& product = *trace.producer(trace.outputs[0].tensor);
  const auto chosen = [&](size_t target, const std::vector<std::string>& preferred = {}) {
    const Tuning tuning{cpu_targets()[target], {}, preferred};
    const Selection selection = select_kernel(rows, {trace, product, tuning});
    return fmt::format("{}; {}", selection.row->name, selection.losers.at(0).reason);
  };
  CHECK(chosen(2) == "wide; it would take 3.00 times as long");
  CHECK(chosen(1) == "plain; it needs {avx512}");
  CHECK_THAT(chosen(2, {"plain"}), CONTAINS("plain; "));
}

TEST_CASE("the verifier finds each kind of fault in a plan") {
  const Trace trace = lowered(trace_of("x: f32[n, n]", R"(
    a: f32[n, n] = matmul(x, x)
    b: f32[n, n] = matmul(a, x)
    c: f32[n, n] = matmul(b, x)
    d: f32[n, n] = matmul(c, x))",
                                       "d: f32[n, n]"));
  const std::unique_ptr<Plan> plan = plan_of(trace);
  auto& [first, first_step] = *plan->schedule.steps.begin();
  auto& [last, last_step] = *plan->schedule.steps.rbegin();
  KernelRow row = *last_step.row();
  last_step.selection.row = &row;
  std::string fault;
  SECTION("order") {
    first_step.reads.push_back(last);
    fault = "'d' is read before it is written";
  }
  SECTION("overlap") {
    last_step.reads.push_back(first);
    fault = "'a' is live while 'c' has its memory";
  }
  SECTION("type") {
    row.types = {DType::F64};
    fault = "does not take f32";
  }
  SECTION("feature") {
    row.features = {Feature::Cuda};
    fault = "needs {cuda}";
  }
  SECTION("encoding") {
    row.encoding = Encoding::panels(DType::F32);
    fault = "the weights are not f32 panels";
  }
  SECTION("check") {
    last_step.selection.checks = {less(Expr::symbol("n"), 9)};
    fault = "neither proved nor checked";
  }
  CHECK_THROWS_WITH(verify(*plan), CONTAINS(fault));
}

}  // namespace
}  // namespace symtrace
