#include "compiler/driver/pipeline.h"
#include "compiler/plan/memory_plan.h"
#include "tests/unit/compiler/traces.h"

namespace symtrace {
namespace {

Trace lowered(const Trace& trace,
              const Executors& executors = make_executors({"cpu", "reference"})) {
  Remarks remarks;
  return lower_trace(
      trace, executors, [](const Trace&) {}, {}, remarks);
}

/// The description of each kernel, in order.
std::string kernels_of(const Trace& source) {
  const Trace trace = lowered(source);
  return join(schedule_operations(trace, make_executors({"cpu", "reference"})).steps, "; ",
              [](const auto& entry) { return entry.second.description; });
}

TEST_CASE("a softmax and a norm are each one kernel with their neighbours") {
  CHECK(kernels_of(trace_of("x: f32[b, n]", R"(
    y: f32[b, n] = tanh(x)
    z: f32[b, n] = softmax(y, axis=1) from "softmax")",
                            "z: f32[b, n]")) == "map + softmax");
  CHECK(kernels_of(trace_of("x: f32[b, n]", R"(
    y: f32[b, n] = normalize(x, axes=[1], epsilon=1e-05) from "norm"
    z: f32[b, n] = add(y, x) from "add")",
                            "z: f32[b, n]")) == "norm + add");
}

TEST_CASE("a product takes what follows as its epilogue, up to a reduction") {
  CHECK(kernels_of(trace_of("x: f32[n, 32]", R"(
    w: f32[32, 32] = weight(key="w")
    y: f32[n, 32] = matmul(x, w) from "matmul"
    t: f32[n, 32] = tanh(y) from "tanh"
    g: f32[n, 32] = multiply(y, t) from "gate"
    r: f32[n, 32] = add(g, x) from "residual"
    z: f32[n, 32] = normalize(r, axes=[1], epsilon=1e-05) from "norm")",
                            "z: f32[n, 32]")) == "matmul + tanh + gate + residual; norm");
}

TEST_CASE("a library kernel reads a transposed operand in place") {
  CHECK(kernels_of(trace_of("x: f32[n, m]", R"(
    t: f32[m, n] = permute(x, order=[1, 0])
    y: f32[n, n] = matmul(x, t) from "matmul")",
                            "y: f32[n, n]")) == "matmul");
}

TEST_CASE("costly work is not repeated under a broadcast") {
  const auto with = [](std::string_view function) {
    return kernels_of(trace_of("x: f32[b, n], t: f32[1, n]",
                               fmt::format(R"(
      row: f32[1, n] = {0}(t) from "{0}"
      rows: f32[b, n] = broadcast(row)
      y: f32[b, n] = multiply(x, rows) from "scale")",
                                           function),
                               "y: f32[b, n]"));
  };
  CHECK(with("cos") == "cos; scale");
  CHECK(with("negate") == "negate + scale");
}

TEST_CASE("buffers that are never live together share a slot") {
  const Trace trace = lowered(trace_of("x: f32[n, n]", R"(
    a: f32[n, n] = matmul(x, x)
    b: f32[n, n] = matmul(a, x)
    c: f32[n, n] = matmul(b, x)
    d: f32[n, n] = matmul(c, x)
    e: f32[n, n] = matmul(d, x))",
                                       "e: f32[n, n]"));
  const Schedule schedule = schedule_operations(trace, make_executors({"cpu"}));
  const MemoryPlan plan(trace, schedule);
  const Expr n = Expr::symbol("n");
  CHECK(plan.slots() == Shape{4 * n * n, 4 * n * n});
  CHECK(plan.placement(trace.outputs[0].tensor)->kind == Placement::Kind::Output);
}

}  // namespace
}  // namespace symtrace
